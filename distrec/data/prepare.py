"""Preparing: check the files, fit the encoder on training rows, and write shuffled shards."""

from distrec import storage
from distrec.config import Config
from distrec.data.cataloguing import write_directory
from distrec.data.directory import Directory
from distrec.data.encoding import write_shards
from distrec.data.fitting import Fitted, fit_on_entities, fit_on_rows, keep_earlier
from distrec.data.handover import HANDOVER, Lineage
from distrec.data.inheritance import Inheritance
from distrec.data.labels import Labels
from distrec.data.prepared import Prepared
from distrec.data.pretrained import write_pretrained
from distrec.data.sources import Sources, load_side_tables
from distrec.data.succession import hand_over, report_changes
from distrec.data.survey import Survey
from distrec.data.tasks import TaskMap
from distrec.errors import InputError
from distrec.features.values import SideTable
from distrec.progress import Progress


def prepare(config: Config, sources: Sources, folder: str, task_map: TaskMap, progress: Progress) -> Prepared:
    side_tables, side_ids = load_side_tables(config, sources)
    survey, earlier = Survey(config, sources.parts, folder, task_map, progress), sources.earlier
    fitted, inheritance = None, None
    if earlier:  # Only its vocabularies say who is kept. A first run fits later, which takes less memory.
        fitted = (
            fit_on_rows(survey, side_tables, earlier)
            if sources.learns
            else keep_earlier(config, side_tables, earlier)
        )
        inheritance = Inheritance(earlier.model, fitted.encoder, sources.learns)
    directory = write_directory(survey, side_tables, side_ids, inheritance)
    del side_ids
    for side, table in side_tables.items():
        _report_matches(config, directory, side, table, progress)
    if config.task == "ranking":
        encoder = fit_on_entities(config, directory, side_tables, progress)
        prepared = Prepared(folder, encoder.layout, {}, Labels(), directory)
    else:
        fitted = fitted or fit_on_rows(survey, side_tables, None)
        encoder, prepared = fitted.encoder, _prepare_rows(survey, sources, fitted, directory)
    for side, files in sources.vectors.items():
        found = write_pretrained(encoder, config.entities[side], files, prepared.pretrained_folder(side))
        progress.note(f"{found:,} {side} IDs have pre-trained vectors.")
    storage.remove(survey.scratch)
    encoder.save(prepared.encoder_folder)
    prepared.finish(fitted.origins if fitted else {})
    return prepared


def _prepare_rows(survey: Survey, sources: Sources, fitted: Fitted, directory: Directory) -> Prepared:
    handover = f"{survey.folder}/{HANDOVER}"
    written = write_shards(survey, fitted.encoder, fitted.fold_sums, handover if sources.learns else None)
    written.labels.check_learnable(survey.config)
    if fitted.fold_sums:  # The largest arrays of all, and no longer needed.
        fitted.fold_sums.sums.clear()
    hand_over(sources, fitted, written, handover)
    changes = report_changes(survey, sources, fitted, Lineage.load(handover))
    flattering = survey.split.lowest_ranks if sources.tail_learnt else ()
    parts = {part: blocks for part, blocks in written.parts.items() if part not in flattering}
    return Prepared(
        survey.folder, fitted.encoder.layout, parts, written.labels, directory, sources.earlier, changes
    )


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
