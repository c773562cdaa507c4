"""Reading CSV and TSV files, and explaining a wrong header. Cells come as typed, so "007" is not 7."""

import atexit
import csv
import io
import re
import time
import weakref
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from distrec import storage
from distrec.errors import InputError
from distrec.readers.formats import NULLS, SEPARATORS, Dialect, compression_of, suffix_of
from distrec.readers.text_cells import QuoteCheck

ANY_SEPARATOR = "[,;\t|\x01]"
BLOCK_BYTES, MAX_ROW_BYTES = 1 << 22, 1 << 26
LINES_LOOKED_AT = 20
_SEPARATORS = ",;\t|\x01 "
_LONG_SEPARATORS = ("::", "||", "~|~", "|~|", "@@", "^^")
_NUMBER = re.compile(r"[-+]?\.?\d[\d.,]*([eE][-+]?\d+)?")
_DIGIT = re.compile(r"\d")
_LIBSVM = re.compile(r"[-+]?[\d.,]+(\s+qid:\d+)?(\s+\d+(:\d+)?:[-+\d.eE]+)+(\s*#.*)?")

_handlers: weakref.WeakSet[Callable] = weakref.WeakSet()


@dataclass(frozen=True)
class Header:
    path: str
    names: tuple[str, ...]
    dialect: Dialect
    """With the separator that this file has."""
    lines_above: int


def read_header(path: str, dialect: Dialect) -> Header:
    with closing(_lines(path, dialect)) as lines:
        first = next(lines, "")
        if "\ufffd" in first or "\0" in first:
            raise UnicodeError
        declared = re.fullmatch(r'"?sep=([\x01-\x7f])"?[,;\t]*', first.rstrip("\r\n"))  # As Excel reads it.
        separator = declared[1] if declared else dialect.separator or SEPARATORS.get(suffix_of(path), ",")
        quoting: Any = csv.QUOTE_NONE if dialect.quoted is False else csv.QUOTE_MINIMAL
        rows = csv.reader(lines if declared else chain([first], lines), delimiter=separator, quoting=quoting)
        lines_above = int(bool(declared))
        for row in rows:
            if any(names := tuple(name.strip() for name in row)):
                return Header(path, names, replace(dialect, separator=separator), lines_above)
            lines_above += 1
    return Header(path, (), dialect, 0)


def header_hint(header: Header) -> str:
    """Sentences on why the header may lack a column, with a space before them; or nothing."""
    with closing(_lines(header.path, header.dialect)) as lines:
        first = islice(lines, header.lines_above, header.lines_above + LINES_LOOKED_AT if header.names else 0)
        return _hint_for([line.rstrip("\r\n") for line in first if line.strip()], header.dialect)


def read_text(path: str, header: Header, wanted: list[str], skip_blank: bool) -> Iterator[pa.RecordBatch]:
    """With `skip_blank`, a row of nothing but separators is an empty line."""
    if not header.names:
        return
    header_rows = 1
    for batch in _checked(path, header, wanted):
        batch, header_rows = batch[header_rows:], 0 if batch.num_rows else header_rows
        if skip_blank and all(cells.null_count for cells in batch.columns):
            filled = sum(cells.is_valid().to_numpy(False) for cells in batch.columns)
            batch = batch.filter(pa.array(filled > 0))
        batch = batch.select(wanted)
        yield pa.record_batch(list(map(_trimmed, batch.columns)), wanted) if wanted else batch


@contextmanager
def _open(path: str) -> Iterator[pa.NativeFile]:
    # Arrow reads ahead in a thread, which must not still hold a Python file when a command ends early.
    with pa.OSFile(path) if storage.is_local(path) else storage.open_file(path) as raw:
        yield pa.input_stream(raw, compression=compression_of(path))


