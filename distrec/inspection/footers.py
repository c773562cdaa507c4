"""What Parquet footers say about all the rows, without reading any."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

from distrec.data.files import File, reading_file
from distrec.data.parquet import open_parquet
from distrec.threads import MOST_THREADS, map_in_threads


@dataclass(frozen=True)
class Footer:
    types: dict[str, str]
    extremes: list[dict[str, pa.Array]]
    """For each row group, by column: its lowest and highest values, and a null if it has any."""


def read_footers(files: list[File], columns: list[str], watched: list[str]) -> dict[str, Footer]:
    """By path, the types of `columns` and the extremes of the `watched` ones."""
    footers = map_in_threads(partial(_footer, columns, watched), files, MOST_THREADS)
    return {file.path: footer for file, footer in zip(files, footers, strict=True)}


def drift(footers: dict[str, Footer], columns: list[str]) -> list[str]:
    """A sentence for each column that the files do not all have in one type."""
    sentences = []
    for name in columns:
        types = {path: footer.types.get(name, "absent") for path, footer in footers.items()}
        if len(counts := Counter(types.values()).most_common()) > 1:
            example = next(path for path, kind in types.items() if kind == counts[-1][0])
            ways = ", ".join(f"{kind} in {count:,}" for kind, count in counts)
            sentences.append(f"{name!r} differs between files: {ways}, such as {example}.")
    return sentences


def _footer(columns: list[str], watched: list[str], file: File) -> Footer:
    types = {name: "text" for name in columns if file.has(name)}
    if file.parquet is None:
        return Footer(types, [])
    with reading_file(file), open_parquet(file.parquet) as parquet:
        schema = parquet.schema_arrow
        empty = pa.record_batch([pa.nulls(0, it.type) for it in schema], schema=schema)
        read = file.implied.columns(empty, list(filter(file.holds, types)), 0)
        types |= {it.name: str(it.type) for it in read.schema if it.name in types}
        leaves = {parquet.schema.column(at).path: at for at in range(parquet.metadata.num_columns)}
        groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
        places = {name: leaves[name] for name in watched if name in leaves}
        return Footer(types, [_extremes(group, places) for group in groups])


def _extremes(group: pq.RowGroupMetaData, places: dict[str, int]) -> dict[str, pa.Array]:
    found = {}
    for name, place in places.items():
        with suppress(ValueError, OverflowError):  # Not every time fits Python's datetime.
            statistics = group.column(place).statistics
            if statistics is not None and statistics.has_null_count:
                ends = [statistics.min, statistics.max] if statistics.has_min_max else []
                if ends := ends + [None] * bool(statistics.null_count):
                    found[name] = pa.array(ends)
    return found
