"""The files that are read: what their headers say, and whether they have changed since they were listed."""

import csv
import socket
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Self

import pyarrow as pa

from distrec import storage
from distrec.config import Data
from distrec.errors import InputError, Refused, did_you_mean
from distrec.readers.formats import Dialect, is_parquet, is_text
from distrec.readers.listing import list_files, partitions_of, within
from distrec.readers.parquet import VirtualColumns, open_parquet, row_groups_of
from distrec.readers.table_formats import TableFinder
from distrec.readers.text import Header, header_hint, read_header
from distrec.readers.walking import Info, info_of

BYTES_SUMMED = 1 << 26
"""How much is read for checksums, over all the files that are found together."""
_READ_ERRORS = (pa.ArrowInvalid, pa.ArrowNotImplementedError, UnicodeError, csv.Error, LookupError, OSError)


@dataclass(frozen=True)
class Snapshot:
    """A file's state when it was listed, by which any node can tell that it has changed."""

    version: str
    stamp: str
    host: str
    access: tuple[int | None, ...]
    """Its mode, owners and number of links. A change of these alters the stamp, and not the rows."""
    checksum: int | None
    """Of a small file, for which it settles any doubt."""

    @classmethod
    def take(cls, path: str, info: Info, most_bytes_summed: int) -> Self:
        small = storage.is_local(path) and info["size"] <= most_bytes_summed
        checksum = checksum_of(path) if small else None
        return cls(_version_of(info), _stamp_of(info), socket.gethostname(), _access(info), checksum)

    def confirm(self, path: str) -> None:
        try:
            changed = self._differs(path, info_of(path))
        except (FileNotFoundError, NotADirectoryError):
            changed = True
        if changed:
            raise InputError(
                f"{path} was changed or removed while it was being read. Run the command again once "
                "nothing is writing to it."
            ) from None

    def _differs(self, path: str, info: Info) -> bool:
        if _stamp_of(info) == self.stamp:
            return False
        if self.checksum is not None and info["type"] == "file":
            return _checksum_at(path, _stamp_of(info)) != self.checksum
        if _version_of(info) != self.version or not storage.is_local(path):
            return _version_of(info) != self.version
        # Another node may number the inodes of a shared disk differently.
        return socket.gethostname() == self.host and _access(info) == self.access


def checksum_of(path: str) -> int:
    checksum = 0
    with storage.open_file(path) as file:
        while block := file.read(1 << 20):
            checksum = zlib.crc32(block, checksum)
    return checksum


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
    virtual: VirtualColumns = field(default_factory=VirtualColumns)
    """The columns that are not stored under their name."""
    stamp: str = ""
    """Unlike the version, this also changes when the size and the time of modification are kept."""
    snapshot: Snapshot | None = None

    @property
    def size(self) -> int:
        return int(self.version.partition(":")[0])

    def has(self, column: str) -> bool:
        return self.holds(column) or column in self.partitions

    def holds(self, column: str) -> bool:
        """In the file itself, and not in its folder's name."""
        return column in self.column_counts or column in self.virtual.paths

    @cached_property
    def column_counts(self) -> Counter[str]:
        return Counter(self.columns)

    def confirm_unchanged(self) -> None:
        if self.snapshot:
            self.snapshot.confirm(self.path)


def find_files(
    paths: Iterable[str], data: Data | Dialect, dates: str | None = None, tables: TableFinder | None = None
) -> list[File]:
    """The files of some paths, folders or globs, in a fixed order."""
    dialect = data if isinstance(data, Dialect) else Dialect.of(data)
    infos: dict[str, Info] = {}
    tables = tables or TableFinder()
    for path in paths:
        with reading(path):
            infos |= list_files(path, tables)
    chosen = within(list(infos), dates) if dates else list(infos)
    share = BYTES_SUMMED // max(len(chosen), 1)
    with ThreadPoolExecutor(16) as threads:
        files = list(threads.map(lambda path: _describe(path, infos[path], dialect, share), chosen))
    # A file with no rows often has no columns either.
    filled = [file for file in files if any(file.row_groups) or (file.header and file.columns)]
    return _with_other_cases(filled) or files[:1]


