"""Preparing: check the files, fit the encoder on training rows, and write shuffled shards."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from distrec import storage
from distrec.config import Config
from distrec.data.cataloguing import write_directory
from distrec.data.directory import Directory
from distrec.data.encoding import Written, write_shards
from distrec.data.fitting import Fitted, fit_on_entities, fit_on_rows, keep_earlier
from distrec.data.handover import HANDOVER, STATE, Earlier, History, Lineage
from distrec.data.inheritance import Inheritance
from distrec.data.labels import Labels
from distrec.data.learnt import Learnt
from distrec.data.prepared import Prepared
from distrec.data.pretrained import write_pretrained
from distrec.data.sources import Sources, load_side_tables
from distrec.data.survey import Survey
from distrec.data.tasks import TaskMap
from distrec.errors import InputError
from distrec.features.drift import find_drift
from distrec.features.encoder import load_layout
from distrec.features.values import SideTable
from distrec.progress import Progress


def prepare(config: Config, sources: Sources, folder: str, task_map: TaskMap, progress: Progress) -> Prepared:
    side_tables, side_ids = load_side_tables(config, sources)
    survey, earlier = Survey(config, sources.parts, folder, task_map, progress), sources.earlier
    fitted = None
    if config.task != "ranking":
        idle = earlier and not sources.learns
        fitted = (
            keep_earlier(config, side_tables, earlier)
            if earlier and idle
            else fit_on_rows(survey, side_tables, earlier)
        )
    inheritance = Inheritance(earlier.model, fitted.encoder, sources.learns) if earlier and fitted else None
    directory = write_directory(survey, side_tables, side_ids, inheritance)
    del side_ids
    for side, table in side_tables.items():
        _report_matches(config, directory, side, table, progress)
    if fitted:
        encoder, prepared = fitted.encoder, _prepare_rows(survey, sources, fitted, directory)
    else:
        encoder = fit_on_entities(config, directory, side_tables, progress)
        prepared = Prepared(folder, encoder.layout, {}, Labels(), directory)
    for side, files in sources.vectors.items():
        found = write_pretrained(encoder, config.entities[side], files, prepared.pretrained_folder(side))
        progress.note(f"{found:,} {side} IDs have pre-trained vectors.")
    storage.remove(survey.scratch)
    encoder.save(prepared.encoder_folder)
    prepared.finish(fitted.origins if fitted else {})
    return prepared


def _prepare_rows(survey: Survey, sources: Sources, fitted: Fitted, directory: Directory) -> Prepared:
    earlier, handover = sources.earlier, f"{survey.folder}/{HANDOVER}"
    written = write_shards(survey, fitted.encoder, fitted.fold_sums, handover if sources.learns else None)
    written.labels.check_learnable(survey.config)
    if sources.learns:
        _hand_over(sources, fitted, written, handover)
    elif earlier:
        for name in set(storage.names_in(earlier.handover)) - {STATE}:
            storage.copy(f"{earlier.handover}/{name}", f"{handover}/{name}")
    changes = _changes(survey, sources, earlier, fitted) if earlier else {}
    return Prepared(
        survey.folder, fitted.encoder.layout, written.parts, written.labels, directory, earlier, changes
    )


def _hand_over(sources: Sources, fitted: Fitted, written: Written, folder: str) -> None:
    """Write what the next run needs of this one's data."""
    earlier, learnt = sources.earlier, Learnt.load(sources.earlier.handover) if sources.earlier else Learnt()
    before = earlier.lineage if earlier else Lineage(0, 0, written.labels, {})
    learnt.refuse_repeats(written.marks, earlier.path if earlier else "")
    learnt.plus(sources.parts["train"], written.marks, before.runs + 1).save(folder)
    uses = {str(index): it + fitted.occurrences.get(index, 0) for index, it in written.occurrences.items()}
    History(fitted.usage, uses).save(folder)
    shares = {name: dict(own) for name, own in fitted.shares.items()}
    for name, own in shares.items():
        if "unknown" in own:  # Held-out rows show best how much of the next run's will be new.
            own["unknown"] = max(own["unknown"], written.unknown_shares.get(name, 0) - own["null"])
    rows = before.rows + sum(block.rows for block in written.parts["train"])
    replace(before, runs=before.runs + 1, rows=rows, shares=shares).save(folder)


def _changes(survey: Survey, sources: Sources, earlier: Earlier, fitted: Fitted) -> dict[str, Any]:
    """What a warm start changes, for metrics.json. It is said too."""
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
    drift = find_drift(earlier.lineage.shares, fitted.shares, survey.rows["train"])
    carried, ids = survey.rows.get("carried", 0), [field.name for field in fitted.encoder.layout.ids]
    if sources.learns:
        growth = "; ".join(f"{name} +{added[name]:,} -{dropped[name]:,}" for name in ids)
        survey.progress.note(
            f"Going on from {earlier.path}, with {carried:,} rows that it held out. IDs: {growth}."
        )
    if sources.skipped:
        rest = "They are skipped" if sources.learns else "None is new, so no step is taken"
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


def _report_matches(
    config: Config, directory: Directory, side: str, table: SideTable, progress: Progress
) -> None:
    found = table.index.find(directory.catalogue(side).keys[: directory.trained[side]]) >= 0
    if len(found) and not found.any():
        name = config.entities[side].id
        raise InputError(
            f"{side}.table has none of the training rows' {name} values. Are they written alike?"
        )
    if not found.all():
        progress.note(
            f"{side}.table lacks {(~found).sum():,} of the {len(found):,} IDs in the training rows."
        )
