"""The files that are read, and what their headers say."""

import csv
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from distrec import storage
from distrec.config import Data
from distrec.data.dialect import Dialect
from distrec.data.listing import list_files
from distrec.data.parquet_columns import Implied
from distrec.data.partitions import partitions_of, within
from distrec.data.text import Header, header_cure, is_text, read_header, suffix_of
from distrec.errors import InputError, did_you_mean

_OTHER_FORMATS = ".json .jsonl .ndjson .xlsx .xls .ods .avro .orc .feather .arrow .zip .xz .tar .pkl"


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
    header: Header | None = None
    """Of a text file."""
    implied: Implied = field(default_factory=Implied)
    """The columns that are not stored under their name."""
    stamp: str = ""
    """Unlike the version, this also changes when the size and the time of modification are kept."""

    @property
    def size(self) -> int:
        return int(self.version.partition(":")[0])

    def has(self, column: str) -> bool:
        return self.holds(column) or column in self.partitions

    def holds(self, column: str) -> bool:
        """In the file itself, and not in its folder's name."""
        return column in self.column_counts or column in self.implied.paths

    @cached_property
    def column_counts(self) -> Counter[str]:
        return Counter(self.columns)


def find_files(paths: Iterable[str], data: Data | Dialect, dates: str | None = None) -> list[File]:
    """The files of some paths, folders or globs, in a fixed order."""
    dialect = data if isinstance(data, Dialect) else Dialect.of(data)
    found: dict[str, dict[str, Any]] = {}
    for path in paths:
        with reading(path):
            found |= list_files(path)
    if dates:
        found = {path: found[path] for path in within(list(found), dates)}
    with ThreadPoolExecutor(16) as threads:
        files = list(threads.map(lambda entry: _describe(entry[0], entry[1], dialect), found.items()))
    # A file with no rows often has no columns either.
    filled = [file for file in files if any(file.row_groups) or (file.header and file.columns)]
    return _with_other_cases(filled) or files[:1]


def require_columns(files: list[File], names: Iterable[str], cure: str = "", everywhere: bool = True) -> None:
    """Stop unless each column is in every file or, if not `everywhere`, in at least one."""
    for name in names:
        lacking = [file for file in files if not file.has(name)]
        if lacking and (everywhere or len(lacking) == len(files)):
            file = lacking[0]
            hint = did_you_mean(name, file.columns)
            # A missing feature or a near miss is no sign of a wrong header.
            if file.header and everywhere and not (hint and file.columns[1:]):
                hint = header_cure(file.header) or hint
            raise InputError(f"{file.path} has no column {name!r}.{hint}{cure}")
        for file in files:
            if file.column_counts[name] > 1:
                raise InputError(f"{file.path} has two columns named {name!r}. Rename or drop one.")


@contextmanager
def reading(path: str, dialect: Dialect | None = None) -> Iterator[None]:
    """Turn a failure to read a file into a message that names it."""
    try:
        yield
    except (
        pa.ArrowInvalid,
        pa.ArrowNotImplementedError,
        UnicodeError,
        csv.Error,
        LookupError,
        OSError,
    ) as error:
        cause = str(error).strip().partition("\n")[0][:300]
        if dialect and (isinstance(error, UnicodeError) or "UTF8" in cause):
            cure = dialect.cure("encoding", "cp1252")
            cause = f"it is not {dialect.encoding} text. Name its encoding: {cure}, or utf-16, for example."
        raise InputError(f"Cannot read {path}: {cause}") from None


def open_parquet(path: str) -> pq.ParquetFile:
    # As nanoseconds, Spark's INT96 timestamps wrap round after the year 2262.
    return pq.ParquetFile(
        path.removeprefix("s3://"), filesystem=storage.filesystem(path), coerce_int96_timestamp_unit="us"
    )


def row_groups_of(parquet: pq.ParquetFile) -> tuple[int, ...]:
    return tuple(parquet.metadata.row_group(index).num_rows for index in range(parquet.num_row_groups))


def _describe(path: str, info: dict[str, Any], dialect: Dialect) -> File:
    version = f"{info['size']}:{info.get('ETag') or info.get('mtime')}"
    partitions, suffix = partitions_of(path), suffix_of(path)
    if suffix in _OTHER_FORMATS.split():
        raise InputError(f"Cannot read {path}: convert {suffix} files to Parquet, CSV or TSV.")
    stamp = f"{version}:{info.get('ino')}:{info.get('created')}"
    with reading(path, dialect):
        # Hive, Athena and BigQuery name their parts 000000_0 or 000000000000.gz, whatever is in them.
        if is_text(path) or not (suffix or storage.read_bytes(path, 0, 4) == b"PAR1"):
            header = read_header(path, dialect)
            return File(path, version, header.names, partitions, parquet=None, header=header, stamp=stamp)
    with reading(path), open_parquet(path) as parquet:
        schema, row_groups = parquet.schema_arrow, row_groups_of(parquet)
        implied = Implied.by(schema, sum(row_groups))
        columns = (*(name for name in schema.names if name == name.strip()), *implied.names)
        return File(path, version, columns, partitions, path, row_groups, implied=implied, stamp=stamp)


def _with_other_cases(files: list[File]) -> list[File]:
    """Where one file has `Age` and another `age`, each answers to both, unless some file has the two."""
    headers, spellings = {file.columns for file in files}, defaultdict(set)
    for name in set().union(*headers):
        spellings[name.lower()].add(name)
    for names in spellings.values():
        if len(names) > 1 and all(len(names.intersection(header)) < 2 for header in headers):
            files = [_answering_to(names, file) for file in files]
    return files


def _answering_to(names: set[str], file: File) -> File:
    own = next((name for name in names if name in file.columns and name not in file.implied.ranges), None)
    if own is None:
        return file
    paths = dict.fromkeys(sorted(names - {own}), file.implied.paths.get(own, (own,)))
    return replace(file, implied=replace(file.implied, paths=file.implied.paths | paths))
