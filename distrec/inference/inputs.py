"""What Python callers pass as rows, IDs or pairs, as Arrow tables."""

import datetime
import decimal
import numbers
import uuid
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa

from distrec.config import Config
from distrec.config.schema import id_columns, input_columns, target_columns, time_columns
from distrec.errors import InputError, did_you_mean
from distrec.features.parsing.lists import field_at
from distrec.readers.parquet import VirtualColumns

_CONVERSION_ERRORS = (TypeError, ValueError, OverflowError, pa.ArrowException)
_LISTS = (list, tuple, set, frozenset, np.ndarray)
_SPELT = (str, numbers.Real, np.bool_, decimal.Decimal, datetime.date, uuid.UUID)


def as_table(rows: Any, wanted: Collection[str]) -> pa.Table:
    """With the wanted columns that the rows have. Others may hold anything, so they are not converted."""
    table, faults = _converted(rows, _with_structs(wanted))
    for name, fault in faults.items():
        raise InputError(f"Cannot read the rows' column {name!r}: {fault}")
    return _with_fields(table, wanted)


def whole_table(rows: Any) -> tuple[pa.Table, dict[str, str]]:
    """Every column that Arrow can hold; and by name, why it cannot hold the others."""
    return _converted(rows, None)


def by_keys(rows: list[Mapping], wanted: Collection[str]) -> Iterable[list[int]]:
    """The places of the dicts that have the same of the wanted columns."""
    needed, places = _with_structs(wanted), defaultdict(list)
    for place, row in enumerate(_dicts(rows)):
        places[frozenset(needed.intersection(row))].append(place)
    return places.values()


def hiding(rows: pa.Table, names: Collection[str]) -> pa.Table:
    """With nulls for these columns, which win over stored values as any column does."""
    if names:
        rows = rows.select([place for place, name in enumerate(rows.column_names) if name not in names])
    for name in dict.fromkeys(names):
        rows = rows.append_column(name, pa.nulls(rows.num_rows))
    return rows


def described_by(config: Config, side: str) -> list[str]:
    """What a user or a candidate can bring to `recommend`: its ID first, its features, and the context."""
    entity, times = (
        config.entities[side],
        time_columns(config) if side == "user" and config.counters.keys else [],
    )
    return [entity.id, *entity.features, *config.context.features, *times]


def entity_rows(config: Config, side: str, given: Any) -> list[pa.Table]:
    """From one ID, a collection of IDs, or rows that have the ID."""
    columns = described_by(config, side)
    dicts = isinstance(given, list) and given and isinstance(given[0], Mapping)
    if not (dicts or hasattr(given, "columns") or isinstance(given, Mapping)):
        one = isinstance(given, str | bytes) or not hasattr(given, "__iter__")
        ids = [given] if one else given if hasattr(given, "dtype") or hasattr(given, "type") else list(given)
        given = {columns[0]: ids}
    rows = _with_columns(as_table(given, columns), columns[:1], f"{side}s")
    if not dicts:
        return [rows]

    def features_of(row: Mapping) -> list[str]:
        brought = (name for name in columns[1:] if name in row or name.partition(".")[0] in row)
        return [name for name in brought if name in rows.column_names]

    # A dict that lacks a feature takes the stored one, whatever the other dicts have.
    runs = groupby(range(len(given)), key=lambda place: features_of(given[place]))
    return [rows.select([columns[0], *names]).take(list(run)) for names, run in runs]


def pair_rows(config: Config, given: Any, name: str) -> pa.Table:
    if isinstance(given, list) and not given:
        given = {column: [] for column in id_columns(config)}
    wanted = input_columns(config) + target_columns(config) + time_columns(config)
    return _with_columns(as_table(given, wanted), id_columns(config), name)


def _converted(rows: Any, needed: set[str] | None) -> tuple[pa.Table, dict[str, str]]:
    if isinstance(rows, pa.Table):
        return rows, {}
    try:
        columns, count = _columns_of(rows, needed)
        names, arrays, faults = [], [], {}
        for name, values in columns:
            try:
                arrays.append(_as_array(values))
                names.append(str(name))
            except _CONVERSION_ERRORS as error:
                faults[str(name)] = str(error)
        # A model with no IDs can score rows that bring no column, so their count must not be lost.
        return pa.table(arrays, names) if arrays else pa.table({"": pa.nulls(count)}).select([]), faults
    except (*_CONVERSION_ERRORS, AttributeError) as error:
        raise InputError(f"Cannot read the rows as an Arrow table or a data frame: {error}") from None


