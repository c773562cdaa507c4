"""Finding every user or item, in the files or the parent run, and the row that describes each best."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distrec import storage
from distrec.artifacts.encoder import load_catalogue
from distrec.artifacts.paths import BundlePaths
from distrec.config import Config
from distrec.features.catalogue import Catalogue
from distrec.features.encoder import Encoder
from distrec.features.keys import MISSING, KeyIndex
from distrec.features.layout import UNKNOWN
from distrec.features.parsing.columns import Column, as_ids, picked, plain_values
from distrec.features.values import SideTable, id_keys, read_values
from distrec.hashing import random_bits
from distrec.shards.interactions import SPILLED

# For each origin, its slice of the catalogue: trained, foreseen, listed, or none of those.
_GROUPS_BY_ORIGIN = np.array([0, 0, 1, 2, 2, 1, 3, 3], np.int8)
_BYTES_PER_PAIR = 8


class Origin(IntEnum):
    """Where an entity was seen. The first of these that it has decides its features."""

    LEARNT_ROW = 0
    PARENT_RUN = 1
    IDLE_ROW = 2
    """A training row that is no interaction, such as an unclicked one in a ranking task."""
    CUT_VALID_ROW = 3
    CUT_TEST_ROW = 4
    SIDE_TABLE = 5
    VALID_FILE = 6
    TEST_FILE = 7


@dataclass(frozen=True)
class _Entities:
    keys: np.ndarray
    order: list[np.ndarray]
    """The origin, then the time if there is one, and the row number. An entity's lowest row is kept."""
    rows: pa.Table
    """The raw IDs, then the features."""


class EntityCollector:
    """An entity's features come from its latest training row or, without one, its first held-out row."""

    def __init__(self, config: Config, side: str, features: list[str]) -> None:
        """`features` are the side's features that the log has."""
        self._config, self._side, self._features = config, side, features
        self._id = config.id_fields[side]
        self._parts: list[_Entities] = []
        self._log_types: set[pa.DataType] = set()

    def add(
        self,
        side_tables: dict[str, SideTable],
        rows: pa.Table,
        origins: np.ndarray,
        times: np.ndarray,
        numbers: np.ndarray,
    ) -> None:
        if not self._config.entities[self._side].id:
            rows = rows.append_column(self._id, pa.nulls(rows.num_rows, pa.int64()))
        keys = id_keys(self._id, rows[self._id])
        backwards = np.where(origins <= Origin.IDLE_ROW, -1, 1)
        tie_breakers = (times, numbers) if self._config.data.time else (numbers,)
        order = [origins.astype(np.int8), *(column * backwards for column in tie_breakers)]
        chosen = _best_of_each(keys, order)
        rows = picked(rows, [self._id, *self._features], chosen)
        values = read_values(self._config, side_tables, rows, self._features)
        columns = {self._id: rows[self._id]} | {name: values[name] for name in self._features}
        if len(chosen) and origins[0] != Origin.SIDE_TABLE:
            self._log_types.add(rows[self._id].type)
        self._append([_Entities(keys[chosen], [column[chosen] for column in order], pa.table(columns))])

    def add_side_table(self, side_tables: dict[str, SideTable], ids: list[Column]) -> None:
        entities = self._compact()
        origins = entities.order[0]
        logged = KeyIndex(entities.keys[origins < Origin.SIDE_TABLE])
        cut = np.flatnonzero(_GROUPS_BY_ORIGIN[origins] == 2)
        origins[cut[side_tables[self._side].index.find(entities.keys[cut]) >= 0]] = Origin.SIDE_TABLE
        for all_ids in ids:
            unlogged = plain_values(all_ids).filter(logged.find(id_keys(self._id, all_ids)) < 0)
            self.add_listed(side_tables, pa.table({self._id: unlogged}), Origin.SIDE_TABLE)

    def add_listed(self, side_tables: dict[str, SideTable], rows: pa.Table, origin: Origin) -> None:
        """Entities that come from no row of the log."""
        zeros = np.zeros(rows.num_rows, np.int64)
        self.add(side_tables, rows, zeros + origin, zeros, zeros)

    def merge(self, other: Self) -> None:
        self._log_types |= other._log_types
        self._append(other._parts)

    def catalogue(self, from_text: bool = False) -> Catalogue:
        """With `from_text`, the log's IDs have no type of their own, and are integers if they can be."""
        entities = self._compact()
        groups = _GROUPS_BY_ORIGIN[entities.order[0]]
        # Workers take ranges of entities, so the busy ones are spread at random.
        random_keys = random_bits(entities.keys, "catalogue") >> np.uint64(2)
        order = np.argsort(groups.astype(np.uint64) << np.uint64(62) | random_keys)
        rows, keys = entities.rows.take(order), entities.keys[order]
        rows = rows.set_column(0, self._id, self._in_logs_type(rows[0], keys, from_text))
        table = rows.add_column(0, f"key of {self._id}", pa.array(keys)).combine_chunks()
        return Catalogue(table, *(int((groups <= group).sum()) for group in range(3)))

    def _append(self, parts: list[_Entities]) -> None:
        self._parts += parts
        # Waiting until the new parts outweigh the old keeps the total work near linear.
        if sum(len(part.keys) for part in self._parts[1:]) > 2 * len(self._parts[0].keys):
            self._compact()

    def _compact(self) -> _Entities:
        if sum(len(part.keys) for part in self._parts[1:]) == 0:
            return self._parts[0]
        tables = [part.rows for part in self._parts if len(part.keys)]
        ids = _alike([table[0] for table in tables])
        pairs = zip(tables, ids, strict=True)
        rows = pa.concat_tables(table.set_column(0, self._id, column) for table, column in pairs)
        keys = np.concatenate([part.keys for part in self._parts])
        order = list(map(np.concatenate, zip(*(part.order for part in self._parts), strict=True)))
        self._parts.clear()
        chosen = _best_of_each(keys, order)
        self._parts = [_Entities(keys[chosen], [column[chosen] for column in order], rows.take(chosen))]
        return self._parts[0]

    def _in_logs_type(self, ids: pa.ChunkedArray, keys: np.ndarray, from_text: bool) -> pa.ChunkedArray:
        """Files can differ in how they store IDs. The log's type is used if it holds them all."""
        whole = from_text or any(map(pa.types.is_integer, self._log_types))
        kinds = [*self._log_types] if len(self._log_types) == 1 and not from_text else []
        for kind in [*kinds, pa.int64(), pa.uint64()] if whole else kinds:
            with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
                spelt = pa.types.is_integer(kind) and ids.type in (pa.string(), pa.large_string())
                cast = (pc.replace_substring_regex(ids, r"\.0+$", "") if spelt else ids).cast(kind)
                if kind == ids.type or np.array_equal(as_ids(cast), keys):
                    return cast
        return ids