def require_columns(files: list[File], names: Iterable[str], hint: str = "", everywhere: bool = True) -> None:
    """Stop unless each column is in every file or, if not `everywhere`, in at least one."""
    for name in names:
        lacking = [file for file in files if not file.has(name)]
        if lacking and (everywhere or len(lacking) == len(files)):
            file = lacking[0]
            # RecBole adds a type to each name, as in user_id:token.
            typed = [column for column in file.columns if column.partition(":")[0] == name]
            suggestion = f" Did you mean {typed[0]!r}?" if typed else did_you_mean(name, file.columns)
            if file.header and everywhere:  # A missing feature is no sign of a wrong header.
                with reading(file.path):
                    suggestion = header_hint(file.header) or suggestion
            raise InputError(f"{file.path} has no column {name!r}.{suggestion}{hint}")
        for file in files:
            if file.column_counts[name] > 1:
                raise InputError(f"{file.path} has two columns named {name!r}. Rename or drop one.")


@contextmanager
def reading(path: str, dialect: Dialect | None = None) -> Iterator[None]:
    """Turn a failure to read a file into a message that names it."""
    try:
        yield
    except _READ_ERRORS as error:
        cause = str(error).strip().partition("\n")[0][:300]
        if isinstance(error, OSError) and _is_refusal(error):
            raise Refused(f"Cannot read {path}: {cause}") from None
        if "CRC checksum" in cause:
            cause = "it is damaged, for a page's checksum fails. Copy or write it again."
        if dialect and (isinstance(error, UnicodeError) or "UTF8" in cause):
            hint = dialect.hint("encoding", "cp1252")
            cause = f"it is not {dialect.encoding} text. Name its encoding: {hint}, or utf-16, for example."
            if not is_text(path):
                cause = f"it is not Parquet, and {cause} If it is no data, move it away."
        raise InputError(f"Cannot read {path}: {cause}") from None


@contextmanager
def reading_file(file: File) -> Iterator[None]:
    """As `reading`. But whatever goes wrong with a file that has changed, the change is the cause."""
    try:
        with reading(file.path, file.header.dialect if file.header else None):
            yield
    except Exception:
        with suppress(OSError):
            file.confirm_unchanged()
        raise


def _version_of(info: Info) -> str:
    return f"{info['size']}:{info.get('ETag') or info.get('etag') or info.get('mtime')}"


def _stamp_of(info: Info) -> str:
    return f"{_version_of(info)}:{info.get('ino')}:{info.get('created')}"


@lru_cache(maxsize=4096)
def _checksum_at(path: str, stamp: str) -> int:
    """The stamp is part of the cache's key."""
    return checksum_of(path)


def _access(info: Info) -> tuple[int | None, ...]:
    return tuple(info.get(key) for key in ("mode", "uid", "gid", "nlink"))


def _is_refusal(error: OSError) -> bool:
    """Of the disk or of S3. Arrow raises OSError for what is wrong inside a file too, but with no number."""
    if isinstance(error, FileNotFoundError | IsADirectoryError | NotADirectoryError):
        return False
    return isinstance(error, PermissionError) or bool(error.errno) or str(error).startswith("Cannot reach")


def _describe(path: str, info: Info, dialect: Dialect, most_bytes_summed: int) -> File:
    with reading(path):
        snapshot = Snapshot.take(path, info, most_bytes_summed)
    partitions = partitions_of(path) | info.get("partitions", {})
    file = File(path, snapshot.version, (), partitions, None, stamp=snapshot.stamp, snapshot=snapshot)
    with reading_file(file):
        if not is_parquet(path):
            with reading(path, dialect):
                header = read_header(path, dialect)
            return replace(file, columns=header.names, header=header)
        with open_parquet(path, info["size"]) as parquet:
            schema, row_groups = parquet.schema_arrow, row_groups_of(parquet)
    virtual = VirtualColumns.by(schema, sum(row_groups))
    columns = (*(name for name in schema.names if name == name.strip()), *virtual.names)
    return replace(file, columns=columns, parquet=path, row_groups=row_groups, virtual=virtual)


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
    spelling = next(iter(names.intersection(file.columns).difference(file.virtual.ranges)), None)
    if spelling is None:
        return file
    paths = dict.fromkeys(sorted(names - {spelling}), file.virtual.paths.get(spelling, (spelling,)))
    return replace(file, virtual=replace(file.virtual, paths=file.virtual.paths | paths))
