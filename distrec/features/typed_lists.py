"""Lists typed into one cell: `a|b`, or in brackets as JSON, Python, NumPy, Spark and Postgres print them."""

import pyarrow as pa
import pyarrow.compute as pc

from distrec.errors import InputError
from distrec.features.nesting import read_members

_BREAK = "\x1f"
_IN_BRACKETS = r"(?s)^(\[.*\]|\{.*\})$"
_SPACED_NUMBERS = r"^((-?(\d[\d.e+-]*|inf)|nan|\.\.\.)(\s+|$))+$"
_MEMBER = r"""\s*("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[^,]+)\s*,?"""
_NO_MEMBER = ["None", "null", "NULL", "nan", "NaN", "<NA>"]


def split_cells(cells: pa.Array, separator: str | None) -> pa.Array:
    """Lists of text. An empty cell is null, and `[]` is an empty list."""
    text = pc.utf8_trim_whitespace(cells.cast(pa.large_string()))
    text = pc.if_else(pc.equal(text, ""), None, text)
    inner = pc.utf8_trim(text, "[]{} \r\n")
    printed = pc.match_substring_regex(text, _IN_BRACKETS)
    if separator not in (None, ",", " "):
        printed = pc.and_not(printed, pc.match_substring(text, separator))
    elif separator == " ":
        printed = pc.and_(printed, pc.match_substring_regex(text, "[,'\"]|\\.\\.\\."))
    if pc.all(printed, min_count=0).as_py():
        return _printed_lists(inner)
    if separator is None:
        raise InputError('holds text, not lists. Say what splits it, as in {kind: set, separator: ","}.')
    members = pc.utf8_split_whitespace(inner) if separator == " " else pc.split_pattern(inner, separator)
    lists = _tidied(inner, members)
    return pc.if_else(printed, _printed_lists(inner), lists) if pc.any(printed).as_py() else lists


def _printed_lists(inner: pa.Array) -> pa.Array:
    inner = pc.replace_substring_regex(inner, r"np\.\w+\(([^()]*)\)", r"\1")
    spaced = pc.match_substring_regex(inner, _SPACED_NUMBERS)
    if pc.any(spaced).as_py():
        inner = pc.if_else(spaced, pc.replace_substring_regex(_whole(inner), r"\s+", ","), inner)
    if pc.any(pc.match_substring_regex(inner, r"^[^'\"]*,\.\.\.,|' \.\.\. '")).as_py():
        raise InputError("holds lists that NumPy shortened with `...`. Write them whole, or as Parquet.")
    if not pc.any(pc.match_substring_regex(inner, "['\"]")).as_py():
        return _tidied(inner, pc.split_pattern(inner, ","))
    broken = pc.utf8_rtrim(pc.replace_substring_regex(inner, _MEMBER, rf"\1{_BREAK}"), _BREAK)
    return _tidied(inner, pc.split_pattern(broken, _BREAK))


def _whole(numbers: pa.Array) -> pa.Array:
    """NumPy prints 7.0 as `7.`."""
    return pc.replace_substring_regex(numbers, r"(\d)\.(\s|$)", r"\1\2")


def _tidied(inner: pa.Array, lists: pa.Array) -> pa.Array:
    def tidy(members: pa.Array) -> pa.Array:
        members = pc.ascii_trim_whitespace(members)
        return pc.if_else(pc.is_in(members, pa.array(_NO_MEMBER)), None, pc.utf8_trim(members, " '\""))

    lists, empty = read_members(lists, tidy), pc.equal(inner, "")
    return pc.if_else(empty, pa.scalar([], lists.type), lists) if pc.any(empty).as_py() else lists