def _lines(path: str, dialect: Dialect) -> Generator[str]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))  # For the readers of these lines.
    with _open(path) as stream:
        text = io.TextIOWrapper(stream, dialect.encoding, errors="replace", newline="")
        yield text.readline(BLOCK_BYTES).removeprefix("\ufeff")
        while line := text.readline(MAX_ROW_BYTES):
            yield line


def _checked(path: str, header: Header, wanted: list[str]) -> Iterator[pa.RecordBatch]:
    """All rows, of which the header is the first."""
    if header.dialect.quoted is not None:
        yield from _rows_of_any_length(path, header, wanted)
        return
    with closing(_lines(path, header.dialect)) as lines:
        quotes = QuoteCheck(path, header.names, header.dialect, lines)
        for batch in _rows_of_any_length(path, header, wanted):
            quotes.check(batch)
            yield batch


def _rows_of_any_length(path: str, header: Header, wanted: list[str]) -> Iterator[pa.RecordBatch]:
    """Arrow needs each row to fit a block. Large blocks take memory, so they are a second attempt."""
    done = 0
    for block_bytes in (BLOCK_BYTES, MAX_ROW_BYTES):
        known = done
        try:
            for batch in _parse(path, header, wanted, block_bytes):
                fresh, known = batch[known:], max(known - batch.num_rows, 0)
                done += fresh.num_rows
                yield fresh
            return
        except pa.ArrowInvalid as error:
            if "straddl" not in str(error):
                raise
    raise InputError(
        f"{path}: row {done + 1:,} is longer than {MAX_ROW_BYTES >> 20} MB, or opens a quote that is never "
        "closed. Mend the row, or write the file as Parquet."
    )


def _parse(path: str, header: Header, wanted: list[str], block_bytes: int) -> Iterator[pa.RecordBatch]:
    dialect, uneven = header.dialect, []

    def on_uneven(row: pa.csv.InvalidRow) -> str:
        if not row.text.strip(f" \t\r\n\x1a{dialect.separator}"):
            return "skip"
        uneven.append(row)
        return "error"

    _handlers.add(on_uneven)
    reading = pa.csv.ReadOptions(
        use_threads=False,
        block_size=block_bytes,
        skip_rows=header.lines_above,
        column_names=header.names,
        encoding=dialect.encoding,
    )
    parsing = pa.csv.ParseOptions(
        delimiter=dialect.separator,
        quote_char=False if dialect.quoted is False else '"',
        escape_char="\\" if dialect.quoted == "backslash" else False,
        newlines_in_values=True,
        invalid_row_handler=on_uneven,
    )
    types = {name: pa.string() if name in wanted else pa.binary() for name in header.names}
    converting = pa.csv.ConvertOptions(column_types=types, null_values=NULLS, strings_can_be_null=True)
    try:
        with _open(path) as stream:
            yield from pa.csv.open_csv(stream, reading, parsing, converting)
    except pa.ArrowInvalid:
        if not uneven:
            raise
        row = uneven[0]
        hint = f"Mend the row or, if its quotes are ordinary characters, {dialect.hint('quoted', 'false')}"
        if '\\"' in row.text:
            hint = f"If quotes are escaped as Spark does it, {dialect.hint('quoted', 'backslash')}"
        raise InputError(
            f"{path}: row {row.number} has {row.actual_columns} cells, and the header has "
            f"{row.expected_columns}: {row.text[:80]!r}. {hint if chr(34) in row.text else 'Mend the row'}."
        ) from None


@atexit.register
def _wait_for_arrow() -> None:
    """One of Arrow's threads lets go of a handler. Should Python be ending by then, the process aborts."""
    deadline = time.monotonic() + 0.2
    while _handlers and time.monotonic() < deadline:
        time.sleep(0.001)


def _trimmed(cells: pa.Array) -> pa.Array:
    """Spaces beside a separator are layout, as in `7, 12`."""
    trimmed = pc.ascii_trim_whitespace(cells)
    if trimmed.equals(cells):
        return cells
    return pc.if_else(pc.is_in(trimmed, pa.array(NULLS)), None, trimmed)


