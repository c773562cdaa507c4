"""Finding the files that a path stands for, and what their headers say."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from distrec import storage
from distrec.config import Data
from distrec.errors import InputError, did_you_mean

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
TEXT_SUFFIXES = {".csv", ".tsv", ".txt"}
# Hive and Athena write Parquet with no suffix.
FOLDER_SUFFIXES = {".parquet", ".parq", ".pq", "", ".csv", ".tsv"}
TEXT_BLOCK_BYTES = 1 << 22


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


def find_files(paths: Iterable[str], data: Data) -> list[File]:
    """The files of some paths, folders or globs, in a fixed order."""
    found: dict[str, dict[str, Any]] = {}
    for path in paths:
        found |= sorted(_listing(path).items())
    with ThreadPoolExecutor(16) as threads:
        return list(threads.map(lambda entry: _describe(entry[0], entry[1], data), found.items()))


def require_columns(files: list[File], names: Iterable[str], cure: str = "", everywhere: bool = True) -> None:
    """Stop unless each column is in every file or, if not `everywhere`, in at least one."""
    for name in names:
        lacking = [file for file in files if name not in file.columns and name not in file.partitions]
        if lacking and (everywhere or len(lacking) == len(files)):
            file = lacking[0]
            hint = did_you_mean(name, file.columns)
            if file.parquet != file.path and len(file.columns) == 1:
                hint = f" Its first line is one cell, {file.columns[0][:60]!r}: set data.separator."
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


@contextmanager
def open_text(path: str, data: Data, columns: Iterable[str] = ()) -> Iterator[pa.RecordBatchReader]:
    """A text file's rows. The named columns come as they were typed, so that "007" is not 7."""
    suffix = PurePosixPath(path).suffix.lower()
    separator = data.separator or ("\t" if _format_suffix(path) == ".tsv" else ",")
    with reading(path), storage.open_file(path) as raw:
        yield pa.csv.open_csv(
            pa.input_stream(raw, compression=COMPRESSIONS.get(suffix)),
            pa.csv.ReadOptions(encoding=data.encoding, block_size=TEXT_BLOCK_BYTES, use_threads=False),
            pa.csv.ParseOptions(delimiter=separator, newlines_in_values=True),
            pa.csv.ConvertOptions(
                column_types=dict.fromkeys(columns, pa.string()),
                include_columns=list(columns),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )


def open_parquet(path: str) -> pq.ParquetFile:
    return pq.ParquetFile(path.removeprefix("s3://"), filesystem=storage.filesystem(path))


def row_groups_of(parquet: pq.ParquetFile) -> tuple[int, ...]:
    return tuple(parquet.metadata.row_group(index).num_rows for index in range(parquet.num_row_groups))


def _listing(path: str) -> dict[str, dict[str, Any]]:
    disk = storage.filesystem(path)
    scheme = "" if storage.is_local(path) else "s3://"
    with reading(path):
        matches = {path: disk.info(path)} if disk.exists(path) else disk.glob(path, detail=True)
        found = {}
        for match, info in matches.items():
            match = match.removeprefix(scheme)
            if match != path.removeprefix(scheme) and _is_bookkeeping(match, path.removeprefix(scheme)):
                continue
            if not disk.isdir(match):
                found[scheme + match] = info
                continue
            for inner, inner_info in disk.find(match, detail=True).items():
                if not _is_bookkeeping(inner, match) and _format_suffix(inner) in FOLDER_SUFFIXES:
                    found[scheme + inner] = inner_info
    if not found:
        problem = "holds no Parquet, CSV or TSV files" if matches else "does not exist"
        raise InputError(f"{path} {problem}.")
    return found


def _is_bookkeeping(path: str, given: str) -> bool:
    """Whether it is one of _SUCCESS, _temporary/, .crc and their kin, and was not asked for by name."""
    added = set(path.split("/")) - set(given.split("/"))
    return any(name.startswith(("_", ".")) and "=" not in name for name in added)


def _format_suffix(path: str) -> str:
    name = PurePosixPath(path.lower())
    return name.with_suffix("").suffix if name.suffix in COMPRESSIONS else name.suffix


def _describe(path: str, info: dict[str, Any], data: Data) -> File:
    version = f"{info['size']}:{info.get('ETag') or info.get('mtime')}"
    partitions = {
        unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for key, equals, value in (folder.partition("=") for folder in path.split("/")[:-1])
        if equals
    }
    if _format_suffix(path) in TEXT_SUFFIXES:
        with open_text(path, data) as text:
            return File(path, version, tuple(text.schema.names), partitions, parquet=None)
    with reading(path), open_parquet(path) as parquet:
        return File(
            path, version, tuple(parquet.schema_arrow.names), partitions, path, row_groups_of(parquet)
        )