@dataclass(frozen=True)
class ParentInteractions:
    """The users, items and pairs that a warm start takes over from the parent run."""

    model: BundlePaths
    encoder: Encoder
    """The grown one. An entity that it has forgotten is left behind, with its pairs."""
    learns: bool
    """If not, the entities of the held-out rows have yet to be learnt, and stay too."""

    @property
    def pair_count(self) -> int:
        return storage.filesystem(self.model).size(self.model.seen) // _BYTES_PER_PAIR

    def add_entities(self, side: str, collector: EntityCollector) -> None:
        catalogue, tables = self._catalogue(side), self.encoder.side_tables
        known = self.encoder.transforms[self.encoder.config.id_fields[side]].codes(catalogue.keys) != UNKNOWN
        collector.add_listed(tables, catalogue.rows.filter(known), Origin.PARENT_RUN)
        if not self.learns:
            collector.add_listed(tables, catalogue.rows.filter(~known), Origin.CUT_TEST_ROW)

    def pairs(self, indexes: dict[str, KeyIndex]) -> Iterator[np.ndarray]:
        """A batch at a time, by the entities' places in the new catalogues."""
        places = {side: index.find(self._catalogue(side).keys) for side, index in indexes.items()}
        with storage.open_file(self.model.seen) as file:
            reader = pa.ipc.open_file(file)
            for batch in map(reader.get_batch, range(reader.num_record_batches)):
                pairs = np.zeros(batch.num_rows, SPILLED)
                for side, new_places in places.items():
                    pairs[side] = new_places[batch[side].to_numpy()]
                yield pairs[(pairs["user"] >= 0) & (pairs["item"] >= 0)]

    def _catalogue(self, side: str) -> Catalogue:
        return load_catalogue(self.model.catalogue(side))


def _alike(columns: list[pa.ChunkedArray]) -> list[pa.ChunkedArray]:
    """IDs in one type: their own, or else integers, or else text."""
    if (kinds := {column.type for column in columns}) != {pa.string()} and len(kinds) == 1:
        return columns
    if any("binary" in str(kind) for kind in kinds):
        texts = (ids if "binary" in str(ids.type) else ids.cast(pa.large_string()) for ids in columns)
        return [ids.cast(pa.large_binary()) for ids in texts]
    columns = list(map(_as_integers_if_whole, columns))
    whole = all(column.type == pa.int64() for column in columns)
    return columns if whole else [column.cast(pa.large_string()) for column in columns]


def _as_integers_if_whole(column: pa.ChunkedArray) -> pa.ChunkedArray:
    with suppress(pa.ArrowInvalid):
        if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
            return column.cast(pa.int64())
    return column


def _best_of_each(keys: np.ndarray, order: list[np.ndarray]) -> np.ndarray:
    """For each key but the missing one, the place of its lowest row."""
    firsts = KeyIndex(keys).find(keys)
    chosen = (firsts == np.arange(len(keys), dtype=np.int32)) & (keys != MISSING)
    repeated = np.zeros(len(keys), bool)
    repeated[firsts[~chosen]] = True
    places = np.flatnonzero(repeated[firsts] & (keys != MISSING))
    chosen[places] = False
    for values in (*order, None):
        groups, ranks = firsts[places], places if values is None else values[places]
        lowest = np.empty(len(keys), ranks.dtype)
        lowest[groups] = ranks
        np.minimum.at(lowest, groups, ranks)
        places = places[ranks == lowest[groups]]
    chosen[places] = True
    return np.flatnonzero(chosen)
