"""The cells of text files that Arrow would misread: stray quotes, and numbers as locales spell them."""

import csv
import re
from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from distrec.config import Config
from distrec.errors import InputError
from distrec.features.parsing.columns import naming
from distrec.readers.formats import NULLS, Dialect

_ROWS_COMPARED = 100

_SCIENTIFIC = r"^-?\d(\.\d+[eE]\+?|[eE]\+)\d{1,2}$"
# Excel and printf keep six or seven digits. Spark's 1.2345678E7 and R's 1e+05 are exact.
_ROUNDED = r"E\+|\.\d{3,6}e\+"
_WITH_COMMA = r"^[-+]?[\d.]+,[\d.,]+([eE][-+]?\d+)?$"
_GROUPERS = " '\u2019\u00a0\u202f"


class QuoteCheck:
    """Finds quotes that Arrow forgives and misreads: one that opens by accident, and Spark's escaped ones.

    It checks each batch in turn, but cells only raise a suspicion. The file's `lines` are then read, and it
    is refused if it breaks the rules of CSV there, or is just as much a table with no quoting at all.
    """

    def __init__(self, path: str, names: tuple[str, ...], dialect: Dialect, lines: Iterable[str]) -> None:
        self._path, self._names, self._dialect = path, names, dialect
        self._separator = str(dialect.separator)
        self._strict_rows, self._rows_checked, self._rows = self._read_strictly(lines), 0, 0

    def check(self, batch: pa.RecordBatch) -> None:
        self._rows += batch.num_rows
        suspects = {
            place: rows for place, cells in enumerate(batch.columns) if (rows := self._suspects(cells, place))
        }
        if suspects or any(map(_seems_escaped, batch.columns)):
            while self._rows_checked < self._rows and next(self._strict_rows, False):
                self._rows_checked += 1
        # A stray quote that another happens to close, as the inches of `12"` do, leaves valid CSV. One cell
        # that cannot be rows shows that the quotes are meant.
        cells = [(row, place) for place, rows in suspects.items() for row in rows]
        if cells and self._are_rows(batch, [row for row, _ in cells]):
            row, place = cells[0]
            raise InputError(
                f"{self._path}: a cell of {self._names[place]!r} opens a quote and holds lines that are just "
                f"like rows: {_texts(batch[place][row : row + 1])[0][:40]!r}. If quotes are ordinary "
                f"characters here, {self._dialect.hint('quoted', 'false')}; if the cell is right, true."
            )

    def _suspects(self, cells: pa.Array, place: int) -> list[int]:
        """The rows whose cell has the separators to end one row and to begin another."""
        content = _content(cells)
        if b"\n" not in content and b"\r" not in content:
            return []
        broken = pc.match_substring_regex(cells, r"[\r\n]\s*\S")
        enough = pc.greater_equal(pc.count_substring(cells, self._separator), len(self._names) - 1)
        return pc.indices_nonzero(pc.and_(broken, enough)).to_pylist()

    def _read_strictly(self, lines: Iterable[str]) -> Iterator[bool]:
        """Yields once for each row."""
        row_lines: list[str] = []

        def remembered() -> Iterator[str]:
            for line in lines:
                row_lines.append(line)
                yield line

        rows = csv.reader(remembered(), delimiter=self._separator, strict=True)
        while True:
            row_lines.clear()
            try:
                if len(next(rows)) == len(self._names):
                    yield True
            except StopIteration:
                return
            except csv.Error:
                self._refuse_row(row_lines, rows.line_num - len(row_lines) + 1)
                yield True

    def _refuse_row(self, lines: list[str], first_line: int) -> None:
        """Within one line, text after a closing quote loses no row, as in `"Heroes" season 2`."""
        cells = next(csv.reader(lines[:1], delimiter=self._separator, quoting=csv.QUOTE_NONE))
        place = max((place for place, cell in enumerate(cells) if cell.startswith('"')), default=0)
        cell = f"a cell of {self._names[place]!r}" if len(cells) == len(self._names) else "a cell"
        start = f"{self._path}, line {first_line:,}: {cell}"
        if any('\\"' in line for line in lines):
            raise InputError(
                f"{start} escapes quotes as Spark does: {lines[0].strip()[:80]!r}. To read those, "
                f"{self._dialect.hint('quoted', 'backslash')}."
            )
        if len(lines) > 1:
            raise InputError(
                f"{start} opens a quote that is not properly closed, and so takes in {len(lines) - 1:,} more "
                f"lines: {lines[0].strip()[:80]!r}. Mend the line or, if quotes are ordinary characters "
                f"here, {self._dialect.hint('quoted', 'false')}."
            )

    def _are_rows(self, batch: pa.RecordBatch, rows: list[int]) -> bool:
        """Whether each of these rows, read with no quoting, is several like the others."""
        lines: list[list[str]] = []
        for row in rows:
            text = self._separator.join(_texts(cells[row : row + 1])[0] for cells in batch.columns)
            unquoted = [line.split(self._separator) for line in re.split(r"[\r\n]+", text) if line.strip()]
            if any(len(line) != len(self._names) for line in unquoted):
                return False
            if len(lines := lines + unquoted) > _ROWS_COMPARED:
                break
        return _are_like(lines, [_texts(cells[1:][-_ROWS_COMPARED:]) for cells in batch.columns])


