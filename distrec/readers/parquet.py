"""Parquet files and their virtual columns. Of a remote file, only the footer and wanted bytes are read."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from xxhash import xxh3_64_hexdigest

from distrec import storage
from distrec.features.parsing.lists import field_at, inner_fields


def open_parquet(path: str, size: int = 0) -> pq.ParquetFile:
    """A remote file's size saves a request."""
    if storage.is_local(path):
        return _opened(path)
    return _opened(storage.RangedFile(path, size or storage.size_of(path)))


def open_row_groups(
    path: str, row_groups: Sequence[int], columns: Collection[str] | None, size: int, version: str
) -> pq.ParquetFile:
    """To read these columns, or all. A process fetches the footer of one `version` of a file only once."""
    size, footer = read_footer(path, size, version)
    if storage.is_local(path):
        return _opened(path, metadata=footer)
    return _opened(storage.RangedFile(path, size, _byte_ranges(footer, row_groups, columns)), metadata=footer)


def read_footer(path: str, size: int, version: str) -> tuple[int, pq.FileMetaData]:
    """With the file's size, which may be given as zero. It is remembered unless the version is empty."""
    return (_footer if version else _footer.__wrapped__)(path, size, version)


def write_parquet(path: str, table: pa.Table, group_rows: int | None = None) -> tuple[int, str]:
    """A prepared file. Returns its size and a version."""
    with storage.write_summed(path) as file:
        file.write(memoryview(as_parquet(path, table, group_rows)).cast("B"))
    return file.size, xxh3_64_hexdigest(file.checksum().digests)


def as_parquet(path: str, table: pa.Table, group_rows: int | None = None) -> pa.Buffer:
    """The bytes to store at the path. Splitting values into streams of bytes halves what they compress to."""
    content, codec = pa.BufferOutputStream(), "lz4" if storage.is_local(path) else "zstd"
    options = {"use_dictionary": False, "write_statistics": False, "use_byte_stream_split": True}
    pq.write_table(table, content, group_rows, compression=codec, **options)
    return content.getvalue()


def table_of_rows(rows: np.ndarray) -> pa.Table:
    """An array's rows as one column of fixed-size values, without a copy."""
    kind = pa.binary(rows.itemsize * math.prod(rows.shape[1:]))
    column = pa.Array.from_buffers(kind, len(rows), [None, pa.py_buffer(rows.reshape(-1).view(np.uint8))])
    return pa.Table.from_arrays([column], schema=pa.schema([pa.field("record", kind, nullable=False)]))


def bytes_of_rows(table: pa.Table) -> np.ndarray:
    """The reverse of `table_of_rows`, as [rows, bytes]."""
    chunks = table.column(0)
    column = chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks()
    width = column.type.byte_width
    return np.frombuffer(column.buffers()[1], np.uint8, len(column) * width).reshape(-1, width)


def row_groups_of(parquet: pq.ParquetFile) -> tuple[int, ...]:
    return tuple(parquet.metadata.row_group(index).num_rows for index in range(parquet.num_row_groups))


@dataclass(frozen=True)
class VirtualColumns:
    """Columns that a file has without listing them: the fields of structs, and a pandas index."""

    paths: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """By name, the stored column and then the fields within it."""
    ranges: dict[str, tuple[int, int]] = field(default_factory=dict)
    """The start and step of an evenly spaced index, which is all that pandas stores of it."""

    @classmethod
    def by(cls, schema: pa.Schema, rows: int) -> Self:
        nested = [(column.name, *path) for column in schema for path in inner_fields(column.type)]
        paths = {name.strip(): (name,) for name in schema.names} | {".".join(path): path for path in nested}
        # Most files' index has no name, and those need not be parsed.
        named = b'"range", "name": "' in (schema.metadata or {}).get(b"pandas", b"")
        ranges = {
            index["name"]: (index["start"], index["step"])
            for index in (schema.pandas_metadata["index_columns"] if named else ())
            if isinstance(index, dict) and len(range(index["start"], index["stop"], index["step"])) == rows
        }
        stored = set(schema.names)
        return cls(
            {name: path for name, path in paths.items() if name not in stored},
            {name: steps for name, steps in ranges.items() if name not in stored},
        )

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.paths, *self.ranges)

    @property
    def structs(self) -> set[str]:
        """The columns whose fields are columns too."""
        return {".".join(path[:-1]) for path in self.paths.values() if len(path) > 1}

    def sources(self, names: list[str]) -> list[str]:
        """The stored columns that hold the named ones."""
        stored = (self.paths.get(name, (name,))[0] for name in names if name not in self.ranges)
        return list(dict.fromkeys(stored))

    def columns(self, batch: pa.RecordBatch, names: list[str], first_row: int) -> pa.RecordBatch:
        if not any(name in self.paths or name in self.ranges for name in names):
            return batch
        return pa.record_batch([self._column(batch, name, first_row) for name in names], names)

    def _column(self, batch: pa.RecordBatch, name: str, first_row: int) -> pa.Array:
        if name in self.ranges:
            start, step = self.ranges[name]
            return pa.array(start + step * np.arange(first_row, first_row + batch.num_rows))
        column, *path = self.paths.get(name, (name,))
        return field_at(batch[column], tuple(path))


def _opened(source: Any, **options: Any) -> pq.ParquetFile:
    # As nanoseconds, Spark's INT96 timestamps wrap round after the year 2262.
    return pq.ParquetFile(
        source, coerce_int96_timestamp_unit="us", page_checksum_verification=True, pre_buffer=False, **options
    )


@lru_cache(maxsize=1024)
def _footer(path: str, size: int, version: str) -> tuple[int, pq.FileMetaData]:
    size = size or storage.size_of(path)
    with open_parquet(path, size) as parquet:
        return size, parquet.metadata


def _byte_ranges(
    footer: pq.FileMetaData, row_groups: Sequence[int], columns: Collection[str] | None
) -> Iterator[tuple[int, int]]:
    """The byte ranges of the column chunks. A nested column has one for each of its leaves."""
    leaves = (footer.schema.column(index).path for index in range(footer.num_columns))
    tops = None if columns is None else {name.partition(".")[0] for name in columns}
    wanted = [index for index, leaf in enumerate(leaves) if tops is None or leaf.partition(".")[0] in tops]
    for row_group in map(footer.row_group, row_groups):
        for chunk in map(row_group.column, wanted):
            start = min(chunk.dictionary_page_offset or chunk.data_page_offset, chunk.data_page_offset)
            yield start, start + chunk.total_compressed_size
