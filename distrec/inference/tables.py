"""What Python callers pass as rows, IDs or pairs, as Arrow tables."""

from collections.abc import Collection, Mapping
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa

from distrec.config import Config
from distrec.data.parquet_columns import Implied
from distrec.data.sources import entity_columns, id_columns, target_columns, time_columns
from distrec.errors import InputError, did_you_mean
from distrec.features.nesting import field_at


def as_table(rows: Any, wanted: Collection[str]) -> pa.Table:
    if isinstance(rows, pa.Table):
        return _with_fields(rows, wanted)
    try:
        if isinstance(rows, list):
            return pa.table(
                {name: [row.get(name) for row in rows] for name in wanted if any(name in row for row in rows)}
            )
        if hasattr(rows, "columns") and not isinstance(rows, pa.RecordBatch):
            index = getattr(getattr(rows, "index", None), "names", ())
            if levels := [name for name in index if name in wanted and name not in rows.columns]:
                rows = rows.reset_index(levels)
            # A data frame's other columns may hold anything, so they are left unconverted.
            structs = {name.partition(".")[0] for name in wanted}
            needed = structs.union(wanted)
            rows = (
                _from_pandas(rows, needed)
                if index
                else rows[[name for name in rows.columns if name in needed]]
            )
        return _with_fields(pa.table(rows), wanted)
    except (TypeError, ValueError, OverflowError, AttributeError) as error:
        raise InputError(f"Cannot read the rows as an Arrow table or a data frame: {error}") from None


def entity_rows(config: Config, side: str, given: Any) -> list[pa.Table]:
    """From one ID, a collection of IDs, or rows that have the ID."""
    columns = entity_columns(config, side)
    dicts = isinstance(given, list) and given and isinstance(given[0], Mapping)
    if not (dicts or hasattr(given, "columns") or isinstance(given, Mapping)):
        one = isinstance(given, str | bytes) or not hasattr(given, "__iter__")
        ids = [given] if one else given if hasattr(given, "dtype") or hasattr(given, "type") else list(given)
        huge = isinstance(ids, list) and any(isinstance(it, int) and it >= 1 << 63 for it in ids)
        given = {
            columns[0]: np.array(ids, np.uint64) if huge and all(0 <= it < 1 << 64 for it in ids) else ids
        }
    rows = _with_columns(as_table(given, columns), columns[:1], f"{side}s")
    if not dicts:
        return [rows]
    # A dict that lacks a feature takes the stored one, whatever the other dicts have.
    runs = groupby(enumerate(given), key=lambda it: [name for name in columns[1:] if name in it[1]])
    return [rows.select([columns[0], *names]).take([place for place, _ in run]) for names, run in runs]


def pair_rows(config: Config, given: Any, name: str) -> pa.Table:
    if isinstance(given, list) and not given:
        given = {column: [] for column in id_columns(config)}
    wanted = id_columns(config) + target_columns(config) + time_columns(config)
    return _with_columns(as_table(given, wanted), id_columns(config), name)


def _from_pandas(frame: Any, needed: Collection[str]) -> pa.Table:
    """Converting the frame as a whole takes longer than scoring a hundred rows."""
    columns = [(name, column.values) for name, column in frame.items() if name in needed]
    return pa.table(
        [pa.array(values, from_pandas=True) for _, values in columns], [name for name, _ in columns]
    )


def _with_fields(rows: pa.Table, wanted: Collection[str]) -> pa.Table:
    """With a column for each wanted field of a struct, such as `user.age`."""
    if any("." in name for name in wanted):
        for name, (column, *path) in Implied.by(rows.schema, rows.num_rows).paths.items():
            if name in wanted:
                rows = rows.append_column(name, field_at(rows[column].combine_chunks(), tuple(path)))
    return rows


def _with_columns(rows: pa.Table, needed: list[str], name: str) -> pa.Table:
    for column in needed:
        if column not in rows.column_names:
            raise InputError(f"`{name}` has no column {column!r}.{did_you_mean(column, rows.column_names)}")
    return rows
