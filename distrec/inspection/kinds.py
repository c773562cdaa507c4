"""Which kind of feature a column is, by its values."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from distrec.config import Feature
from distrec.errors import InputError
from distrec.features.columns import as_lists, as_numbers, as_times, as_vectors, as_words
from distrec.features.nesting import is_list, is_spark_vector
from distrec.inspection import names
from distrec.inspection.names import suggests

FEW_VALUES = 32
CELLS_JUDGED = 5000
SEPARATORS = ("|", ";", "^", "\x02", "\x03", ",", " ")
# 1990 to 2096: in seconds down to nanoseconds, and as days such as 20270131.
EPOCH_RANGES = [(6.3e8 * 1000**power, 4e9 * 1000**power) for power in range(4)]
TIME_RANGES = [*EPOCH_RANGES, (1.99e7, 2.1e7)]
_DECIMAL_CURE = "To read them as a `number` from a text file, give its decimal mark with --decimal."

CATEGORY, NUMBER = Feature(kind="category"), Feature(kind="number")


@dataclass(frozen=True)
class Guess:
    feature: Feature
    doubt: str = ""


def guess_kind(name: str, column: pa.Array, item_keys: np.ndarray) -> Guess:
    given = column.drop_null()
    if is_list(given.type):
        return Guess(_list_kind(name, given[:CELLS_JUDGED], None, item_keys))
    if is_spark_vector(given.type):
        return Guess(Feature(kind="vector"))
    if types.is_nested(given.type):
        raise InputError(f"holds {given.type}, which no kind reads.")
    is_text = types.is_string(given.type) or types.is_large_string(given.type)
    cells = given.unique()
    if not (is_text and _share(cells, r"^0\d")):  # Leading zeros mark a code.
        with suppress(InputError):
            numbers = as_numbers(cells)
            is_time = types.is_temporal(given.type)
            return Guess(NUMBER) if is_time else _number_kind(name, np.unique(numbers[np.isfinite(numbers)]))
    if not is_text:
        return Guess(CATEGORY)
    cells = cells[:: 1 + len(cells) // CELLS_JUDGED]
    if _share(cells, r"^-?[1-9]\d{0,2}(,\d{3})*(\.\d+)?$") > 0.99 and _share(cells, ",0"):
        return Guess(CATEGORY, f"numbers with commas in them. {_DECIMAL_CURE}")
    # Lists of at most two codes look the same, so the kind is left to the rules for those.
    decimals = _share(cells, r"^-?\d+(\.\d{3})*(,\d+)?$") > 0.99 and _share(cells, ",") > 0.5
    doubt = f"perhaps numbers with a decimal comma. {_DECIMAL_CURE}" * decimals
    if not suggests(name, names.TEXT) and (separator := _separator(cells)):
        return Guess(_list_kind(name, cells, separator, item_keys), doubt)
    return Guess(Feature(kind="text") if _is_prose(name, cells) else CATEGORY, doubt)


def times_in(name: str, column: pa.Array) -> np.ndarray | None:
    """The column as times, if that is what it holds."""
    try:
        times = as_times(column)
    except (InputError, pa.ArrowException):
        return None
    if not np.isfinite(times).any() or types.is_duration(column.type):
        return None
    if types.is_temporal(column.type) or name.lower() in ("time", "timestamp", "ts"):
        return times
    try:
        numbers = as_numbers(column)
    except InputError:
        return times  # They are written out.
    low, high = np.nanmin(numbers), np.nanmax(numbers)
    # Codes can be as large as times, but they are not so close together.
    likely = suggests(name, names.TIME) or (high < 1.1 * low and not suggests(name, names.CODE))
    return times if likely and any(start <= low and high <= end for start, end in TIME_RANGES) else None


def is_written_date(column: pa.Array) -> bool:
    """Text such as 31/01/2027, whether or not it is ISO."""
    is_text = types.is_string(column.type) or types.is_large_string(column.type)
    return is_text and _share(column.drop_null()[:CELLS_JUDGED], r"^\d{1,4}[-/.]\w{1,3}[-/.]\d{2,4}\b") > 0.9


def _number_kind(name: str, distinct: np.ndarray) -> Guess:
    if len(distinct) <= 2:
        return Guess(CATEGORY)
    if (distinct != np.round(distinct)).any():
        return Guess(NUMBER)
    if suggests(name, names.CODE) or suggests(name, names.QUANTITY):
        last = next(it for it in names.words_of(name)[::-1] if suggests(it, f"{names.CODE} {names.QUANTITY}"))
        return Guess(CATEGORY if suggests(last, names.CODE) else NUMBER)
    # Encoders number their codes from 0 or 1 and leave few gaps. Counts thin out towards the top.
    numbered = -1 <= distinct.min() <= 1 and len(distinct) > distinct.max() / 3
    typical = np.median(np.abs(distinct))
    if len(distinct) <= FEW_VALUES or numbered:
        return Guess(CATEGORY)
    if typical > 1e9:  # Hashes spread over their whole range, and times do not.
        return Guess(NUMBER if 0 < distinct.max() < 1.5 * distinct.min() else CATEGORY)
    return Guess(NUMBER, "large whole numbers. If they are codes, make it a category." * bool(typical > 1e5))


def _list_kind(name: str, cells: pa.Array, separator: str | None, item_keys: np.ndarray) -> Feature:
    lists = as_lists(cells, separator)
    lengths, keys = pc.list_value_length(lists).fill_null(0).to_numpy(), lists.flatten().to_numpy()
    distinct = np.unique(keys)
    with suppress(InputError):
        numbers = as_vectors(cells, separator).flatten().drop_null().to_numpy()
        measured = (numbers % 1 > 0).any() or suggests(name, names.VECTOR)
        flags = len(distinct) == 2 and lengths.max() > 2
        if (measured or flags) and len(set(lengths) - {0}) == 1:
            return Feature(kind="vector", separator=separator)
    rows = np.repeat(np.arange(len(lengths)), lengths)
    repeating = len(np.unique(rows * len(distinct) + np.searchsorted(distinct, keys))) < 0.98 * len(keys)
    # Small codes are among the items' IDs by chance, but they do not reach many of them.
    of_items = np.isin(distinct, item_keys).sum() > max(len(distinct) / 2, len(item_keys) / 4, 100)
    ordered = suggests(name, names.SEQUENCE) or of_items or (repeating and lengths.mean() > 5)
    return Feature(kind="sequence" if ordered else "set", separator=separator)


def _separator(cells: pa.Array) -> str | None:
    """What splits the cells into numbers, or into short members that come again in other cells."""
    bracketed = _share(cells, r"(?s)^\[.*\]$") == 1
    for separator in SEPARATORS:
        if pc.mean(pc.match_substring(cells, separator)).as_py() < 0.02:
            continue
        with suppress(InputError):
            as_vectors(cells, separator)
            return separator
        members = pc.utf8_trim_whitespace(pc.split_pattern(cells, separator).flatten())
        reuse = len(members) / len(members.unique())
        if separator == " ":
            listed = reuse >= 2 and _share(members, r"^\pL[\pL_-]*\d+$") > 0.9
        else:  # Pairs such as "Lyon, France" stay below a reuse of 2.
            listed = reuse >= (2 if separator == "," else 1.2) and _share(members, r"\S+ \S+ \S+") < 0.2
        if listed or bracketed:
            return separator
    return "," if bracketed else None


def _is_prose(name: str, cells: pa.Array) -> bool:
    spaced = _share(cells, r"\pL\S* +\S*\pL|[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]{6}")
    if suggests(name, names.TEXT):
        return spaced > 0.1
    words = pc.mean(pc.list_value_length(as_words(cells))).as_py() or 0
    return spaced > 0.5 and words >= 3 and len(cells) > FEW_VALUES


def _share(cells: pa.Array, pattern: str) -> float:
    return pc.mean(pc.match_substring_regex(cells, pattern)).as_py() or 0.0
