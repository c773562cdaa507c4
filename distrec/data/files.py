"""The files that are read, and what their headers say."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from distrec import storage
from distrec.config import Data
from distrec.data.listing import list_files
from distrec.data.partitions import partitions_of, within
from distrec.data.text import is_text, text_columns
from distrec.errors import InputError, did_you_mean


@dataclass(frozen=True)
class File:
    path: str
    version: str
    """Changes when the file does."""
    columns: tuple[str, ...]
    partitions: dict[str, str | None]
    """Columns given by Hive folders, such as dt=2027-01-01/."""
    parquet: str | None
    """Where its rows are as Parquet: `path`, or a text file's staged copy once it has one."""
    row_groups: tuple[int, ...] = ()

    def has(self, column: str) -> bool:
        return column in self.columns or column in self.partitions


def find_files(paths: Iterable[str], data: Data, dates: str | None = None) -> list[File]:
    """The files of some paths, folders or globs, in a fixed order."""
    found: dict[str, dict[str, Any]] = {}
    for path in paths:
        with reading(path):
            found |= list_files(path)
    if dates:
        found = {path: found[path] for path in within(list(found), dates)}
    with ThreadPoolExecutor(16) as threads:
        files = list(threads.map(lambda entry: _describe(entry[0], entry[1], data), found.items()))
    # A file with no rows often has no columns either.
    return [file for file in files if file.parquet is None or any(file.row_groups)] or files[:1]


def require_columns(files: list[File], names: Iterable[str], cure: str = "", everywhere: bool = True) -> None:
    """Stop unless each column is in every file or, if not `everywhere`, in at least one."""
    for name in names:
        lacking = [file for file in files if not file.has(name)]
        if lacking and (everywhere or len(lacking) == len(files)):
            file = lacking[0]
            hint = did_you_mean(name, file.columns)
            if file.parquet != file.path and len(file.columns) == 1:
                hint = (
                    f" Its first line is one cell, {file.columns[0][:60]!r}. In training, set data.separator."
                )
            raise InputError(f"{file.path} has no column {name!r}.{hint}{cure}")
        for file in files:
            if file.columns.count(name) > 1:
                raise InputError(f"{file.path} has two columns named {name!r}. Rename or drop one.")


@contextmanager
def reading(path: str) -> Iterator[None]:
    """Turn a failure to read a file into a message that names it."""
    try:
        yield
    except (pa.ArrowInvalid, UnicodeError, LookupError, OSError) as error:
        cause = str(error).strip().splitlines()[0][:300]
        if isinstance(error, UnicodeError | LookupError) or "UTF8" in cause:
            cause = "it is not in the expected encoding. Set data.encoding, to cp1252 or utf-16 for example."
        raise InputError(f"Cannot read {path}: {cause}") from None


def open_parquet(path: str) -> pq.ParquetFile:
    return pq.ParquetFile(path.removeprefix("s3://"), filesystem=storage.filesystem(path))


def row_groups_of(parquet: pq.ParquetFile) -> tuple[int, ...]:
    return tuple(parquet.metadata.row_group(index).num_rows for index in range(parquet.num_row_groups))


def _describe(path: str, info: dict[str, Any], data: Data) -> File:
    version = f"{info['size']}:{info.get('ETag') or info.get('mtime')}"
    partitions = partitions_of(path)
    if is_text(path):
        with reading(path):
            return File(path, version, tuple(text_columns(path, data)), partitions, parquet=None)
    with reading(path), open_parquet(path) as parquet:
        return File(
            path, version, tuple(parquet.schema_arrow.names), partitions, path, row_groups_of(parquet)
        )
