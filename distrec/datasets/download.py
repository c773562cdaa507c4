"""Finding a publisher's files in a folder or an archive, and reading them."""

import posixpath
import shutil
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from fnmatch import fnmatch
from tarfile import TarError
from typing import Any
from zipfile import BadZipFile

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
from fsspec import AbstractFileSystem
from fsspec.archive import AbstractArchiveFileSystem
from fsspec.implementations.tar import TarFileSystem
from fsspec.implementations.zip import ZipFileSystem

from distrec import storage
from distrec.errors import InputError
from distrec.readers.listing import natural_order
from distrec.readers.text import BLOCK_BYTES

MAX_DEPTH = 3  # From the folder above KuaiRand-Pure/data/.
PARQUET_BATCH_ROWS = 10_000  # Each may become dozens of rows.
_READ_ERRORS = (pa.ArrowException, ValueError, OSError, EOFError, zlib.error, BadZipFile, TarError)

Columns = dict[str, pa.DataType]


@dataclass(frozen=True)
class Converted:
    """A set as distrec trains on it. Each part may be read only once."""

    log: Iterable[pa.Table]
    users: Iterable[pa.Table] | None
    items: Iterable[pa.Table] | None
    settings: dict[str, Any]
    """The config, without its paths."""


@dataclass(frozen=True)
class Download:
    disk: AbstractFileSystem
    paths: dict[str, str]
    """The files of one folder, by their names without `.gz`."""

    def table(self, pattern: str, columns: Columns, **dialect: Any) -> pa.Table:
        return pa.concat_tables(self.batches(pattern, columns, **dialect))

    def batches(
        self,
        pattern: str,
        columns: Columns,
        separator: str = ",",
        header: bool = False,
        encoding: str = "utf8",
        date_format: str | None = None,
    ) -> Iterator[pa.Table]:
        """The rows of the files that match. Without a header, `columns` are all of them, in order."""
        # Arrow's separators are one character, so with a longer one a line is read as a single cell.
        by_line = len(separator) > 1
        cells = {"line": pa.string()} if by_line else columns
        options = (
            pa.csv.ReadOptions(
                column_names=None if header else list(cells),
                encoding=encoding,
                block_size=BLOCK_BYTES,
                use_threads=False,
            ),
            pa.csv.ParseOptions(
                delimiter="\x01" if by_line else separator, quote_char=separator == "," and '"'
            ),
            pa.csv.ConvertOptions(
                column_types=cells,
                include_columns=list(cells),
                null_values=[""],
                strings_can_be_null=True,
                timestamp_parsers=date_format and [date_format],
            ),
        )
        for path in (self.paths[name] for name in _matching(self.paths, pattern)):
            rows = 0
            with reading(path), self.disk.open(path) as raw:
                stream = pa.input_stream(raw, compression="gzip" if path.endswith(".gz") else None)
                for batch in pa.csv.open_csv(stream, *options):
                    rows += batch.num_rows
                    yield _split(batch["line"], separator, columns) if by_line else pa.table(batch)
                if not rows:
                    raise ValueError("it has no rows.")

    def parquet_batches(self, name: str, columns: Columns) -> Iterator[pa.Table]:
        path, schema = self.paths[name], pa.schema(columns)
        with reading(path), ExitStack() as stack:
            raw = stack.enter_context(self.disk.open(path))
            if isinstance(self.disk, AbstractArchiveFileSystem):
                # Parquet is read out of order, and each step back would unpack the file from its start.
                copy = f"{stack.enter_context(storage.temporary_folder())}/{name}"
                unpacked = stack.enter_context(open(copy, "w+b"))
                shutil.copyfileobj(raw, unpacked)
                raw = unpacked
            file = pq.ParquetFile(raw, buffer_size=1 << 20, pre_buffer=False)
            if absent := [column for column in columns if column not in file.schema_arrow.names]:
                raise ValueError(f"it has no column {absent[0]!r}.")
            if not file.metadata.num_rows:
                raise ValueError("it has no rows.")
            for batch in file.iter_batches(PARQUET_BATCH_ROWS, columns=list(columns), use_threads=False):
                yield pa.table(batch).select(list(columns)).cast(schema)


