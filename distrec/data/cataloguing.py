"""The passes that make a run's directory: list the users and items, then sort their pairs."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from distrec.data.census import Census, Origin
from distrec.data.directory import Directory
from distrec.data.inheritance import Inheritance
from distrec.data.pairs import PARTS, SPILLED, spill_pairs, user_edges, write_pair_shard
from distrec.data.passes import SAMPLE_ROWS, PartPiece
from distrec.data.reading import map_piece
from distrec.data.sources import id_columns, target_columns
from distrec.data.spills import SPILL_BYTES, Spill
from distrec.data.split import Split
from distrec.data.survey import Survey
from distrec.data.targets import read_labels, read_times, read_weights
from distrec.features.catalogue import Catalogue
from distrec.features.columns import Column
from distrec.features.keys import MISSING, KeyIndex
from distrec.features.values import SideTable, id_keys
from distrec.hashing import random_shares


def write_directory(
    survey: Survey,
    side_tables: dict[str, SideTable],
    side_ids: dict[str, list[Column]],
    inherited: Inheritance | None = None,
) -> Directory:
    catalogues, times = _take_census(survey, side_tables, side_ids, inherited)

    edges = user_edges(
        catalogues["user"], sum(survey.rows.values()) + (inherited.pair_count if inherited else 0)
    )
    indexes = {side: catalogue.index for side, catalogue in catalogues.items()}
    pairing = partial(_pair_piece, survey.split, indexes, edges, survey.scratch)
    paired = survey.pieces if len(id_columns(survey.config)) == 2 else []
    spills = [spill for some in survey.run("Pairing", pairing, paired) for spill in some]
    if inherited:  # As a task, so that the pairs of all earlier runs do not pass through the driver.
        inheriting = partial(_spill_inherited, inherited, indexes, edges)
        (earlier,) = survey.run("Pairing", inheriting, [f"{survey.scratch}/pairs-earlier"])
        spills += earlier

    folder, item_pairs = f"{survey.folder}/directory", np.zeros(catalogues["item"].trained)
    counts, weight, user_squares = np.zeros(len(PARTS), np.int64), 0.0, 0.0
    sorting = partial(
        write_pair_shard, folder, spills, times if survey.config.task == "ranking" else times[:0]
    )
    for shard in survey.run("Sorting pairs", sorting, range(len(edges))):
        counts, weight = counts + shard.counts, weight + shard.weight
        user_squares += shard.squared_user_pairs
        item_pairs[shard.items] += shard.item_pairs
    learnt = max(int(counts[0]), 1)
    directory = Directory(
        folder,
        len(edges),
        list(survey.split.lowest_ranks),
        dict(zip(PARTS, counts.tolist(), strict=True)),
        {side: catalogue.trained for side, catalogue in catalogues.items()},
        weight / learnt,
        {"user": user_squares / learnt, "item": float(item_pairs @ item_pairs) / learnt},
    )
    directory.save(catalogues)
    return directory


@dataclass(frozen=True)
class _Meetings:
    """A batch of rows, as far as the directory is concerned."""

    parts: np.ndarray
    weights: np.ndarray
    times: np.ndarray

    @classmethod
    def of(cls, split: Split, source: str, rows: pa.Table, numbers: np.ndarray) -> "_Meetings":
        """`source` is the part whose files the rows are from."""
        config, zeros = split.config, np.zeros(len(numbers))
        parts = split.parts_from(source, rows, numbers)
        ranking, timed = config.task == "ranking", config.data.time and source == "train"
        weights = read_weights(config, rows) * (read_labels(config, rows) > 0) if ranking else zeros
        places = np.sum([PARTS.index(part) * own for part, own in parts.items()], axis=0)
        return cls(places, weights.astype(np.float32), read_times(config, rows) if timed else zeros)

    @staticmethod
    def columns(split: Split, source: str) -> list[str]:
        return id_columns(split.config) + target_columns(split.config) + split.columns_from(source)


def _take_census(
    survey: Survey,
    side_tables: dict[str, SideTable],
    side_ids: dict[str, list[Column]],
    inherited: Inheritance | None,
) -> tuple[dict[str, Catalogue], np.ndarray]:
    """The catalogues, and the sorted times of a sample of the training rows."""
    config, files = survey.config, survey.files.get("train") or survey.files["test"]
    logged = {
        side: [name for name in entity.features if entity.id and any(file.has(name) for file in files)]
        for side, entity in config.entities.items()
    }
    censuses, times = {side: Census(config, side, names) for side, names in logged.items()}, []
    share = SAMPLE_ROWS / survey.rows.get("train", 1) if config.data.time else 0.0
    task = partial(_count_piece, survey.split, side_tables, logged, share)
    for found, some_times in survey.run("Listing users and items", task, survey.pieces):
        times += some_times
        for side, census in censuses.items():
            census.merge(found[side])
    for side, census in censuses.items():
        if inherited and config.entities[side].id:
            inherited.add_entities(side, census)
    for side, ids in side_ids.items():
        censuses[side].add_side_table(side_tables, ids)
    from_text = all(file.parquet != file.path for file in files)
    return {side: it.catalogue(from_text) for side, it in censuses.items()}, np.sort(np.concatenate(times))


def _count_piece(
    split: Split,
    side_tables: dict[str, SideTable],
    logged: dict[str, list[str]],
    share: float,
    item: PartPiece,
) -> tuple[dict[str, Census], list[np.ndarray]]:
    (source, piece), config = item, split.config
    censuses = {side: Census(config, side, names) for side, names in logged.items()}

    def count(rows: pa.Table, numbers: np.ndarray) -> np.ndarray:
        met = _Meetings.of(split, source, rows, numbers)
        learnt = met.parts == 0
        if config.task == "ranking":
            whole = [id_keys(name, rows[name]) != MISSING for name in id_columns(config)]
            learnt &= (met.weights > 0) & whole[0] & whole[1]
        first = Origin.CUT_VALID_ROW if source == "train" else Origin.VALID_FILE
        origins = np.select(
            [learnt, met.parts == 0], [Origin.LEARNT_ROW, Origin.IDLE_ROW], first + met.parts - 1
        )
        for census in censuses.values():
            census.add(side_tables, rows, origins, met.times, numbers)
        return met.times[learnt & (random_shares(numbers, "choice") < share)]

    columns = _Meetings.columns(split, source) + logged["user"] + logged["item"]
    return censuses, list(map_piece(count, piece, columns, config))


def _pair_piece(
    split: Split, indexes: dict[str, KeyIndex], edges: np.ndarray, folder: str, item: PartPiece
) -> list[Spill]:
    source, piece = item

    def pair(rows: pa.Table, numbers: np.ndarray) -> np.ndarray:
        met, pairs = _Meetings.of(split, source, rows, numbers), np.empty(len(numbers), SPILLED)
        for side, entity in split.config.entities.items():
            pairs[side] = indexes[side].find(id_keys(entity.id, rows[entity.id]))
        pairs["weight"], pairs["part"], pairs["time"] = met.weights, met.parts, met.times
        whole = (pairs["user"] >= 0) & (pairs["item"] >= 0)
        return pairs if whole.all() else pairs[whole]

    batches = map_piece(pair, piece, _Meetings.columns(split, source), split.config)
    return _spilled(f"{folder}/pairs-{source}-{piece.first_row}", batches, edges)


def _spill_inherited(
    inherited: Inheritance, indexes: dict[str, KeyIndex], edges: np.ndarray, path: str
) -> list[Spill]:
    return _spilled(path, inherited.pairs(indexes), edges)


def _spilled(path: str, batches: Iterable[np.ndarray], edges: np.ndarray) -> list[Spill]:
    spills: list[Spill] = []
    waiting: list[np.ndarray] = []
    for pairs in batches:
        if sum(it.nbytes for it in waiting) > SPILL_BYTES:
            spills.append(spill_pairs(f"{path}-{len(spills)}", waiting, edges))
            waiting = []
        waiting.append(pairs)
    return [*spills, spill_pairs(path, waiting, edges)] if waiting else spills
