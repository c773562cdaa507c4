"""Telling from its values that a column holds times, in whichever form."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from distrec.errors import InputError
from distrec.features.columns import as_numbers, as_times
from distrec.inspection import names
from distrec.inspection.cell_keys import CELLS_JUDGED, is_text, share_matching

# 1990 to 2096, in seconds down to nanoseconds.
EPOCH_RANGES = [(6.3e8 * 1000**power, 4e9 * 1000**power) for power in range(4)]
SPREADSHEET_DAYS = (32_874, 54_789)  # 1990 to 2050, counted from 1900.
MOST_STRAYS, FEWEST_TO_PROVE = 0.01, 32
_MONTH_TO_SECOND = ((1, 12), (1, 31), (0, 23), (0, 59), (0, 59))
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE_FORMS = (
    r"\d{1,4}[-/]\w{1,3}[-/]\d{1,4}",
    r"\d{1,2}\.\d{1,2}\.\d{4}|\d{4}\.\d{1,2}\.\d{1,2}|[0-3]\d\.[01]\d\.\d\d",
    r"\d{1,2} \d{1,2}, (19|20)\d\d",
    rf"([a-z]+,? )?({_MONTH} \d{{1,2}}(st|nd|rd|th)?|\d{{1,2}}(st|nd|rd|th|\.)? ?{_MONTH}),? ?\d{{2,4}}",
)
_WRITTEN_DATE = rf"(?i)^({'|'.join(_DATE_FORMS)})($|[ T,:])"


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
    strays = int(MOST_STRAYS * len(logged))
    usual = np.unique(logged[strays : len(logged) - strays])
    first, last = SPREADSHEET_DAYS
    serial = names.suggests(name, names.CALENDAR) and first <= usual[0] and usual[-1] <= last
    return times if serial or _are_epochs(name, usual) or _are_calendar_digits(name, usual) else None


def is_date_text(column: pa.Array) -> bool:
    """Text such as 31/01/2027 or Jan 31, 2027, whether or not it is ISO."""
    return is_text(column) and share_matching(pc.drop_null(column)[:CELLS_JUDGED], _WRITTEN_DATE) > 0.9


def _are_epochs(name: str, distinct: np.ndarray) -> bool:
    low, high = distinct[0], distinct[-1]
    # Codes can be as large as times, but they are neither so close together nor all whole minutes.
    regular = high < 1.1 * low or (len(distinct) >= FEWEST_TO_PROVE and not (distinct % 60).any())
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
        return len(units) <= 5 and all(low <= it.min() and it.max() <= high for it, (low, high) in spans)

    long_year = bool(np.isin(pairs[0], (19, 20)).all()) and fit(pairs[2:])
    if names.suggests(name, names.CALENDAR):
        return long_year or fit(pairs[1:])
    # Codes do not stay within the calendar for long, unless they are round numbers such as prices.
    proven = len(distinct) >= FEWEST_TO_PROVE and len(np.unique(pairs[2] % 10)) > 1 and fit(pairs[1:])
    return (proven or (long_year and digits >= 8)) and not names.suggests(name, names.CODE)
