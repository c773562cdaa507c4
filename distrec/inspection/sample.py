"""A bounded sample of rows from all over the files, and every problem that reading them meets."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from distrec import storage
from distrec.config import Config
from distrec.errors import InputError, Refused
from distrec.features.parsing.columns import plain_values
from distrec.hashing import random_shares
from distrec.parallel import map_in_threads
from distrec.readers.chunks import read_file
from distrec.readers.files import File, find_files, reading
from distrec.readers.formats import Dialect, compression_of
from distrec.readers.listing import list_files, within
from distrec.readers.table_formats import TableFinder

BYTES_READ, BYTES_KEPT, ROWS_KEPT, CELLS_KEPT = 1 << 29, 1 << 27, 300_000, 20_000_000
MIN_PLACES, MAX_PLACES = 8, 256
ROWS_PEEKED = 1000
ROW_BITS = 40


class Problems:
    def __init__(self) -> None:
        self._by_subject: dict[str, dict[str, str]] = {}

    @contextmanager
    def noting(self, subject: str = "", path: str = "") -> Iterator[None]:
        """Keep an InputError and go on. Those about one subject make one message, however many files."""
        try:
            yield
        except Refused:  # Nothing is known to be wrong with the data.
            raise
        except InputError as error:
            self._by_subject.setdefault(subject or str(error), {}).setdefault(path, str(error))

    def __contains__(self, subject: str) -> bool:
        return subject in self._by_subject

    @property
    def messages(self) -> list[str]:
        messages = []
        for by_path in self._by_subject.values():
            first, *others = by_path.values()
            noun = "files" if len(others) > 1 else "file"
            messages.append(f"{first} Likewise {len(others):,} more {noun}." if others else first)
        return list(dict.fromkeys(messages))


def readable_files(
    paths: list[str], dialect: Dialect, problems: Problems, dates: str | None = None
) -> list[File]:
    """As `find_files`, but each path or file that cannot be read is a problem of its own."""
    tables = TableFinder()
    with suppress(InputError):
        return find_files(paths, dialect, dates, tables)
    listed: list[str] = []
    for path in paths:
        with problems.noting(), reading(path):
            listed += list_files(path, tables)
    files: list[File] = []
    with problems.noting(), ThreadPoolExecutor(16) as threads:
        chosen = within(listed, dates) if dates and listed else listed
        find = partial(find_files, data=dialect, tables=tables)
        for future in [threads.submit(find, [path]) for path in dict.fromkeys(chosen)]:
            with problems.noting():
                files += [file for file in future.result() if file.parquet is None or any(file.row_groups)]
    return files


@dataclass(frozen=True)
class Place:
    """A row group, or a whole text file."""

    file: File
    row_group: int | None
    first_row: int
    """A row's number is its file's index, then its place in that file in ROW_BITS bits."""

    def read(self, columns: list[str], config: Config, most_bytes: int) -> tuple[list["SampleSlice"], bool]:
        """Its first rows, and whether those are all."""
        slices, row, size = [], self.first_row, 0
        groups = None if self.row_group is None else [self.row_group]
        for rows in read_file(self.file, columns, config, groups):
            slices.append(SampleSlice(self, rows, np.arange(row, row + len(rows))))
            row, size = row + len(rows), size + rows.nbytes
            if size > most_bytes:
                return slices, bool(groups and row - self.first_row == self.file.row_groups[groups[0]])
        return slices, True


@dataclass(frozen=True)
class SampleSlice:
    place: Place
    rows: pa.Table
    numbers: np.ndarray

    def has(self, name: str) -> bool:
        return self.rows.schema.get_field_index(name) >= 0  # Listing the names would take long in a wide log.

    def column(self, name: str) -> pa.Array:
        return plain_values(self.rows[name]) if self.has(name) else pa.nulls(len(self.numbers))

    def thinned(self, share: float) -> "SampleSlice":
        kept = np.flatnonzero(random_shares(self.numbers, "inspection") < share)
        columns = [plain_values(column).take(kept) for column in self.rows.columns]
        return SampleSlice(self.place, pa.table(columns, names=self.rows.column_names), self.numbers[kept])


@dataclass(frozen=True)
class Sample:
    slices: list[SampleSlice]
    total: int
    """The rows of all the files."""
    counted: bool
    """False where the total is an estimate, from the size of text files."""
    rows_read: int
    """The sample is a random part of these."""

    def __len__(self) -> int:
        return sum(len(slice_.numbers) for slice_ in self.slices)

    @property
    def is_whole(self) -> bool:
        return self.counted and len(self) == self.total

    def column(self, name: str) -> pa.Array:
        """In one type, even if the files differ. It is null where a file lacks it."""
        parts = [slice_.column(name) for slice_ in self.slices]
        tables = [pa.table({name: part}) for part in parts]
        try:
            return pa.concat_tables(tables, promote_options="permissive")[name].combine_chunks()
        except (pa.ArrowTypeError, pa.ArrowInvalid):
            return pa.concat_arrays([part.cast(pa.large_string()) for part in parts])


def places_in(files: list[File]) -> list[Place]:
    places = []
    for index, file in enumerate(files):
        row = index << ROW_BITS
        if file.parquet is None:
            places.append(Place(file, None, row))
        for group, size in enumerate(file.row_groups):
            places += [Place(file, group, row)] if size else []
            row += size
    return places


def describe_row(files: list[File], number: int) -> str:
    return f"row {number % (1 << ROW_BITS) + 1:,} of {files[number >> ROW_BITS].path}"


def draw_sample(
    files: list[File],
    columns: list[str],
    config: Config,
    problems: Problems,
    visit: Callable[[SampleSlice], None] = lambda _: None,
) -> Sample:
    """`visit` sees every row that is read, which is more than the sample keeps."""
    places = _spread(places_in(files))[:MAX_PLACES]
    read = partial(_read, columns, config, BYTES_READ // max(min(len(places), MIN_PLACES), 1))
    kept: list[SampleSlice] = []
    text_rows: dict[str, int] = {}
    rows, size, share, most_rows = 0, 0, 1.0, min(ROWS_KEPT, CELLS_KEPT / len(columns))
    for done, (place, result) in enumerate(zip(places, map_in_threads(read, places, 3), strict=True), 1):
        with problems.noting():
            if isinstance(result, InputError):
                raise result
            slices, whole = result
            for slice_ in slices:
                visit(slice_)
                rows, size = rows + len(slice_.numbers), size + slice_.rows.nbytes
            if whole and place.row_group is None:
                text_rows[place.file.path] = sum(len(slice_.numbers) for slice_ in slices)
            share = min(share, most_rows / max(rows, 1), BYTES_KEPT / max(size, 1))
            kept += [slice_.thinned(share) for slice_ in slices] if share < 1 else slices
        if size > BYTES_READ and done >= MIN_PLACES:
            break
    kept = [slice_.thinned(share) for slice_ in kept] if share < 1 else kept
    kept.sort(key=lambda slice_: slice_.place.first_row)
    total = sum(sum(file.row_groups) for file in files) + sum(text_rows.values())
    uncounted = [file for file in files if file.parquet is None and file.path not in text_rows]
    with problems.noting():
        total += _estimate_lines(uncounted) if uncounted and rows else 0
    return Sample([slice_ for slice_ in kept if len(slice_.numbers)], max(total, rows), not uncounted, rows)


def peek(files: list[File], columns: list[str], config: Config) -> Sample:
    """A few rows from the first and the last place: enough to see what the columns hold."""
    places = _spread(places_in(files))
    slices = []
    for place in places[:2] if columns else ():
        read, _ = place.read(columns, config, 0)
        slices += [slice_.thinned(ROWS_PEEKED / len(slice_.numbers)) for slice_ in read]
    rows = sum(len(slice_.numbers) for slice_ in slices)
    return Sample(slices, rows, False, rows)


def _read(
    columns: list[str], config: Config, most_bytes: int, place: Place
) -> tuple[list[SampleSlice], bool] | InputError:
    try:
        return place.read(columns, config, most_bytes)
    except InputError as error:  # Raised in a thread, it would end the reading of the other places.
        return error


def _spread(places: list[Place]) -> list[Place]:
    """The last and the first, then by the golden ratio: even wherever reading stops, and with no period."""
    order = sorted(range(len(places) - 1), key=lambda index: index * 0.6180339887 % 1)
    return places[-1:] + [places[index] for index in order]


def _estimate_lines(files: list[File]) -> int:
    """By the lines for each stored byte at the start of the first file."""
    path = files[0].path
    with reading(path), storage.open_file(path) as raw:
        text = pa.input_stream(raw, compression=compression_of(path))
        density = text.read(1 << 23).count(b"\n") / raw.tell()
    return round(density * sum(file.size for file in files))
