"""A run's place in a chain of warm starts: what it changed, and what it hands over of its data."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pyarrow as pa

from distrec import storage
from distrec.config import Config
from distrec.data.encoding import Written
from distrec.data.files import File
from distrec.data.fitting import Fitted
from distrec.data.handover import HANDOVER, STATE, History, Lineage
from distrec.data.labels import Labels
from distrec.data.learnt import LEARNT, Learnt, repeats
from distrec.data.reading import read_file
from distrec.data.scan import Scan
from distrec.data.sources import Sources, id_columns, target_columns, time_columns
from distrec.data.survey import Survey
from distrec.data.targets import read_labels, read_times, read_weights
from distrec.errors import InputError
from distrec.features.drift import FACTOR, Drift, Means, find_drift, find_moves
from distrec.features.encoder import load_layout


def record_learnt(survey: Survey, sources: Sources) -> None:
    """Write down the rows that the model will have learnt, unless they are refused."""
    earlier, learnt = sources.earlier, sources.learnt()
    refuse_repeats(sources, learnt, survey.scans)
    if sources.learns:
        run = 1 + (earlier.lineage.runs if earlier else 0)
        learnt = learnt.plus(sources.parts["train"], survey.scans["train"].sketches, run)
    learnt.save(survey.folder)


def refuse_repeats(sources: Sources, learnt: Learnt, scans: dict[str, Scan]) -> None:
    """No row is to be learnt twice, or both learnt and judged on."""
    config, training = scans["train"].config, scans["train"].sketches
    earlier = sources.earlier.path if sources.earlier else ""
    if sources.learns and learnt.has_rows(config, training):
        raise InputError(
            f"data.train repeats rows that {earlier} has learnt from other files, or from these before they "
            "grew. Give only new rows, or go on from the run before those."
        )
    for part in filter(scans.__contains__, ("valid", "test")):
        if learnt.has_rows(config, held_out := scans[part].sketches):
            raise InputError(f"{earlier} has learnt rows of data.{part}. Keep held-out rows apart.")
        if repeats(config, training, held_out):
            raise InputError(f"data.{part} repeats rows of data.train. Keep held-out rows apart.")


def refuse_moved_label(sources: Sources, scan: Scan) -> None:
    """A day on which the clicks were not logged would otherwise spoil the model."""
    if sources.earlier and sources.learns and not scan.config.train.accept_drift:
        for move in find_moves(_label_before(scan.config, sources.earlier.lineage), _label_means(scan)):
            raise InputError(
                f"{move} Were these rows logged rightly? To learn them all the same, set "
                "train.accept_drift=true."
            )


def collapsed_tail(survey: Survey, held_out: list[File]) -> Drift | None:
    """A collapse of the label in the newest rows, as when their clicks are still to come.

    The refit learns them last, so they would spoil the model far beyond their share.
    """
    config = survey.config
    if config.train.accept_drift or not (config.data.time and config.data.holdout == "rows"):
        return None
    columns = target_columns(config) + time_columns(config)
    rows = pa.concat_tables(batch for file in held_out for batch in read_file(file, columns, config))
    times, name = read_times(config, rows), str(config.data.label)
    whole, before = survey.scans["train"].labels, _label_means(survey.scans["train"])
    for newest in (rows, rows.filter(times >= np.median(times))):
        labels = Labels.of(read_labels(config, newest), read_weights(config, newest))
        # A mere swing in the newest rows is what the refit is there to learn.
        if labels.weight and labels.mean < whole.mean and labels.deviation < whole.deviation / FACTOR:
            for move in find_moves(before, {name: [labels.mean, labels.deviation, len(newest)]}):
                return move
    return None


def hand_over(survey: Survey, sources: Sources, fitted: Fitted, written: Written) -> None:
    earlier, folder = sources.earlier, f"{survey.folder}/{HANDOVER}"
    if earlier and not sources.learns:
        for name in set(storage.names_in(earlier.handover)) - {STATE, LEARNT, storage.CHECKSUMS}:
            storage.copy(f"{earlier.handover}/{name}", f"{folder}/{name}")
        return
    uses = {
        str(index): np.add(it, fitted.occurrences.get(index, 0), dtype=np.float32)
        for index, it in written.occurrences.items()
    }
    History(fitted.usage, uses).save(folder)
    lineage = earlier.lineage if earlier else Lineage(0, 0, written.labels, {})
    if "train" in survey.rows:  # A refit leaves the next run to be compared with the larger part.
        shares = {name: dict(own) for name, own in fitted.shares.items()}
        for name, own in shares.items():
            if "unknown" in own:  # Held-out rows show best how much of the next run's will be new.
                own["unknown"] = max(own["unknown"], written.unknown_shares.get(name, 0) - own["null"])
        lineage = replace(lineage, shares=shares, means=fitted.means | _label_means(survey.scans["train"]))
    labels = lineage.first_labels
    if labels.lowest is None:  # Format 1 kept no range, and a few new rows could give a narrow one.
        labels = labels.widened(labels.mean - labels.deviation, labels.mean + labels.deviation)
    labels = labels.widened(written.labels.lowest, written.labels.highest)
    rows = lineage.rows + sum(block.rows for block in written.parts["train"])
    replace(lineage, runs=lineage.runs + 1, rows=rows, first_labels=labels).save(folder)


def report_changes(survey: Survey, sources: Sources, fitted: Fitted) -> dict[str, Any]:
    """What a warm start changes is said, and returned for metrics.json."""
    if not (earlier := sources.earlier):
        return {}
    added, dropped = {}, {}
    for now, then in zip(
        fitted.encoder.layout.fields, load_layout(f"{earlier.model}/encoder").fields, strict=True
    ):
        if not now.parents:
            origins = fitted.origins[now.index][1:]
            added[now.name] = int((origins <= 0).sum())
            dropped[now.name] = (
                then.size - 1 - np.count_nonzero(np.bincount(np.abs(origins), minlength=1)[1:])
            )
    lineage = Lineage.load(f"{survey.folder}/{HANDOVER}")
    before = fitted.carried_means | earlier.lineage.means | _label_before(survey.config, earlier.lineage)
    drift = find_moves(before, lineage.means)
    drift += find_drift(earlier.lineage.shares, lineage.shares, survey.rows["train"])
    carried, ids = survey.rows.get("carried", 0), id_columns(survey.config)
    if sources.learns:
        tail = f", with {carried:,} rows that it held out" if carried else ""
        growth = "".join(f" {name}: +{added[name]:,} -{dropped[name]:,}." for name in ids)
        survey.progress.note(f"Going on from {earlier.path}{tail}.{growth}")
    if sources.skipped:
        rest = "They are skipped" if sources.learns else "No step is taken"
        survey.progress.note(f"{earlier.path} has learnt from {sources.skipped:,} of these files. {rest}.")
    for it in drift:
        survey.progress.note(str(it))
    return {
        "from": earlier.path,
        "runs": earlier.lineage.runs,
        "learns": sources.learns,
        "earlier_rows": earlier.lineage.rows,
        "carried_rows": carried,
        "skipped_files": sources.skipped,
        "added": {name: count for name, count in added.items() if count},
        "dropped": {name: int(count) for name, count in dropped.items() if count},
        "drift": list(map(asdict, drift)),
    }


def _label_means(scan: Scan) -> Means:
    name, labels = str(scan.config.data.label), scan.labels
    return {name: [labels.mean, labels.deviation, scan.rows]} if labels.weight else {}


def _label_before(config: Config, lineage: Lineage) -> Means:
    name, labels = str(config.data.label), lineage.first_labels
    if name in lineage.means:
        return {name: lineage.means[name]}
    # Format 1 has only the first run's labels, without the negatives that it dropped.
    labels = replace(
        labels, weight=labels.total + (labels.weight - labels.total) / config.data.keep_negatives
    )
    return {name: [labels.mean, labels.deviation, lineage.rows]}