def with_plain_numbers(batch: pa.RecordBatch, config: Config, dialect: Dialect) -> pa.RecordBatch:
    numbers = {config.data.label, config.data.weight, config.data.time}
    numbers |= {name for name, feature in config.features.items() if feature.kind == "number"}
    columns = batch.columns
    for place, name in enumerate(batch.schema.names):
        with naming(f"column {name!r}"):
            if name in (config.user.id, config.item.id):
                columns[place] = _plain_ids(batch[place])
            elif name in numbers:
                columns[place] = plain_decimals(batch[place], dialect)
    return pa.record_batch(columns, batch.schema.names) if columns else batch


def plain_decimals(cells: pa.Array, dialect: Dialect) -> pa.Array:
    if dialect.decimal is None:
        if _has_any(cells, b",") and (unclear := cells.filter(pc.match_substring_regex(cells, _WITH_COMMA))):
            raise InputError(
                f"holds numbers such as {unclear[0].as_py()!r}. If the comma is the decimal mark, "
                f"{dialect.hint('decimal', ',')} and if it groups thousands, {dialect.hint('decimal', '.')}"
            )
        return cells
    mark, group = dialect.decimal, f"[{_GROUPERS}{'.' if dialect.decimal == ',' else ','}]"
    grouped = pc.match_substring_regex(cells, rf"^[-+]?[1-9]\d{{0,2}}({group}\d{{3}})+([{mark}]\d*)?$")
    cells = pc.if_else(grouped, pc.replace_substring_regex(cells, group, ""), cells)
    return pc.replace_substring(cells, mark, ".")


def _are_like(lines: list[list[str]], columns: list[list[str]]) -> bool:
    """Whether most of the lines have numbers, and spaces after a separator, where the other rows do."""
    wordiest = [max(map(_wordiness, filter(None, cells)), default=2) for cells in columns]
    spaced = any(cell.startswith(" ") for cells in columns for cell in cells)
    alike = sum(
        all(_wordiness(cell) <= most for cell, most in zip(line, wordiest, strict=True))
        and (spaced or not all(cell.startswith(" ") for cell in line[1:] or [""]))
        for line in lines
    )
    return 2 * alike > len(lines)


def _wordiness(cell: str) -> int:
    """0 for a number, 1 for a code such as `user-17`, and 2 for anything else."""
    if cell.strip() in NULLS or re.fullmatch(r"[-+\d\s.,eE]+", cell):
        return 0
    return 1 if re.fullmatch(r"\s*\S+\s*", cell) and re.search(r"\d", cell) else 2


def _seems_escaped(cells: pa.Array) -> bool:
    r"""Read as plain CSV, Spark's "12\" single" ends at the escaped quote and keeps the last one."""
    if cells.type != pa.string() or b"\\" not in _content(cells):
        return False
    return bool(pc.any(pc.match_substring_regex(cells, r'^[^"]*\\([^"].*)?"$')).as_py())


def _content(cells: pa.Array) -> bytes:
    """Searching this is far quicker than searching each cell."""
    return (cells.buffers()[2] or pa.py_buffer(b"")).to_pybytes()


def _texts(cells: pa.Array) -> list[str]:
    return [(cell or b"").decode(errors="replace") for cell in cells.cast(pa.binary()).to_pylist()]


def _plain_ids(cells: pa.Array) -> pa.Array:
    if not _has_any(cells, b".+"):
        return cells
    scientific = pc.match_substring_regex(cells, _SCIENTIFIC).fill_null(False)
    spelt = cells.filter(scientific)
    numbers = spelt.cast(pa.float64())
    inexact = pc.or_(pc.greater_equal(pc.abs(numbers), 2.0**53), pc.not_equal(numbers, pc.floor(numbers)))
    if rounded := spelt.filter(pc.or_(inexact, pc.match_substring_regex(spelt, _ROUNDED))):
        raise InputError(
            f"holds IDs such as {rounded[0]}, which have lost digits, as they do in a spreadsheet. "
            "Export them again as text or integers."
        )
    return pc.replace_with_mask(cells, scientific, numbers.cast(pa.int64()).cast(cells.type))


def _has_any(cells: pa.Array, characters: bytes) -> bool:
    content = _content(cells)
    return any(character in content for character in characters)
