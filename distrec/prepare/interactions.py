"""The passes that list the users and items, and then sort their pairs into shards."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from distrec.artifacts.paths import Folder
from distrec.config.schema import id_columns, target_columns
from distrec.errors import InputError
from distrec.features.catalogue import Catalogue
from distrec.features.keys import MISSING, KeyIndex
from distrec.features.values import id_keys
from distrec.hashing import random_shares
from distrec.prepare.entities import EntityCollector, Origin, ParentInteractions
from distrec.prepare.scan import SAMPLE_ROWS, InputScan, PartChunk
from distrec.prepare.sources import SideIds, SideTables
from distrec.prepare.split import Split
from distrec.readers.chunks import map_chunk
from distrec.readers.targets import read_labels, read_times, read_weights
from distrec.shards.interactions import (
    PARTS,
    SPILLED,
    InteractionData,
    spill_pairs,
    user_edges,
    write_pair_shard,
)
from distrec.shards.spills import SPILL_BYTES, Spill


def build_interactions(
    scan: InputScan,
    side_tables: SideTables,
    side_ids: SideIds,
    inherited: ParentInteractions | None = None,
    weighted: bool = False,
) -> InteractionData:
    """`weighted` pairs are to be learnt from, and get weights and ages. Others are only listed as seen."""
    catalogues, times = _collect_entities(scan, side_tables, side_ids, inherited, weighted)

    rows = sum(scan.rows.values()) + (inherited.pair_count if inherited else 0)
    edges = user_edges(catalogues["user"], rows)
    indexes = {side: catalogue.index for side, catalogue in catalogues.items()}
    pairing = partial(_pair_chunk, scan.split, weighted, indexes, edges, scan.scratch)
    paired = scan.chunks if len(id_columns(scan.config)) == 2 else []
    spills = [spill for batch in scan.run("Pairing", pairing, paired) for spill in batch]
    if inherited:  # As a task, so that the pairs of the parent run do not pass through the driver.
        inheriting = partial(_spill_inherited, inherited, indexes, edges)
        (earlier,) = scan.run("Pairing", inheriting, [scan.scratch.entry("pairs-earlier")])
        spills += earlier

    folder, item_pairs = scan.folder.interactions, np.zeros(catalogues["item"].trained)
    counts, weight, user_squares = np.zeros(len(PARTS), np.int64), 0.0, 0.0
    sorting = partial(write_pair_shard, folder, spills, times if weighted else times[:0])
    for shard in scan.run("Sorting pairs", sorting, range(len(edges))):
        counts, weight = counts + shard.counts, weight + shard.weight
        user_squares += shard.squared_user_pairs
        item_pairs[shard.items] += shard.item_pairs
    learnt = max(int(counts[0]), 1)
    cut_parts, pairs = list(scan.split.lowest_ranks), dict(zip(PARTS, counts.tolist(), strict=True))
    trained = {side: catalogue.trained for side, catalogue in catalogues.items()}
    crowding = {"user": user_squares / learnt, "item": float(item_pairs @ item_pairs) / learnt}
    interactions = InteractionData(folder, len(edges), cut_parts, pairs, trained, weight / learnt, crowding)
    interactions.save(catalogues)
    return interactions


def report_matches(scan: InputScan, interactions: InteractionData, side_tables: SideTables) -> None:
    for side, table in side_tables.items():
        matched = table.index.find(interactions.catalogue(side).keys[: interactions.trained[side]]) >= 0
        if len(matched) and not matched.any():
            name = scan.config.entities[side].id
            raise InputError(
                f"{side}.table has none of the training rows' {name} values. Are they written alike?"
            )
        if not matched.all():
            lacking = f"{(~matched).sum():,} of the {len(matched):,} IDs"
            scan.progress.note(f"{side}.table lacks {lacking} in the training rows.")


@dataclass(frozen=True)
class _RowRoles:
    """The part, the weight and the time of each row of a batch."""

    parts: np.ndarray
    weights: np.ndarray
    times: np.ndarray

    @classmethod
    def of(
        cls, split: Split, weighted: bool, source: str, rows: pa.Table, numbers: np.ndarray
    ) -> "_RowRoles":
        """`source` is the part whose files the rows are from."""
        config, zeros = split.config, np.zeros(len(numbers))
        parts = split.parts_from(source, rows, numbers)
        timed = config.data.time and source == "train"
        weights = read_weights(config, rows) * (read_labels(config, rows) > 0) if weighted else zeros
        places = np.sum([PARTS.index(part) * mask for part, mask in parts.items()], axis=0)
        return cls(places, weights.astype(np.float32), read_times(config, rows) if timed else zeros)

    @staticmethod
    def columns(split: Split, source: str) -> list[str]:
        return id_columns(split.config) + target_columns(split.config) + split.columns_from(source)


def _collect_entities(
    scan: InputScan,
    side_tables: SideTables,
    side_ids: SideIds,
    inherited: ParentInteractions | None,
    weighted: bool,
) -> tuple[dict[str, Catalogue], np.ndarray]:
    """The catalogues, and the sorted times of a sample of the training rows."""
    config, files = scan.config, scan.files.get("train") or scan.files["test"]
    logged = {
        side: [name for name in entity.features if entity.id and any(file.has(name) for file in files)]
        for side, entity in config.entities.items()
    }
    collectors, times = {side: EntityCollector(config, side, names) for side, names in logged.items()}, []
    share = SAMPLE_ROWS / scan.rows.get("train", 1) if config.data.time else 0.0
    task = partial(_count_chunk, scan.split, weighted, side_tables, logged, share)
    for chunk_collectors, chunk_times in scan.run("Listing users and items", task, scan.chunks):
        times += chunk_times
        for side, collector in collectors.items():
            collector.merge(chunk_collectors[side])
    for side, collector in collectors.items():
        if inherited and config.entities[side].id:
            inherited.add_entities(side, collector)
    for side, ids in side_ids.items():
        collectors[side].add_side_table(side_tables, ids)
    from_text = all(file.parquet != file.path for file in files)
    catalogues = {side: collector.catalogue(from_text) for side, collector in collectors.items()}
    return catalogues, np.sort(np.concatenate(times))


def _count_chunk(
    split: Split,
    weighted: bool,
    side_tables: SideTables,
    logged: dict[str, list[str]],
    share: float,
    item: PartChunk,
) -> tuple[dict[str, EntityCollector], list[np.ndarray]]:
    (source, chunk), config = item, split.config
    collectors = {side: EntityCollector(config, side, names) for side, names in logged.items()}

    def count(rows: pa.Table, numbers: np.ndarray) -> np.ndarray:
        roles = _RowRoles.of(split, weighted, source, rows, numbers)
        learnt = roles.parts == 0
        if weighted:
            whole = [id_keys(name, rows[name]) != MISSING for name in id_columns(config)]
            learnt &= (roles.weights > 0) & whole[0] & whole[1]
        first = Origin.CUT_VALID_ROW if source == "train" else Origin.VALID_FILE
        held_out = first + roles.parts - 1
        origins = np.select([learnt, roles.parts == 0], [Origin.LEARNT_ROW, Origin.IDLE_ROW], held_out)
        for collector in collectors.values():
            collector.add(side_tables, rows, origins, roles.times, numbers)
        return roles.times[learnt & (random_shares(numbers, "choice") < share)]

    columns = _RowRoles.columns(split, source) + logged["user"] + logged["item"]
    return collectors, list(map_chunk(count, chunk, columns, config))


def _pair_chunk(
    split: Split,
    weighted: bool,
    indexes: dict[str, KeyIndex],
    edges: np.ndarray,
    folder: Folder,
    item: PartChunk,
) -> list[Spill]:
    source, chunk = item

    def pair(rows: pa.Table, numbers: np.ndarray) -> np.ndarray:
        roles, pairs = _RowRoles.of(split, weighted, source, rows, numbers), np.empty(len(numbers), SPILLED)
        for side, entity in split.config.entities.items():
            pairs[side] = indexes[side].find(id_keys(entity.id, rows[entity.id]))
        pairs["weight"], pairs["part"], pairs["time"] = roles.weights, roles.parts, roles.times
        whole = (pairs["user"] >= 0) & (pairs["item"] >= 0)
        return pairs if whole.all() else pairs[whole]

    batches = map_chunk(pair, chunk, _RowRoles.columns(split, source), split.config)
    return _spilled(folder.entry(f"pairs-{source}-{chunk.first_row}"), batches, edges)


def _spill_inherited(
    inherited: ParentInteractions, indexes: dict[str, KeyIndex], edges: np.ndarray, path: str
) -> list[Spill]:
    return _spilled(path, inherited.pairs(indexes), edges)


def _spilled(path: str, batches: Iterable[np.ndarray], edges: np.ndarray) -> list[Spill]:
    spills: list[Spill] = []
    waiting: list[np.ndarray] = []
    for pairs in batches:
        if sum(batch.nbytes for batch in waiting) > SPILL_BYTES:
            spills.append(spill_pairs(f"{path}-{len(spills)}", waiting, edges))
            waiting = []
        waiting.append(pairs)
    return [*spills, spill_pairs(path, waiting, edges)] if waiting else spills
