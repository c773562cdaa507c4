"""The values of a batch of rows, taken from its columns or else from the side tables."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from distrec.config import Config, Entity, Feature
from distrec.errors import InputError
from distrec.features.keys import MISSING, KeyIndex, text_keys
from distrec.features.parsing.columns import (
    Column,
    as_categories,
    as_ids,
    as_lists,
    as_numbers,
    as_vectors,
    as_words,
    naming,
    plain_values,
)

Values: TypeAlias = np.ndarray | pa.LargeListArray
"""Keys for an ID or a category, floats for a number, and lists of either for the other kinds."""

# In a request of this size, calls cost more than values do, so columns are read together.
FEW_ROWS = 2048
_NUMBERS = (pa.bool_(), pa.int8(), pa.int16(), pa.int32(), pa.int64(), pa.float32(), pa.float64())
_ALWAYS_RIGHT = {(kind, dtype.id) for kind in ("category", "number") for dtype in _NUMBERS}
_ALWAYS_RIGHT |= {("category", dtype.id) for dtype in (pa.string(), pa.large_string())}


def feature_values(name: str, feature: Feature, column: Column) -> Values:
    """Reading values that were read before leaves them as they are, so side tables store them read."""
    with naming(f"column {name!r}"):
        match feature.kind:
            case "category":
                keys = as_categories(column, feature.normalize)
                typed = not pa.types.is_primitive(column.type)
                return _unpadded(keys) if typed and _is_calendar_part(name) else keys
            case "number":
                return as_numbers(column)
            case "set" | "sequence":
                return as_lists(column, feature.separator, feature.normalize)
            case "text":
                return as_words(column, feature.normalize)
            case "vector":
                return as_vectors(column, feature.separator)


def id_keys(name: str, column: Column) -> np.ndarray:
    with naming(f"column {name!r}"):
        if pa.types.is_floating(column.type):
            exact_below = 2.0 ** (np.finfo(f"f{column.type.byte_width}").nmant + 1)
            if (np.abs(as_numbers(column)) >= exact_below).any():
                raise InputError(
                    "holds IDs as floats too large to be exact, so they may have been rounded. Write them as "
                    "integers (Int64 in pandas, which allows nulls) or as strings."
                )
        return as_ids(column, "An ID is one value, so give each member of a list a row of its own.")


@dataclass(frozen=True)
class SideTable:
    """One side's features by ID. The first column holds the IDs' keys."""

    table: pa.Table

    @cached_property
    def index(self) -> KeyIndex:
        return KeyIndex(self.table.column(0).to_numpy())

    def rows_of(self, keys: np.ndarray) -> pa.Table:
        """A row for each key, all null where the table lacks it."""
        positions = self.index.find(keys)
        return self.table.take(pa.array(positions, mask=positions < 0))


def build_side_table(
    entity: Entity, names: list[str], batches: Iterable[tuple[str, pa.Table]]
) -> tuple[SideTable, list[Column]]:
    """A side table with the named features, from batches and their files; and its IDs as they came."""
    features, parts, raw_ids = entity.features, [], []
    for path, rows in batches:
        with naming(f"{path}:"):
            keys = id_keys(entity.id, rows[entity.id])
            columns, absent = _columns(rows, names), pa.nulls(rows.num_rows)
            part = {name: feature_values(name, features[name], columns.get(name, absent)) for name in names}
        parts.append(pa.table({entity.id: keys, **part}).filter(keys != MISSING))
        raw_ids.append((path, plain_values(rows[entity.id]).filter(keys != MISSING)))
    side = SideTable(pa.concat_tables(parts).combine_chunks())
    if (conflict := _first_conflict(side)) is not None:
        for path, ids in raw_ids:
            if conflict < len(ids):
                raise InputError(
                    f"{path}: {entity.id} {ids[conflict]} has two rows that differ. Keep one row for each ID."
                )
            conflict -= len(ids)
    return side, [ids for _, ids in raw_ids]


def read_values(
    config: Config, side_tables: Mapping[str, SideTable], rows: pa.Table, only: Iterable[str] | None = None
) -> dict[str, Values]:
    """The IDs and features of the rows. A column of the rows wins over the side table's."""
    wanted = config.features if only is None else set(only)
    features = {name: feature for name, feature in config.features.items() if name in wanted}
    ids = config.id_fields
    columns, values = _columns(rows, [*ids.values(), *features]), {}
    for side, entity in config.entities.items():
        keys = values[ids[side]] = id_keys(ids[side], columns.get(ids[side], pa.nulls(rows.num_rows)))
        if side in side_tables and any(name in features and name not in columns for name in entity.features):
            joined = side_tables[side].rows_of(keys)
            columns = dict(zip(joined.column_names, joined.columns, strict=True)) | columns
    absent = pa.nulls(rows.num_rows)
    for names in _alike(features, columns) if rows.num_rows <= FEW_ROWS else ():
        first, chunks = names[0], [chunk for name in names for chunk in columns[name].chunks]
        together = feature_values(first, features[first], pa.chunked_array(chunks, columns[first].type))
        values.update(zip(names, together.reshape(len(names), -1), strict=True))
    for name, feature in features.items():
        if name not in values:
            values[name] = feature_values(name, feature, columns.get(name, absent))
    return {name: values[name] for name in (*ids.values(), *features)}


def _unpadded(keys: np.ndarray) -> np.ndarray:
    """The folder hour=07 and a stored 7 are one hour."""
    digits = _padded_digits().find(keys)
    return np.where(digits < 0, keys, digits)


@cache
def _padded_digits() -> KeyIndex:
    return KeyIndex(text_keys(pa.array([f"0{digit}" for digit in range(10)])))


def _first_conflict(side: SideTable) -> int | None:
    """The first row that repeats an earlier row's ID with other values."""
    firsts = side.index.find(side.index.keys)
    repeats = np.flatnonzero(firsts != np.arange(len(firsts)))
    for chunk in np.array_split(repeats, 1 + len(repeats) // 10_000):
        later, earlier = side.table.take(chunk).to_pylist(), side.table.take(firsts[chunk]).to_pylist()
        for row, one, other in zip(chunk, later, earlier, strict=True):
            if repr(one) != repr(other):  # Compared as text, where NaN equals NaN.
                return int(row)
    return None


def _alike(features: dict[str, Feature], columns: dict[str, Column]) -> Iterable[list[str]]:
    """Columns that can be read as one. Each is of a kind and type in which no value is wrong."""
    groups = defaultdict(list)
    for name, feature in features.items():
        if name in columns and (feature.kind, stored := columns[name].type.id) in _ALWAYS_RIGHT:
            groups[feature.kind, feature.normalize, stored, _is_calendar_part(name)].append(name)
    return groups.values()


def _columns(rows: pa.Table, names: Iterable[str]) -> dict[str, Column]:
    """The rows' columns by name. Each of `names` must be there once at most."""
    header = rows.schema.names
    columns = dict(zip(header, rows.columns, strict=True))
    for name in names if len(columns) < len(header) else ():
        if header.count(name) > 1:
            raise InputError(f"Two columns are named {name!r}. Rename or drop one.")
    return columns


@cache
def _is_calendar_part(name: str) -> bool:
    return bool(re.fullmatch(r"(.*[_.])?(month|week|day|hour|minute|mm|dd|hh|hr)", name, re.IGNORECASE))
