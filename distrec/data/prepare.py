"""Preparing: check the files, fit the encoder on training rows, and write shuffled shards."""

from dataclasses import replace

import numpy as np

from distrec import storage
from distrec.config import Config, with_settings
from distrec.data.cataloguing import write_directory
from distrec.data.directory import Directory
from distrec.data.encoding import Written, write_shards
from distrec.data.files import File, find_files
from distrec.data.fitting import Fitted, fit_on_entities, fit_on_rows, keep_earlier
from distrec.data.handover import HANDOVER, HELD_OUT
from distrec.data.inheritance import Inheritance
from distrec.data.labels import Labels
from distrec.data.prepared import REFIT, Prepared
from distrec.data.pretrained import read_pretrained, write_pretrained
from distrec.data.sources import Sources, load_side_tables
from distrec.data.succession import (
    collapsed_tail,
    hand_over,
    record_learnt,
    refuse_moved_label,
    report_changes,
)
from distrec.data.survey import Survey
from distrec.data.tasks import TaskMap
from distrec.errors import InputError
from distrec.features.columns import Column
from distrec.features.encoder import load_encoder
from distrec.features.values import SideTable
from distrec.progress import OneStage, Progress
from distrec.threads import MOST_THREADS, map_in_threads, usable_cores

PREPARING_REFIT = "Preparing the refit"
SideTables = dict[str, SideTable]
SideIds = dict[str, list[Column]]
Unfinished = tuple[Prepared, dict[int, np.ndarray]]
"""With the origins that `Prepared.finish` takes."""


def prepare(
    config: Config, sources: Sources, folder: str, task_map: TaskMap, progress: Progress, cpus: int = 0
) -> Prepared:
    """`cpus` are those of the task map: by default, this machine's."""
    side_tables, side_ids = load_side_tables(config, sources)
    survey = Survey(config, sources.parts, folder, task_map, progress, cpus or usable_cores())
    record_learnt(survey, sources)
    prepare_task = _prepare_pairs if config.task == "ranking" else _prepare_rows
    prepared, origins = prepare_task(survey, sources, side_tables, side_ids)
    # A file can change after its last batch was read, and the passes would then agree on stale rows.
    list(map_in_threads(File.confirm_unchanged, sources.files, MOST_THREADS))
    storage.remove(survey.scratch)
    prepared.finish(origins)
    return prepared


def _prepare_pairs(
    survey: Survey, sources: Sources, side_tables: SideTables, side_ids: SideIds
) -> Unfinished:
    config, directory = survey.config, write_directory(survey, side_tables, side_ids)
    _report_matches(survey, directory, side_tables)
    if config.context.features or config.crosses:
        survey.progress.note("Ranking has no use for context features or crosses, and leaves them out.")
    encoder, refit = fit_on_entities(config, directory, side_tables), None
    if config.train.refit and any(directory.pairs[part] for part in directory.cut_parts):
        # Factors are solved from all of an entity's pairs at once, so the refit has them all.
        whole = survey.uncut(f"{survey.folder}/{REFIT}")
        whole.progress = OneStage(survey.progress, PREPARING_REFIT)
        all_pairs = write_directory(whole, side_tables, side_ids)
        grown = fit_on_entities(config, all_pairs, side_tables, encoder)
        refit = Prepared(whole.folder, grown.layout, {}, Labels(), all_pairs)
        grown.save(refit.encoder_folder)
        refit.finish({})
    prepared = Prepared(survey.folder, encoder.layout, {}, Labels(), directory, refit=refit)
    encoder.save(prepared.encoder_folder)
    return prepared, {}