@contextmanager
def open_download(source: storage.PathLike, patterns: tuple[str, ...]) -> Iterator[Download]:
    """The one folder in `source` that has a file for each pattern."""
    path = storage.absolute(source)
    with open_files(path, patterns) as (disk, paths):
        folders = by_folder(paths)
        whole = whole_folders(patterns, folders, path)
        if len(whole) > 1:
            raise InputError(f"Both {whole[0]} and {whole[1]} hold this set. Give one of them.")
        yield Download(disk, folders[whole[0]])


@contextmanager
def open_files(path: str, patterns: tuple[str, ...]) -> Iterator[tuple[AbstractFileSystem, list[str]]]:
    """The files in a folder or an archive, or the one file that matches all the patterns."""
    is_the_set = all(_matching([_name_of(path)], pattern) for pattern in patterns)
    with ExitStack() as stack:
        with reading(path):
            if storage.is_folder(path) or (is_the_set and storage.is_file(path)):
                disk, root = storage.filesystem(path), path
            elif storage.is_file(path) and path.endswith(".zip"):
                disk, root = ZipFileSystem(stack.enter_context(storage.open_file(path))), ""
            elif storage.is_file(path) and path.endswith((".tar.gz", ".tgz")):
                archive = stack.enter_context(storage.open_file(path))
                disk, root = TarFileSystem(archive, compression="gzip"), ""
            else:
                raise InputError(f"{path} is not a folder, a .zip or a .tar.gz. Give the download's path.")
            paths = disk.find(root, maxdepth=MAX_DEPTH)
        yield disk, paths


def by_folder(paths: list[str]) -> dict[str, dict[str, str]]:
    folders: dict[str, dict[str, str]] = defaultdict(dict)
    for path in paths:
        folders[posixpath.dirname(path)].setdefault(_name_of(path), path)
    return folders


def whole_folders(patterns: tuple[str, ...], folders: dict[str, dict[str, str]], source: str) -> list[str]:
    """Those that have a file for each pattern. It is an error if none has."""
    lacking = {
        folder: [pattern for pattern in patterns if not _matching(names, pattern)]
        for folder, names in folders.items()
    }
    whole = [folder for folder in folders if not lacking[folder]]
    if not whole:
        nearest = min(lacking.values(), key=len, default=list(patterns))
        lack = f"has no {nearest[0]}. This set needs {', '.join(patterns)} in one folder."
        raise InputError(f"{source} {lack.replace('|', ' or ')}")
    return whole


def _name_of(path: str) -> str:
    return posixpath.basename(path).removesuffix(".gz")


def _matching(names: Collection[str], pattern: str) -> list[str]:
    """Of a pattern's alternatives, between bars, the first that has any files counts."""
    choices = ([name for name in names if fnmatch(name, choice)] for choice in pattern.split("|"))
    return sorted(next(filter(None, choices), []), key=natural_order)


def _split(lines: pa.Array, separator: str, columns: Columns) -> pa.Table:
    cells = pc.split_pattern(lines, separator)
    wrong = lines.filter(pc.not_equal(pc.list_value_length(cells), len(columns)))
    if len(wrong):
        raise ValueError(
            f"expected {len(columns)} cells between {separator!r}, but a line is {wrong[0].as_py()!r}."
        )
    return pa.table({name: pc.list_element(cells, at).cast(columns[name]) for at, name in enumerate(columns)})


@contextmanager
def reading(path: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except _READ_ERRORS as error:
        cause = str(error).strip().partition("\n")[0][:300]
        raise InputError(f"Cannot read {path} as its publisher lays it out: {cause}") from None
