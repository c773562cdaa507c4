"""Numbers as spreadsheets and locales spell them in text files, spelt plainly."""

import pyarrow as pa
import pyarrow.compute as pc

from distrec.config import Config
from distrec.data.dialect import Dialect
from distrec.errors import InputError
from distrec.features.columns import naming

_SCIENTIFIC = r"^-?\d(\.\d+[eE]\+?|[eE]\+)\d{1,2}$"
# Excel and printf keep six or seven digits. Spark's 1.2345678E7 and R's 1e+05 are exact.
_ROUNDED = r"E\+|\.\d{3,6}e\+"
_GROUPERS = " '\u2019\u00a0\u202f"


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


def plain_decimals(cells: pa.Array, dialect: Dialect) -> pa.Array:
    if dialect.decimal is None:
        if _has_any(cells, b",") and (
            found := cells.filter(pc.match_substring_regex(cells, r"^[-+]?[\d.]+,[\d.,]+([eE][-+]?\d+)?$"))
        ):
            raise InputError(
                f"holds numbers such as {found[0].as_py()!r}. If the comma is the decimal mark, "
                f"{dialect.cure('decimal', ',')} and if it groups thousands, {dialect.cure('decimal', '.')}"
            )
        return cells
    mark, group = dialect.decimal, f"[{_GROUPERS}{'.' if dialect.decimal == ',' else ','}]"
    grouped = pc.match_substring_regex(cells, rf"^[-+]?[1-9]\d{{0,2}}({group}\d{{3}})+([{mark}]\d*)?$")
    cells = pc.if_else(grouped, pc.replace_substring_regex(cells, group, ""), cells)
    return pc.replace_substring(cells, mark, ".")


def _has_any(cells: pa.Array, characters: bytes) -> bool:
    """Far quicker than a search of each cell."""
    content = (cells.buffers()[2] or pa.py_buffer(b"")).to_pybytes()
    return any(character in content for character in characters)
