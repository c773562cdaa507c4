"""A bounded sample of rows, from places spread over the files."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from distrec import storage
from distrec.config import Config
from distrec.data.files import File, reading
from distrec.data.formats import compression_of
from distrec.data.reading import read_file
from distrec.errors import InputError
from distrec.features.columns import plain_values
from distrec.hashing import random_shares
from distrec.inspection.problems import Problems
from distrec.threads import map_in_threads

BYTES_READ, BYTES_KEPT, ROWS_KEPT, CELLS_KEPT = 1 << 29, 1 << 27, 300_000, 20_000_000
FEWEST_PLACES, MOST_PLACES = 8, 256
ROWS_PEEKED = 1000
ROW_BITS = 40


@dataclass(frozen=True)
class Place:
    """A row group, or a whole text file."""

    file: File
    row_group: int | None
    first_row: int
    """A row's number is its file's index, then its place in that file in ROW_BITS bits."""

    def read(self, columns: list[str], config: Config, most_bytes: int) -> tuple[list["Stretch"], bool]:
        """Its first rows, and whether those are all."""
        stretches, row, size = [], self.first_row, 0
        groups = None if self.row_group is None else [self.row_group]
        for rows in read_file(self.file, columns, config, groups):
            stretches.append(Stretch(self, rows, np.arange(row, row + len(rows))))
            row, size = row + len(rows), size + rows.nbytes
            if size > most_bytes:
                return stretches, bool(groups and row - self.first_row == self.file.row_groups[groups[0]])
        return stretches, True


@dataclass(frozen=True)
class Stretch:
    place: Place
    rows: pa.Table
    numbers: np.ndarray

    def has(self, name: str) -> bool:
        return self.rows.schema.get_field_index(name) >= 0  # Listing the names would take long in a wide log.

    def thinned(self, share: float) -> "Stretch":
        kept = np.flatnonzero(random_shares(self.numbers, "inspection") < share)
        columns = [plain_values(column).take(kept) for column in self.rows.columns]
        return Stretch(self.place, pa.table(columns, names=self.rows.column_names), self.numbers[kept])


@dataclass(frozen=True)
class Sample:
    stretches: list[Stretch]
    total: int
    """The rows of all the files."""
    counted: bool
    """False where the total is an estimate, from the size of text files."""
    rows_read: int
    """The sample is a random part of these."""

    def __len__(self) -> int:
        return sum(len(it.numbers) for it in self.stretches)

    @property
    def is_whole(self) -> bool:
        return self.counted and len(self) == self.total

    def column(self, name: str) -> pa.Array:
        """In one type, even if the files differ. It is null where a file lacks it."""
        parts = [
            plain_values(it.rows[name]) if it.has(name) else pa.nulls(len(it.numbers))
            for it in self.stretches
        ]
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
            places += [Place(file, group, row)] * (size > 0)
            row += size
    return places


def describe_row(files: list[File], number: int) -> str:
    return f"row {number % (1 << ROW_BITS) + 1:,} of {files[number >> ROW_BITS].path}"


def draw_sample(
    files: list[File],
    columns: list[str],
    config: Config,
    problems: Problems,
    visit: Callable[[Stretch], None] = lambda _: None,
) -> Sample:
    """`visit` sees every row that is read, which is more than the sample keeps."""
    places = _spread(places_in(files))[:MOST_PLACES]
    read = partial(_read, columns, config, BYTES_READ // max(min(len(places), FEWEST_PLACES), 1))
    kept: list[Stretch] = []
    text_rows: dict[str, int] = {}
    rows, size, share, most_rows = 0, 0, 1.0, min(ROWS_KEPT, CELLS_KEPT / len(columns))
    for done, (place, result) in enumerate(zip(places, map_in_threads(read, places, 3), strict=True), 1):
        with problems.noting():
            if isinstance(result, InputError):
                raise result
            stretches, whole = result
            for stretch in stretches:
                visit(stretch)
                rows, size = rows + len(stretch.numbers), size + stretch.rows.nbytes
            if whole and place.row_group is None:
                text_rows[place.file.path] = sum(len(it.numbers) for it in stretches)
            share = min(share, most_rows / max(rows, 1), BYTES_KEPT / max(size, 1))
            kept += [it.thinned(share) for it in stretches] if share < 1 else stretches
        if size > BYTES_READ and done >= FEWEST_PLACES:
            break
    kept = sorted((it.thinned(share) if share < 1 else it for it in kept), key=lambda it: it.place.first_row)
    total = sum(sum(file.row_groups) for file in files) + sum(text_rows.values())
    uncounted = [file for file in files if file.parquet is None and file.path not in text_rows]
    with problems.noting():
        total += _estimate_lines(uncounted) if uncounted and rows else 0
    return Sample([it for it in kept if len(it.numbers)], max(total, rows), not uncounted, rows)


def peek(files: list[File], columns: list[str], config: Config) -> Sample:
    """A few rows from the first and the last place: enough to see what the columns hold."""
    places = _spread(places_in(files))
    stretches = []
    for place in places[:2] if columns else ():
        read, _ = place.read(columns, config, 0)
        stretches += [it.thinned(ROWS_PEEKED / len(it.numbers)) for it in read]
    rows = sum(len(it.numbers) for it in stretches)
    return Sample(stretches, rows, False, rows)


def _read(
    columns: list[str], config: Config, most_bytes: int, place: Place
) -> tuple[list[Stretch], bool] | InputError:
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
