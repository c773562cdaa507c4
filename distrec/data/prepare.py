"""Preparing: check the files, fit the encoder on training rows, and write shuffled shards."""

from collections import defaultdict
from functools import partial
from itertools import chain

import numpy as np

from distrec import storage
from distrec.config import Config
from distrec.data.cataloguing import write_directory
from distrec.data.directory import Directory
from distrec.data.passes import Encoding, RowSample, fit_piece, tally_piece
from distrec.data.prepared import Labels, Prepared
from distrec.data.pretrained import write_pretrained
from distrec.data.reading import batch_rows
from distrec.data.records import TAIL
from distrec.data.shards import Block, Dealing, write_shard
from distrec.data.sources import Sources, load_side_tables
from distrec.data.spills import Spill
from distrec.data.survey import Survey
from distrec.data.tallies import Folding, FoldSums, RecordPlan
from distrec.data.tasks import TaskMap
from distrec.errors import InputError
from distrec.features.encoder import Encoder
from distrec.features.fitting import Statistics, with_crosses
from distrec.features.values import SideTable, read_values
from distrec.hashing import random_bits
from distrec.progress import Progress


def prepare(config: Config, sources: Sources, folder: str, task_map: TaskMap, progress: Progress) -> Prepared:
    side_tables, side_ids = load_side_tables(config, sources)
    survey = Survey(config, sources.parts, folder, task_map, progress)
    directory = write_directory(survey, side_tables, side_ids)
    del side_ids
    for side, table in side_tables.items():
        _report_matches(config, directory, side, table, progress)
    occurrences: dict[int, np.ndarray] = {}
    if config.task == "ranking":
        encoder = _fit_on_entities(config, directory, side_tables, progress)
        prepared = Prepared(folder, encoder.layout, {}, Labels(), directory)
    else:
        encoder, fold_sums = _fit_on_rows(survey, side_tables)
        parts, labels, occurrences = write_shards(survey, encoder, fold_sums)
        labels.check_learnable(config)
        prepared = Prepared(folder, encoder.layout, parts, labels, directory)
    for side, files in sources.vectors.items():
        found = write_pretrained(encoder, config.entities[side], files, prepared.pretrained_folder(side))
        progress.note(f"{found:,} {side} IDs start from pre-trained vectors.")
    storage.remove(survey.scratch)
    encoder.save(prepared.encoder_folder)
    prepared.finish(occurrences)
    return prepared


def write_shards(
    survey: Survey, encoder: Encoder, fold_sums: FoldSums | None = None
) -> tuple[dict[str, list[Block]], Labels, dict[int, np.ndarray]]:
    """Each part's blocks; and of the training rows, their labels and their uses of the large tables."""
    width = encoder.layout.width + TAIL
    rows = survey.rows | dict.fromkeys(survey.split.lowest_ranks, survey.cut_rows)
    dealings = {part: Dealing.plan(count, width, by_user=part != "train") for part, count in rows.items()}
    spills: dict[str, list[Spill]] = defaultdict(list)
    occurrences = {field.index: np.zeros(field.size) for field in encoder.layout.fields if field.large}
    labels = Labels()
    task = Encoding(encoder, fold_sums, survey.split, dealings, survey.scratch)
    for encoded in survey.run("Encoding", task, survey.pieces):
        labels += encoded.labels
        for part, spill in encoded.spills:
            spills[part].append(spill)
        for index, table_rows, counts in encoded.occurrences:
            occurrences[index][table_rows] += counts

    shards = [(part, shard) for part in spills for shard in range(dealings[part].shards)]
    shuffle = partial(_write_shard, survey.folder, dict(spills), dealings, width)
    parts: dict[str, list[Block]] = {part: [] for part in spills}
    for (part, _), blocks in zip(shards, survey.run("Shuffling", shuffle, shards), strict=True):
        parts[part] += blocks
    return parts, labels, occurrences


def _fit_on_rows(survey: Survey, side_tables: dict[str, SideTable]) -> tuple[Encoder, FoldSums | None]:
    config, split = survey.config, survey.split
    statistics, samples = Statistics(config), []
    pieces = [piece for part, piece in survey.pieces if part == "train"]
    task = partial(fit_piece, side_tables, split, survey.rows["train"])
    for own, own_sample in survey.run("Fitting features", task, pieces):
        statistics.merge(own)
        samples.append(own_sample)
    sample = RowSample.joined(samples)
    if not len(sample.labels):
        raise InputError(f"No rows are left to train on with data.holdout: {config.data.holdout}.")
    encoder = with_crosses(statistics.encoder(side_tables), statistics.rows, sample.values, sample.labels)
    if config.crosses == "auto":
        names = [field.name for field in encoder.layout.features("cross")]
        survey.progress.note(f"Crosses chosen: {', '.join(names) or 'none'}.")
    if not config.model.track_records:
        return encoder, None
    folding = Folding.of(config, sample.times)
    plan = RecordPlan.of(encoder, statistics.rows, sample.values, sample.labels, folding)
    tallies = survey.run("Tallying labels", partial(tally_piece, plan, split), pieces)
    return plan.add_up(encoder, chain.from_iterable(tallies))


def _fit_on_entities(
    config: Config, directory: Directory, side_tables: dict[str, SideTable], progress: Progress
) -> Encoder:
    """Ranking encodes each user and item once, so each counts once in the vocabularies and buckets."""
    if not directory.pairs["train"]:
        needs = "both IDs" + f", and {config.data.label!r} above zero" * bool(config.data.label)
        raise InputError(f"No training row is an interaction, which needs {needs}, and a weight above zero.")
    if config.context.features or config.crosses:
        progress.note("Ranking has no use for context features or crosses, and leaves them out.")
    statistics, size = Statistics(config), batch_rows(config)
    for side, entity in config.entities.items():
        catalogue = directory.catalogue(side)
        for start in range(0, catalogue.trained, size):
            rows = catalogue.rows.slice(start, min(size, catalogue.trained - start))
            values = read_values(config, side_tables, rows, entity.features)
            lots = random_bits(values[entity.id], "sample")
            statistics.add({name: values[name] for name in entity.features}, lots)
    return statistics.encoder(side_tables)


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


def _write_shard(
    folder: str,
    spills: dict[str, list[Spill]],
    dealings: dict[str, Dealing],
    width: int,
    item: tuple[str, int],
) -> list[Block]:
    part, shard = item
    return write_shard(f"{folder}/{part}/{shard:05}.parquet", shard, spills[part], dealings[part], width)