def _columns_of(rows: Any, needed: set[str] | None) -> tuple[list[tuple[Any, Any]], int]:
    """The needed columns, or all, each with its name; and how many rows there are."""

    def is_needed(name: Any) -> bool:
        return needed is None or str(name) in needed

    if isinstance(rows, list):
        names = filter(is_needed, dict.fromkeys(name for row in _dicts(rows) for name in row))
        return [(name, [row.get(name) for row in rows]) for name in names], len(rows)
    if isinstance(rows, Mapping):
        columns = [(name, values) for name, values in rows.items() if is_needed(name)]
        return columns, 0 if columns else max(map(len, rows.values()), default=0)
    if levels := getattr(getattr(rows, "index", None), "names", None):  # pandas
        wanted = [name for name in levels if name is not None and is_needed(name)]
        if lifted := [name for name in wanted if name not in rows.columns]:
            rows = rows.reset_index(lifted)
        # Converting the frame as a whole takes longer than scoring a hundred rows.
        return [(name, column.values) for name, column in rows.items() if is_needed(name)], len(rows)
    if hasattr(rows, "columns") and not isinstance(rows, pa.RecordBatch):
        rows = rows[list(filter(is_needed, rows.columns)) or rows.columns[:1]]
    table = pa.table(rows)
    return list(zip(table.column_names, table.columns, strict=True)), table.num_rows


def _dicts(rows: list) -> list[Mapping]:
    for row in rows:
        if not isinstance(row, dict | Mapping):
            raise InputError(f"A list of rows must hold dicts, not {type(row).__name__}.")
    return rows


def _with_structs(wanted: Collection[str]) -> set[str]:
    return {name.partition(".")[0] for name in wanted}.union(wanted)


def _with_fields(rows: pa.Table, wanted: Collection[str]) -> pa.Table:
    """With a column for each wanted field of a struct, such as `user.age`."""
    if any("." in name for name in wanted):
        for name, (column, *path) in VirtualColumns.by(rows.schema, rows.num_rows).paths.items():
            if name in wanted:
                rows = rows.append_column(name, field_at(rows[column].combine_chunks(), tuple(path)))
    return rows


def _with_columns(rows: pa.Table, needed: list[str], name: str) -> pa.Table:
    for column in needed:
        if column not in rows.column_names:
            raise InputError(f"`{name}` has no column {column!r}.{did_you_mean(column, rows.column_names)}")
    return rows


def _as_array(values: Any) -> pa.Array | pa.ChunkedArray:
    """NaN is a null. Values that share no Arrow type become text, as they would be in a text file."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if isinstance(values, str | bytes):
        raise TypeError("it holds one value, where a list of them was expected.")
    with suppress(*_CONVERSION_ERRORS):
        return pa.array(values, from_pandas=True)
    cells = [None if _is_null(value) else value for value in values]
    given = [cell for cell in cells if cell is not None]
    if any(isinstance(cell, _LISTS) for cell in given):
        return _lists(cells)
    if all(isinstance(cell, numbers.Integral) for cell in given):
        whole = [None if cell is None else int(cell) for cell in cells]
        for kind in (pa.int64(), pa.uint64()):
            with suppress(*_CONVERSION_ERRORS):
                return pa.array(whole, kind)
    return pa.array([None if cell is None else _text(cell) for cell in cells], pa.large_string())


def _lists(cells: list) -> pa.Array:
    if not all(cell is None or isinstance(cell, _LISTS) for cell in cells):
        raise TypeError("it holds both lists and single values. Make each a list.")
    offsets = np.cumsum([0, *(0 if cell is None else len(cell) for cell in cells)])
    members = _as_array([member for cell in cells if cell is not None for member in cell])
    return pa.LargeListArray.from_arrays(offsets, members, mask=pa.array([cell is None for cell in cells]))


def _is_null(value: Any) -> bool:
    if isinstance(value, float | np.floating):
        return bool(np.isnan(value))
    return value is None or type(value).__name__ in ("NAType", "NaTType")  # pandas need not be installed.


def _text(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode()
    if not isinstance(value, _SPELT):
        raise TypeError(f"it holds a {type(value).__name__}, which is neither text nor a number.")
    return str(value)