def _hint_for(lines: list[str], dialect: Dialect) -> str:
    """Sentences with a space before them, or nothing. `lines` are the file's first that are not blank."""
    if not lines:
        return " It is empty."
    first = lines[0].strip()
    if re.match(r'\[?\s*{\s*("|$)|\[$', first):
        return " It seems to be JSON. Convert it to Parquet or CSV."
    if 2 * sum(bool(_LIBSVM.fullmatch(line.strip())) for line in lines) > len(lines):
        return (
            " It is in libsvm's format, whose features have numbers and no names. Write it as CSV or "
            "Parquet, with a named column for the label and for each feature."
        )
    separator = _separator_of(lines, dialect)
    rows, hints = _split(lines, separator, dialect), []
    if len(separator) > 1:
        hints.append(
            f"Its cells are separated by {separator!r}, and a separator must be one character. Replace each "
            "by a tab, and save the file as .tsv."
        )
    elif separator != dialect.separator:
        name = "tab" if separator == "\t" else repr(separator)
        hints.append(f"It has another separator: {dialect.hint('separator', name)}.")
    if above := _lines_above_header(rows):
        hints.append(
            f"Its first line must be the header, and is {first[:60]!r}. Delete what is above "
            f"{lines[above][:60]!r}."
        )
    elif _is_row(rows[0], rows[1:]):
        hints.insert(
            0,
            f"Its first line, {first[:60]!r}, is a row, and a text file needs a header. Add a first line "
            f"that names its {len(rows[0]):,} columns.",
        )
    return "".join(f" {hint}" for hint in hints)


def _separator_of(lines: list[str], dialect: Dialect) -> str:
    """The present one, unless another splits nearly all the lines into the same greater number of cells."""

    def cells_each(separator: str) -> int:
        counts = [len(row) for row in _split(lines, separator, dialect)]
        usual = max(counts, key=lambda count: (counts.count(count), count))
        # Titles may stand above a header. Spaces are in much else, so they must split every line.
        start = 0 if separator == " " else counts.index(usual)
        return usual if set(counts[start:]) == {usual} else 0

    present = str(dialect.separator)
    if long := next((mark for mark in _LONG_SEPARATORS if all(mark in line for line in lines)), None):
        return long if cells_each(long) > 1 and long not in present * 2 else present
    others = _SEPARATORS if cells_each(present) < 2 else _SEPARATORS.replace(" ", "")
    best = max((present, *others), key=lambda mark: (cells_each(mark) > 1, mark != " ", cells_each(mark)))
    return best if cells_each(best) > 1 else present


def _split(lines: list[str], separator: str, dialect: Dialect) -> list[list[str]]:
    if len(separator) > 1 or dialect.quoted is False:
        return [line.split(separator) for line in lines]
    return list(csv.reader(lines, delimiter=separator))


def _lines_above_header(rows: list[list[str]]) -> int:
    """A title fills fewer cells than the header below it, which has a name in each."""
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    place = filled.index(max(filled))
    is_title = place and all(2 * count <= filled[place] for count in filled[:place])
    return place if is_title and not _is_row(rows[place], rows[place + 1 :]) else 0


def _is_row(first: list[str], later: list[list[str]]) -> bool:
    """A header has a word above numbers or codes. A row has numbers, or cells that come again below."""
    has_number = repeats = False
    for place, cell in enumerate(map(str.strip, first)):
        below = [row[place].strip() for row in later if len(row) == len(first) and row[place].strip()]
        is_number = bool(_NUMBER.fullmatch(cell))
        for looks_like in (_NUMBER.fullmatch, _DIGIT.search):
            if cell not in NULLS and below and not looks_like(cell) and all(map(looks_like, below)):
                return False
        has_number, repeats = has_number or is_number, repeats or cell in below
    return has_number or repeats
