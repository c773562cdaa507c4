"""CSV and TSV files. Cells come as they were typed, so that "007" is not 7."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import PurePosixPath
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from distrec import storage
from distrec.data.dialect import Dialect
from distrec.errors import InputError

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
SEPARATORS = {".csv": ",", ".tsv": "\t", ".tab": "\t", ".psv": "|", ".txt": ",", ".dat": ","}
ANY_SEPARATOR = "[,;\t|\x01]"
BLOCK_BYTES = 1 << 22
# Not NA or None, which are also a country's code and an ordinary category.
NULLS = ["", "\\N", "NULL", "null", "nan", "NaN", "NaT", "<NA>", "#N/A"]


@dataclass(frozen=True)
class Header:
    names: tuple[str, ...]
    dialect: Dialect
    """With the separator that this file has."""
    lines_above: int


def is_text(path: str) -> bool:
    return suffix_of(path) in SEPARATORS


def suffix_of(path: str) -> str:
    """Of the file that is left when it is decompressed."""
    name = PurePosixPath(path.lower())
    return name.with_suffix("").suffix if name.suffix in COMPRESSIONS else name.suffix


def compression_of(path: str) -> str | None:
    return COMPRESSIONS.get(PurePosixPath(path).suffix.lower())


def read_header(path: str, dialect: Dialect) -> Header:
    with _open(path) as stream:
        lines = io.TextIOWrapper(stream, dialect.encoding, errors="replace", newline="")
        first = lines.readline(BLOCK_BYTES).removeprefix("\ufeff")
        if "\ufffd" in first or "\0" in first:
            raise UnicodeError
        declared = re.fullmatch(r'"?sep=([\x01-\x7f])"?[,;\t]*', first.rstrip("\r\n"))  # As Excel reads it.
        separator = declared[1] if declared else dialect.separator or SEPARATORS.get(suffix_of(path), ",")
        quoting: Any = csv.QUOTE_NONE if dialect.quoted is False else csv.QUOTE_MINIMAL
        rows = csv.reader(lines if declared else chain([first], lines), delimiter=separator, quoting=quoting)
        lines_above = int(bool(declared))
        for row in rows:
            if any(names := tuple(name.strip() for name in row)):
                return Header(names, replace(dialect, separator=separator), lines_above)
            lines_above += 1
    return Header((), dialect, 0)


def header_cure(header: Header) -> str:
    """A sentence on why the header may lack a column, with a space before it; or nothing."""
    line = (header.dialect.separator or "").join(header.names)
    others = [it for it in ",;\t|\x01" if it != header.dialect.separator and it in line]
    if not line:
        return " It is empty."
    if line.startswith("{"):
        return " It seems to be JSON. Convert it to Parquet or CSV."
    if any(re.fullmatch(r"-?[\d.]+", cell) for cell in re.split(ANY_SEPARATOR, line)):
        return (
            f" Its first line, {line[:60]!r}, seems to be a row. A text file needs a header: in Spark, "
            'write it with .option("header", True).'
        )
    if others or len(header.names) == 1:
        likely = max(others or [";"], key=line.count)
        cure = header.dialect.cure("separator", "tab" if likely == "\t" else repr(likely))
        return f" Its first line must be the header, and is {line[:60]!r}. For another separator, {cure}."
    return " Its first line must be the header." if not all(header.names[1:]) else ""


def read_text(path: str, header: Header, wanted: list[str], skip_blank: bool) -> Iterator[pa.RecordBatch]:
    """With `skip_blank`, a row of nothing but separators is an empty line."""
    if not header.names:
        return
    dialect, header_rows = header.dialect, 1
    for batch in _parse(path, header, wanted):
        if dialect.quoted is None:
            _check_quotes(path, batch, dialect)
        batch, header_rows = batch[header_rows:], 0 if batch.num_rows else header_rows
        if skip_blank and all(cells.null_count for cells in batch.columns):
            batch = batch.filter(pa.array(sum(it.is_valid().to_numpy(False) for it in batch.columns) > 0))
        batch = batch.select(wanted)
        yield pa.record_batch(list(map(_trimmed, batch.columns)), wanted) if wanted else batch


@contextmanager
def _open(path: str) -> Iterator[pa.NativeFile]:
    # Arrow reads ahead in a thread, which must not still hold a Python file when a command ends early.
    with pa.OSFile(path) if storage.is_local(path) else storage.open_file(path) as raw:
        yield pa.input_stream(raw, compression=compression_of(path))


def _parse(path: str, header: Header, wanted: list[str]) -> Iterator[pa.RecordBatch]:
    """All rows, of which the header is the first."""
    dialect, uneven = header.dialect, []

    def on_uneven(row: pa.csv.InvalidRow) -> str:
        if not row.text.strip(f" \t\r\n\x1a{dialect.separator}"):
            return "skip"
        uneven.append(row)
        return "error"

    reading = pa.csv.ReadOptions(
        use_threads=False,
        block_size=BLOCK_BYTES,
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
        cure = f"Mend the row or, if its quotes are ordinary characters, {dialect.cure('quoted', 'false')}"
        if '\\"' in row.text:
            cure = f"If quotes are escaped as Spark does it, {dialect.cure('quoted', 'backslash')}"
        raise InputError(
            f"{path}: row {row.number} has {row.actual_columns} cells, and the header has "
            f"{row.expected_columns}: {row.text[:80]!r}. {cure if chr(34) in row.text else 'Mend the row'}."
        ) from None


def _trimmed(cells: pa.Array) -> pa.Array:
    """Spaces beside a separator are layout, as in `7, 12`."""
    trimmed = pc.ascii_trim_whitespace(cells)
    if trimmed.equals(cells):
        return cells
    return pc.if_else(pc.is_in(trimmed, pa.array(NULLS)), None, trimmed)


def _check_quotes(path: str, batch: pa.RecordBatch, dialect: Dialect) -> None:
    for name, cells in zip(batch.schema.names, batch.columns, strict=True):
        content = (cells.buffers()[2] or pa.py_buffer(b"")).to_pybytes()
        # Read as plain CSV, Spark's "12\" single" ends at the escaped quote and keeps the last one.
        suspect = cells.type == pa.string() and b"\\" in content
        if suspect and (cut := cells.filter(pc.match_substring_regex(cells, r'^[^"]*\\([^"].*)?"$'))):
            raise InputError(
                f"{path}: a cell of {name!r} seems to escape quotes as Spark does: {cut[0].as_py()[:40]!r}. "
                f"If so, {dialect.cure('quoted', 'backslash')}; if the cell is right, true."
            )
        if b"\n" not in content:
            continue
        # A quote that opens by accident takes every row up to the next quote into one cell.
        for cell in cells.filter(pc.match_substring(cells, "\n")).cast(pa.binary()).to_pylist():
            line_breaks = sum(bool(line.strip()) for line in cell.split(b"\n")) - 1
            listed = cell.startswith(b"[") and cell.rstrip().endswith(b"]")  # Snowflake indents its arrays.
            separators = cell.count(str(dialect.separator).encode())
            if separators >= (batch.num_columns - 1) * max(line_breaks, 1) and not listed:
                start = cell[:40].decode(errors="replace")
                raise InputError(
                    f"{path}: a cell of {name!r} opens a quote and seems to hold whole rows: {start!r}. If "
                    f"quotes are ordinary characters here, {dialect.cure('quoted', 'false')}; if the cell "
                    "is right, true."
                )
