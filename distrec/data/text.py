"""CSV and TSV files. Cells come as they were typed, so that "007" is not 7."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from distrec import storage
from distrec.config import Data
from distrec.errors import InputError

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
BLOCK_BYTES = 1 << 22
NULLS = ["", "\\N", "NULL"]


def is_text(path: str) -> bool:
    return _suffix(path) in (".csv", ".tsv", ".txt")


def text_columns(path: str, data: Data) -> list[str]:
    with _open(path, data, {}) as reader:
        return reader.schema.names


def read_text(path: str, data: Data, header: tuple[str, ...], wanted: list[str]) -> Iterator[pa.RecordBatch]:
    types = {name: pa.string() if name in wanted else pa.binary() for name in header}
    with _open(path, data, types) as reader:
        for batch in reader:
            if data.quoted is None:
                _check_no_rows_in_cells(path, batch, _separator(path, data))
            yield batch.select(wanted)


@contextmanager
def _open(path: str, data: Data, types: dict[str, pa.DataType]) -> Iterator[pa.RecordBatchReader]:
    quote = False if data.quoted is False else '"'
    with storage.open_file(path) as raw:
        yield pa.csv.open_csv(
            pa.input_stream(raw, compression=COMPRESSIONS.get(PurePosixPath(path).suffix.lower())),
            pa.csv.ReadOptions(encoding=data.encoding, block_size=BLOCK_BYTES, use_threads=False),
            pa.csv.ParseOptions(
                delimiter=_separator(path, data),
                quote_char=quote,
                newlines_in_values=True,
                invalid_row_handler=lambda row: "error" if row.text.strip() else "skip",
            ),
            pa.csv.ConvertOptions(column_types=types, null_values=NULLS, strings_can_be_null=True),
        )


def _check_no_rows_in_cells(path: str, batch: pa.RecordBatch, separator: str) -> None:
    """A quote that opens by accident takes every row up to the next quote into one cell."""
    for name, cells in zip(batch.schema.names, batch.columns, strict=True):
        content = cells.buffers()[2]
        if content is None or b"\n" not in content.to_pybytes():
            continue
        for cell in cells.filter(pc.match_substring(cells, "\n")).cast(pa.binary()).to_pylist():
            line_breaks = sum(bool(line.strip()) for line in cell.split(b"\n")) - 1
            if cell.count(separator.encode()) >= (batch.num_columns - 1) * max(line_breaks, 1):
                start = cell[:40].decode(errors="replace")
                raise InputError(
                    f"{path}: a cell of {name!r} opens a quote and seems to hold whole rows: {start!r}. If "
                    "quotes are ordinary characters here, set data.quoted=false; if the cell is right, true."
                )


def _separator(path: str, data: Data) -> str:
    return data.separator or ("\t" if _suffix(path) == ".tsv" else ",")


def _suffix(path: str) -> str:
    name = PurePosixPath(path.lower())
    return name.with_suffix("").suffix if name.suffix in COMPRESSIONS else name.suffix
