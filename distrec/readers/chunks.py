"""Reading files as Arrow tables: from start to end, or as chunks that tasks share out."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from distrec import storage
from distrec.config import Config
from distrec.features.parsing.columns import naming
from distrec.parallel import Result, map_in_threads
from distrec.readers.files import File, reading_file
from distrec.readers.parquet import VirtualColumns, open_parquet, open_row_groups, row_groups_of
from distrec.readers.text import read_text
from distrec.readers.text_cells import with_plain_numbers

BATCH_ROWS, ROWS_BUFFERED = 1 << 15, 1 << 18


@dataclass(frozen=True)
class Chunk:
    """Consecutive row groups, of one file or several."""

    first_row: int
    """How many rows of the same part come before it. Row numbers decide the split and the shuffle."""
    row_groups: tuple[tuple[File, int], ...]


def batch_rows(config: Config) -> int:
    """How many rows to work on at once: fewer where one value can take kilobytes."""
    wide = any(feature.kind in ("text", "sequence", "vector") for feature in config.features.values())
    return BATCH_ROWS // 2 if wide else BATCH_ROWS


def read_file(
    file: File, columns: Iterable[str], config: Config, row_groups: list[int] | None = None
) -> Iterator[pa.Table]:
    """The file's rows, with those of the columns that it has. `row_groups` must be consecutive."""
    wanted = dict.fromkeys(columns)
    held = [name for name in wanted if file.holds(name)]
    given = {name: value for name, value in file.partitions.items() if name in wanted and name not in held}
    for batch in _confirmed(file, _batches(file, held, config, row_groups)):
        rows = pa.Table.from_batches([batch])
        for name, value in given.items():
            rows = rows.append_column(name, pa.repeat(pa.scalar(value, pa.string()), batch.num_rows))
        if batch.num_rows:
            yield rows


def read_files(config: Config, files: list[File], columns: list[str]) -> Iterator[pa.Table]:
    return (rows for file in files for rows in read_file(file, columns, config))


def stage_text(config: Config, columns: list[str], file_and_copy: tuple[File, str]) -> File:
    """Copy a text file to Parquet, so that it is parsed once and many tasks can share it."""
    file, copy = file_and_copy
    held = [name for name in dict.fromkeys(columns) if file.holds(name)]
    with storage.open_file(copy, "wb") as target:
        schema = pa.schema([(name, pa.string()) for name in held])
        with pq.ParquetWriter(target, schema, write_statistics=False) as writer:
            for rows in joined(read_file(file, held, config), BATCH_ROWS):
                writer.write_table(rows)
    file = replace(file, columns=tuple(dict.fromkeys([*file.columns, *held])), virtual=VirtualColumns())
    with open_parquet(copy) as parquet:
        return replace(file, parquet=copy, row_groups=row_groups_of(parquet))


def cut_into_chunks(files: list[File], rows_each: int) -> list[Chunk]:
    chunks: list[Chunk] = []
    row_groups, first_row, rows = [], 0, 0
    for file in files:
        for index, size in enumerate(file.row_groups):
            if size:
                row_groups.append((file, index))
                rows += size
            if rows >= rows_each:
                chunks.append(Chunk(first_row, tuple(row_groups)))
                row_groups, first_row, rows = [], first_row + rows, 0
    return [*chunks, Chunk(first_row, tuple(row_groups))] if rows else chunks


def map_chunk(
    work: Callable[[pa.Table, np.ndarray], Result], chunk: Chunk, columns: list[str], config: Config
) -> Iterator[Result]:
    """What `work` makes of each batch of rows and their row numbers. Its errors get the file's name."""
    row = chunk.first_row
    for file, entries in groupby(chunk.row_groups, key=lambda entry: entry[0]):
        for rows in read_file(file, columns, config, [index for _, index in entries]):
            with naming(f"{file.path}:"):
                result = work(rows, np.arange(row, row + rows.num_rows))
            yield result
            row += rows.num_rows


def joined(tables: Iterable[pa.Table], rows_each: int) -> Iterator[pa.Table]:
    """The same rows in tables of about `rows_each`."""
    waiting: list[pa.Table] = []
    for table in tables:
        waiting.append(table)
        if sum(part.num_rows for part in waiting) >= rows_each:
            yield pa.concat_tables(waiting)
            waiting = []
    if waiting:
        yield pa.concat_tables(waiting)


def _confirmed(file: File, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """No batch is passed on unless the file is still the one that was listed."""
    # S3 refuses to go on with another version of an open text file, and remote Parquet confirms each fetch.
    local, count = storage.is_local(file.path), 0
    confirms_itself = bool(file.parquet and not storage.is_local(file.parquet))
    with reading_file(file):
        for count, batch in enumerate(batches, 1):
            if not confirms_itself and (local or count == 1):
                file.confirm_unchanged()
            yield batch
        if local or not count:
            file.confirm_unchanged()


def _batches(file: File, columns: list[str], config: Config, row_groups: list[int] | None) -> Iterator[Any]:
    size, stored = batch_rows(config), file.virtual.sources(columns)
    if file.parquet is None:
        assert file.header
        # Where there is no label or time to give, a row of empty cells is one to score.
        skip_blank = any(name and file.holds(name) for name in (config.data.label, config.data.time))
        for batch in read_text(file.path, file.header, stored, skip_blank):
            with naming(f"{file.path}:"):
                batch = file.virtual.columns(batch, columns, 0)
                batch = with_plain_numbers(batch, config, file.header.dialect)
            yield from (batch[start:][:size] for start in range(0, batch.num_rows, size))
    else:
        row = sum(file.row_groups[: row_groups[0]]) if row_groups else 0
        for parquet, groups in _slices(file, row_groups or range(len(file.row_groups)), stored):
            for batch in parquet.iter_batches(size, groups, stored, use_threads=False):
                yield file.virtual.columns(batch, columns, row)
                row += batch.num_rows


def _slices(file: File, row_groups: Iterable[int], columns: list[str]) -> Iterator[tuple[Any, list[int]]]:
    """Arrow keeps the bytes of all the row groups that it was asked for, so it is asked for a few at once."""
    path, starts = file.parquet, np.cumsum((0, *file.row_groups))
    assert path
    slices = (list(run) for _, run in groupby(row_groups, key=lambda index: starts[index] // ROWS_BUFFERED))
    if storage.is_local(path):
        with open_parquet(path) as parquet:
            yield from ((parquet, groups) for groups in slices)
        return

    def fetch(groups: list[int]) -> tuple[Any, list[int]]:
        parquet = open_row_groups(path, groups, columns, file.size if path == file.path else 0, file.version)
        file.confirm_unchanged()
        return parquet, groups

    yield from map_in_threads(fetch, slices, threads=1)  # The next is fetched while this one is used.