def _prepare_rows(survey: Survey, sources: Sources, side_tables: SideTables, side_ids: SideIds) -> Unfinished:
    config, earlier, fitted, inheritance = survey.config, sources.earlier, None, None
    if earlier:  # Only its vocabularies say who is kept. A first run fits later, which takes less memory.
        refuse_moved_label(sources, survey.scans["train"])
        fitted = (
            fit_on_rows(survey, side_tables, earlier)
            if sources.learns
            else keep_earlier(config, side_tables, earlier)
        )
        inheritance = Inheritance(earlier.model, fitted.encoder, sources.learns)
    # These models are not judged on pairs, so the cut rows too can give an entity's latest features.
    directory = write_directory(survey.uncut(survey.folder), side_tables, side_ids, inheritance)
    side_ids.clear()
    _report_matches(survey, directory, side_tables)
    fitted = fitted or fit_on_rows(survey, side_tables, None)

    before = load_encoder(config, f"{earlier.model}/encoder", {}) if earlier and sources.learns else None
    handover = f"{survey.folder}/{HANDOVER}" if sources.learns else None
    written = write_shards(survey, fitted.encoder, fitted.fold_sums, handover, before)
    written.labels.check_learnable(config)
    prepared, origins = _store_rows(survey, sources, fitted, written, directory), fitted.origins
    for side in sources.vectors:
        found = sum(len(codes) for codes, _ in read_pretrained(prepared.pretrained_folder(side)))
        survey.progress.note(f"{found:,} {side} IDs have pre-trained vectors.")
    flattering = survey.split.lowest_ranks if sources.tail_learnt else ()
    parts = {part: blocks for part, blocks in written.parts.items() if part not in flattering}
    prepared = replace(
        prepared, parts=parts, earlier=earlier, changes=report_changes(survey, sources, fitted)
    )
    del fitted, written, before, inheritance  # The refit needs as much memory again.
    if config.train.refit and sources.learns and survey.split.lowest_ranks:
        prepared = replace(prepared, refit=_prepare_refit(survey, sources, prepared, side_tables))
    return prepared, origins


def _prepare_refit(
    survey: Survey, sources: Sources, prepared: Prepared, side_tables: SideTables
) -> Prepared | None:
    """A warm start with no rows of its own, which carries those that were cut. None if they are of no use."""
    config = with_settings(survey.config, {"train.warm_start": prepared.folder, "train.forget_after": None})
    held_out = f"{prepared.handover_folder}/{HELD_OUT}"
    carried = find_files([held_out], config.data)
    if move := collapsed_tail(survey, carried):
        survey.progress.note(
            f"{move} That is in the newest rows, so the cut rows are not learnt. If they were logged "
            "rightly, set train.accept_drift=true."
        )
        storage.remove(held_out)
        return None
    sources = replace(sources, parts={"carried": carried}, earlier=prepared.as_earlier())
    progress = OneStage(survey.progress, PREPARING_REFIT)
    survey = Survey(
        config, sources.parts, f"{prepared.folder}/{REFIT}", survey.task_map, progress, survey.cpus
    )
    fitted = fit_on_rows(survey, side_tables, sources.earlier)
    written = write_shards(survey, fitted.encoder, fitted.fold_sums)
    if not written.labels.weight:
        storage.remove(survey.folder)
        return None
    refit = _store_rows(survey, sources, fitted, written, prepared.directory)
    for folder in (survey.scratch, held_out):
        storage.remove(folder)
    refit.finish(fitted.origins)
    return refit


def _store_rows(
    survey: Survey, sources: Sources, fitted: Fitted, written: Written, directory: Directory
) -> Prepared:
    """Write what goes with the shards, but for the manifest."""
    if fitted.fold_sums:  # The largest arrays of all, and no longer needed.
        fitted.fold_sums.sums.clear()
    encoder = fitted.encoder
    prepared = Prepared(survey.folder, encoder.layout, written.parts, written.labels, directory)
    hand_over(survey, sources, fitted, written)
    for side, files in sources.vectors.items():
        write_pretrained(encoder, survey.config.entities[side], files, prepared.pretrained_folder(side))
    encoder.save(prepared.encoder_folder)
    return prepared


def _report_matches(survey: Survey, directory: Directory, side_tables: SideTables) -> None:
    for side, table in side_tables.items():
        found = table.index.find(directory.catalogue(side).keys[: directory.trained[side]]) >= 0
        if len(found) and not found.any():
            name = survey.config.entities[side].id
            raise InputError(
                f"{side}.table has none of the training rows' {name} values. Are they written alike?"
            )
        if not found.all():
            survey.progress.note(
                f"{side}.table lacks {(~found).sum():,} of the {len(found):,} IDs in the training rows."
            )
