"""Telling from its values whether a column holds measures, codes or times, also where they are text."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from distrec.config import Feature
from distrec.errors import InputError
from distrec.features.parsing.columns import as_numbers, as_times
from distrec.inspection import names
from distrec.inspection.cells import MAX_CELLS, is_text, share_matching

FEW_VALUES, MAX_COUNTS, MAX_WORDS = 32, 1000, 5
CATEGORY, NUMBER = Feature(kind="category"), Feature(kind="number")
DECIMAL_HINT = "To read them as a `number` from a text file, give its decimal mark with --decimal."

_PLAIN = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?$"
_GROUPED = r"^[-+]?\d{1,3}([%s]\d{3})*([%s]\d+)?$"
_AMOUNT = r"\d[\d.,' ]*"
_CURRENCY = r"[A-Z]{0,2}\p{Sc}|USD|EUR|GBP|JPY|CNY|INR|CHF|Rs\.?"
_DRESSED = rf"^[-+(]?(({_CURRENCY}|[<>~]) ?)?-?{_AMOUNT}(\p{{Sc}}|[%+)]|[\pL/°]{{1,8}})?$|^\d+(:\d\d){{1,2}}$"

# 1990 to 2096, in seconds down to nanoseconds.
EPOCH_RANGES = [(6.3e8 * 1000**power, 4e9 * 1000**power) for power in range(4)]
SPREADSHEET_DAYS = (32_874, 54_789)  # 1990 to 2050, counted from 1900.
MAX_STRAYS, MIN_TO_PROVE = 0.01, 32
_MONTH_TO_SECOND = ((1, 12), (1, 31), (0, 23), (0, 59), (0, 59))
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE_FORMS = (
    r"\d{1,4}[-/]\w{1,3}[-/]\d{1,4}",
    r"\d{1,2}\.\d{1,2}\.\d{4}|\d{4}\.\d{1,2}\.\d{1,2}|[0-3]\d\.[01]\d\.\d\d",
    r"\d{1,2} \d{1,2}, (19|20)\d\d",
    rf"([a-z]+,? )?({_MONTH} \d{{1,2}}(st|nd|rd|th)?|\d{{1,2}}(st|nd|rd|th|\.)? ?{_MONTH}),? ?\d{{2,4}}",
)
_WRITTEN_DATE = rf"(?i)^({'|'.join(_DATE_FORMS)})($|[ T,:])"


@dataclass(frozen=True)
class Guess:
    feature: Feature
    doubt: str = ""


def number_kind(name: str, numbers: np.ndarray) -> Guess:
    distinct, counts = np.unique(numbers[np.isfinite(numbers)], return_counts=True)
    if len(distinct) <= 2:
        return Guess(CATEGORY)
    if (distinct != np.round(distinct)).any():
        return Guess(NUMBER)
    for word in names.words_of(name)[::-1]:
        if names.suggests(word, f"{names.CODE} {names.QUANTITY}"):
            return Guess(CATEGORY if names.suggests(word, names.CODE) else NUMBER)
    span = f"whole numbers from {distinct[0]:,.0f} to {distinct[-1]:,.0f}"
    counted = Guess(NUMBER, f"{span} that thin out as counts do. If they are codes, make it a category.")
    if len(distinct) <= FEW_VALUES:  # In few rows, a count has few values too.
        scattered = -5 <= distinct[0] <= 1 and FEW_VALUES / 4 <= len(distinct) < 0.7 * distinct[-1]
        tail = counts[len(counts) // 2 :].sum() / counts.sum()
        return counted if scattered and tail < 0.3 and counts[-1] <= 2 else Guess(CATEGORY)
    # Encoders number their codes from 0 or 1 and leave few gaps.
    if -1 <= distinct[0] <= 1 and len(distinct) > distinct[-1] / 3:
        if not _thin_out(distinct, counts):
            return Guess(CATEGORY)
        # Codes that were given out by frequency thin out too, but they leave no gaps, or are very many.
        if len(distinct) > min(0.98 * distinct[-1], MAX_COUNTS):
            return Guess(CATEGORY, f"{span}. If they are counts, make it a number.")
        return counted
    typical = np.median(np.abs(distinct))
    if typical > 1e9:  # Hashes spread over their whole range, and times do not.
        return Guess(NUMBER if 0 < distinct[-1] < 1.5 * distinct[0] else CATEGORY)
    doubt = "large whole numbers. If they are codes, make it a category."
    return Guess(NUMBER, doubt if typical > 1e5 else "")


def are_clumped(numbers: np.ndarray) -> bool:
    """Whether frequent values lie beside rare ones all along the range, as codes do and measures do not."""
    counts = np.unique(numbers[np.isfinite(numbers)], return_counts=True)[1]
    if len(counts) <= FEW_VALUES:
        return False
    counts = np.delete(counts, counts.argmax())  # A measure may have one default.
    return bool(counts.mean() >= 5 and np.abs(np.diff(counts)).sum() > counts.sum())


def why_not_numbers(name: str, cells: pa.Array) -> str:
    """Of distinct cells that look meant as numbers, why training cannot read them so. Else nothing."""
    cells = pc.utf8_trim_whitespace(cells)
    wordy = pc.invert(pc.match_substring_regex(cells, r"\d.*\d|^[^#]?\d|\d$"))
    words = [cell for cell in cells.filter(wordy)[: 4 * MAX_WORDS].to_pylist() if not _is_number(cell)]
    cells = cells.filter(pc.invert(wordy))
    if len(words) > MAX_WORDS or len(cells) <= max(len(words), 2) or names.suggests(name, names.CODE):
        return ""
    plain = pc.match_substring_regex(cells, _PLAIN)
    odd = cells.filter(pc.invert(plain))
    if len(odd) and _are_grouped(cells):
        return f"numbers with their thousands grouped, such as {odd[0].as_py()!r}. {DECIMAL_HINT}"
    if len(odd) and _are_dressed(odd) and (len(cells) > FEW_VALUES or share_matching(odd, r"[.%\p{Sc}]")):
        return f"numbers such as {odd[0].as_py()!r}. Written as plain digits, they could be a `number`."
    words += odd[: MAX_WORDS + 1].to_pylist()
    numbers = cells.filter(plain)
    if not 0 < len(words) <= min(MAX_WORDS, len(numbers) / 2) or share_matching(numbers, r"^0\d+$"):
        return ""
    if len(numbers) <= FEW_VALUES and number_kind(name, as_numbers(numbers)).feature == CATEGORY:
        return ""
    return f"numbers, but for {', '.join(map(repr, words))}. With those cells empty, it could be a `number`."


def may_be_decimal_commas(cells: pa.Array) -> bool:
    """Lists of at most two codes look the same."""
    fitting, commas = share_matching(cells, r"^-?\d+(\.\d{3})*(,\d+)?$"), share_matching(cells, ",")
    return fitting > 0.99 and commas > (0 if fitting == 1 else 0.5)


def _thin_out(distinct: np.ndarray, counts: np.ndarray) -> bool:
    """Whether the highest values are far rarer than the low ones. Medians pass over one popular value."""
    frequencies = np.bincount((distinct - distinct[0]).astype(np.int64), counts)
    quarter = len(frequencies) // 4
    return bool(np.median(frequencies[-quarter:]) < np.median(frequencies[: 2 * quarter]) / 4)


def _is_number(cell: str) -> bool:
    """True of the spellings of a missing number too."""
    try:
        as_numbers(pa.array([cell]))
    except InputError:
        return False
    return True


def _are_grouped(cells: pa.Array) -> bool:
    # In a list of three-digit codes, no member is shorter and none starts with a zero.
    if not share_matching(cells, r"^[-+]?\d\d?\D\d{3}|\D0\d\d|\D\d{3}[.,]\d\d?$"):
        return False
    forms = (_GROUPED % marks for marks in ((",", "."), (".", ","), (" '\u2019\u00a0\u202f", ".,")))
    return any(share_matching(cells, form) > 0.99 for form in forms)


def _are_dressed(cells: pa.Array) -> bool:
    """With a currency, a unit or a sign of their own, of which a column has only a few."""
    dressings = pc.replace_substring_regex(cells, _AMOUNT, "").unique().to_pylist()
    bare = share_matching(cells, f"^-?{_AMOUNT}$")
    few = len({re.sub(r"[-+ ]", "", text) for text in dressings}) <= MAX_WORDS
    return few and bare < 0.5 and share_matching(cells, _DRESSED) > 0.9


def times_in(name: str, column: pa.Array) -> np.ndarray | None:
    """The column as `data.time` would read it, if times are what it holds."""
    try:
        times = as_times(column)
    except (InputError, pa.ArrowException):
        return None
    if not np.isfinite(times).any() or types.is_duration(column.type):
        return None
    if types.is_temporal(column.type) or name.lower() in ("time", "timestamp", "ts") or is_date_text(column):
        return times
    try:
        numbers = as_numbers(column)
    except InputError:
        return None
    # Zero and -1 stand for a time that was not logged, and a few clocks are simply wrong.
    given = numbers[np.isfinite(numbers)]
    logged = np.sort(given[given > 0])
    if len(logged) <= len(given) / 2:
        return None
    strays = int(MAX_STRAYS * len(logged))
    usual = np.unique(logged[strays : len(logged) - strays])
    first, last = SPREADSHEET_DAYS
    serial = names.suggests(name, names.CALENDAR) and first <= usual[0] and usual[-1] <= last
    return times if serial or _are_epochs(name, usual) or _are_calendar_digits(name, usual) else None


def is_date_text(column: pa.Array) -> bool:
    """Text such as 31/01/2027 or Jan 31, 2027, whether or not it is ISO."""
    return is_text(column) and share_matching(pc.drop_null(column)[:MAX_CELLS], _WRITTEN_DATE) > 0.9


def _are_epochs(name: str, distinct: np.ndarray) -> bool:
    low, high = distinct[0], distinct[-1]
    # Codes can be as large as times, but they are neither so close together nor all whole minutes.
    regular = high < 1.1 * low or (len(distinct) >= MIN_TO_PROVE and not (distinct % 60).any())
    likely = names.suggests(name, names.CALENDAR) or (regular and not names.suggests(name, names.CODE))
    return likely and any(start <= low and high <= end for start, end in EPOCH_RANGES)


def _are_calendar_digits(name: str, distinct: np.ndarray) -> bool:
    """A year of two or four digits, and then two for each unit: 20270131, or 27013118 for an hour."""
    digits = (len(str(int(distinct[-1]))) + 1) // 2 * 2  # The year 07 has lost its zero.
    if digits not in range(6, 15, 2) or (distinct % 1).any():
        return False
    pairs = [distinct // 10**place % 100 for place in range(digits - 2, -1, -2)]

    def fit(units: list[np.ndarray]) -> bool:
        spans = zip(units, _MONTH_TO_SECOND, strict=False)
        return len(units) <= 5 and all(low <= unit.min() <= unit.max() <= high for unit, (low, high) in spans)

    long_year = bool(np.isin(pairs[0], (19, 20)).all()) and fit(pairs[2:])
    if names.suggests(name, names.CALENDAR):
        return long_year or fit(pairs[1:])
    # Codes do not stay within the calendar for long, unless they are round numbers such as prices.
    proven = len(distinct) >= MIN_TO_PROVE and len(np.unique(pairs[2] % 10)) > 1 and fit(pairs[1:])
    return (proven or (long_year and digits >= 8)) and not names.suggests(name, names.CODE)
