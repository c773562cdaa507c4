"""What a warm start refuses, what it changes, and what a run keeps of its data for the next."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pyarrow as pa

from distrec import storage
from distrec.artifacts.encoder import load_layout
from distrec.artifacts.paths import IN_HANDOVER
from distrec.artifacts.warm_start import RunChain, VocabCounts
from distrec.config import Config
from distrec.config.schema import id_columns, target_columns, time_columns
from distrec.errors import InputError
from distrec.features.drift import FACTOR, Drift, Means, find_drift, find_moves
from distrec.features.labels import LabelStats
from distrec.prepare.encode import Written
from distrec.prepare.fit import Fitted
from distrec.prepare.scan import InputScan, PartStats
from distrec.prepare.sources import Sources
from distrec.prepare.trained_rows import TrainedRows, repeats
from distrec.readers.chunks import read_file
from distrec.readers.files import File
from distrec.readers.targets import read_labels, read_times, read_weights


def save_trained_rows(scan: InputScan, sources: Sources) -> None:
    """Write down the rows that the model will have learnt, unless they are refused."""
    parent, learnt = sources.parent, sources.trained_rows()
    refuse_repeats(sources, learnt, scan.stats_by_part)
    if sources.learns:
        run = 1 + (parent.chain.runs if parent else 0)
        learnt = learnt.plus(sources.parts["train"], scan.stats_by_part["train"].sketches, run)
    learnt.save(scan.folder.trained_rows)


def refuse_repeats(sources: Sources, learnt: TrainedRows, stats_by_part: dict[str, PartStats]) -> None:
    """No row is to be learnt twice, or both learnt and evaluated on."""
    config, training = stats_by_part["train"].config, stats_by_part["train"].sketches
    parent = sources.parent.path if sources.parent else ""
    if sources.learns and learnt.has_rows(config, training):
        raise InputError(
            f"data.train repeats rows that {parent} has learnt from other files, or from these before they "
            "grew. Give only new rows, or go on from the run before those."
        )
    for part in filter(stats_by_part.__contains__, ("valid", "test")):
        if learnt.has_rows(config, held_out := stats_by_part[part].sketches):
            raise InputError(f"{parent} has learnt rows of data.{part}. Keep held-out rows apart.")
        if repeats(config, training, held_out):
            raise InputError(f"data.{part} repeats rows of data.train. Keep held-out rows apart.")


def refuse_moved_label(sources: Sources, stats: PartStats) -> None:
    """A day on which the clicks were not logged would otherwise spoil the model."""
    if sources.parent and sources.learns and not stats.config.train.accept_drift:
        for move in find_moves(_label_before(stats.config, sources.parent.chain), _label_means(stats)):
            raise InputError(
                f"{move} Were these rows logged rightly? To learn them all the same, set "
                "train.accept_drift=true."
            )


def collapsed_tail(scan: InputScan, held_out: list[File]) -> Drift | None:
    """A collapse of the label in the newest rows, as when their clicks are still to come.

    The refit learns them last, so they would spoil the model far beyond their share.
    """
    config = scan.config
    if config.train.accept_drift or not (config.data.time and config.data.holdout == "rows"):
        return None
    columns = target_columns(config) + time_columns(config)
    rows = pa.concat_tables(batch for file in held_out for batch in read_file(file, columns, config))
    times, name = read_times(config, rows), str(config.data.label)
    whole, before = scan.stats_by_part["train"].labels, _label_means(scan.stats_by_part["train"])
    for newest in (rows, rows.filter(times >= np.median(times))):
        labels = LabelStats.of(read_labels(config, newest), read_weights(config, newest))
        # A mere swing in the newest rows is what the refit is there to learn.
        if labels.weight and labels.mean < whole.mean and labels.deviation < whole.deviation / FACTOR:
            for move in find_moves(before, {name: [labels.mean, labels.deviation, len(newest)]}):
                return move
    return None


def save_warm_start_data(scan: InputScan, sources: Sources, fitted: Fitted, written: Written) -> None:
    parent, folder = sources.parent, scan.folder.handover
    if parent and not sources.learns:
        left_out = {IN_HANDOVER.state, IN_HANDOVER.trained_rows, storage.CHECKSUMS}
        for name in set(storage.names_in(parent.handover)) - left_out:
            storage.copy(parent.handover.entry(name), folder.entry(name))
        return
    uses = {
        str(index): np.add(counts, fitted.occurrences.get(index, 0), dtype=np.float32)
        for index, counts in written.occurrences.items()
    }
    VocabCounts(fitted.usage, uses).save(folder)
    chain = parent.chain if parent else RunChain(0, 0, written.labels, {})
    if "train" in scan.rows:  # A refit leaves the next run to be compared with the larger part.
        shares = {name: dict(share) for name, share in fitted.shares.items()}
        for name, share in shares.items():
            if "unknown" in share:  # Held-out rows show best how much of the next run's will be new.
                share["unknown"] = max(share["unknown"], written.unknown_shares.get(name, 0) - share["null"])
        chain = replace(chain, shares=shares, means=fitted.means | _label_means(scan.stats_by_part["train"]))
    labels = chain.first_labels
    if labels.lowest is None:  # Format 1 kept no range, and a few new rows could give a narrow one.
        labels = labels.widened(labels.mean - labels.deviation, labels.mean + labels.deviation)
    labels = labels.widened(written.labels.lowest, written.labels.highest)
    rows = chain.rows + sum(block.rows for block in written.parts["train"])
    replace(chain, runs=chain.runs + 1, rows=rows, first_labels=labels).save(folder)


def report_changes(scan: InputScan, sources: Sources, fitted: Fitted) -> dict[str, Any]:
    """What a warm start changes is said, and returned for metrics.json."""
    if not (parent := sources.parent):
        return {}
    added, dropped = {}, {}
    for new, old in zip(fitted.encoder.layout.fields, load_layout(parent.model.encoder).fields, strict=True):
        if new.is_column:
            origins = fitted.origins[new.index][1:]
            added[new.name] = int((origins <= 0).sum())
            kept = np.count_nonzero(np.bincount(np.abs(origins), minlength=1)[1:])
            dropped[new.name] = old.size - 1 - kept
    chain = RunChain.load(scan.folder.handover)
    before = fitted.carried_means | parent.chain.means | _label_before(scan.config, parent.chain)
    drift = find_moves(before, chain.means)
    drift += find_drift(parent.chain.shares, chain.shares, scan.rows["train"])
    carried, ids = scan.rows.get("carried", 0), id_columns(scan.config)
    if sources.learns:
        tail = f", with {carried:,} rows that it held out" if carried else ""
        growth = "".join(f" {name}: +{added[name]:,} -{dropped[name]:,}." for name in ids)
        scan.progress.note(f"Going on from {parent.path}{tail}.{growth}")
    if sources.skipped:
        rest = "They are skipped" if sources.learns else "No step is taken"
        scan.progress.note(f"{parent.path} has learnt from {sources.skipped:,} of these files. {rest}.")
    for change in drift:
        scan.progress.note(str(change))
    return {
        "from": parent.path,
        "runs": parent.chain.runs,
        "learns": sources.learns,
        "earlier_rows": parent.chain.rows,
        "carried_rows": carried,
        "skipped_files": sources.skipped,
        "added": {name: count for name, count in added.items() if count},
        "dropped": {name: int(count) for name, count in dropped.items() if count},
        "drift": list(map(asdict, drift)),
    }


def _label_means(stats: PartStats) -> Means:
    name, labels = str(stats.config.data.label), stats.labels
    return {name: [labels.mean, labels.deviation, stats.rows]} if labels.weight else {}


def _label_before(config: Config, chain: RunChain) -> Means:
    name, labels = str(config.data.label), chain.first_labels
    if name in chain.means:
        return {name: chain.means[name]}
    # Format 1 has only the first run's labels, without the negatives that it dropped.
    negatives = (labels.weight - labels.total) / config.data.keep_negatives
    labels = replace(labels, weight=labels.total + negatives)
    return {name: [labels.mean, labels.deviation, chain.rows]}
