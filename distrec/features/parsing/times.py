"""Times as seconds since 1970, from ISO text or numbers in any usual unit, and the unit of a column."""

from contextlib import suppress
from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distrec.errors import InputError

# The years 1980 to 2099 in seconds. No number is within them in two units.
EARLIEST, LATEST = 315_532_800, 4_102_444_800
FIRST_DAY, LAST_DAY = 19000101, 20991231
_PER_SECOND = (1e3, 1e6, 1e9)
_ALL_UNITS = np.array([1, *_PER_SECOND])
_YEAR = 365 * 86_400
# Numbers up to this size, such as 0 and -1, stand for "never" in a column of times.
_MARKERS = 1000

ISO_TIME = r"^\d{4}[-/]\d\d[-/]\d\d([T ]\d\d(:\d\d(:\d\d(\.\d+)?)?)? ?(Z|UTC|[+-]\d\d(:?\d\d)?)?)?$"
_ZONE = r"[T ]\d.*(Z|[+-]\d\d(:?\d\d)?)$"


class Scaled(NamedTuple):
    seconds: np.ndarray
    days: np.ndarray | bool = False
    """Which were days such as 20270131."""
    finer: np.ndarray | bool = False
    """Which were milli-, micro- or nanoseconds."""
    counts: np.ndarray | bool = False
    """Which are above zero and no date in any unit. They stay as they are."""


def in_seconds(numbers: np.ndarray) -> Scaled:
    low, high = numbers.min(initial=np.inf), numbers.max(initial=-np.inf)
    if low >= EARLIEST and high < LATEST:
        return Scaled(numbers)
    if low > 0 and high < FIRST_DAY:
        return Scaled(numbers, counts=True)
    for unit in _PER_SECOND:
        if low >= EARLIEST * unit and high < LATEST * unit:
            return Scaled(_divided(numbers, unit), finer=True)
    seconds, finer = numbers.copy(), np.zeros(len(numbers), bool)
    for unit in _PER_SECOND:
        if not high < EARLIEST * unit:
            matching = (numbers >= EARLIEST * unit) & (numbers < LATEST * unit)
            seconds[matching], finer = _divided(numbers[matching], unit), finer | matching
    others = (seconds > 0) & ((seconds < EARLIEST) | (seconds >= LATEST))
    # A count passes through numbers such as 20270131 too, so they are days only where none is beside them.
    spelt, (days, midnights) = numbers[others], _calendar()
    if len(spelt) and spelt.min() >= FIRST_DAY and spelt.max() <= LAST_DAY:
        places = np.searchsorted(days, spelt)
        if (days[places] == spelt).all():
            seconds[others] = midnights[places]
            return Scaled(seconds, days=others, finer=finer)
    return Scaled(seconds, finer=finer, counts=others)


def iso_timestamps(text: pa.Array) -> pa.Array | None:
    """None unless all of it is ISO times. A time with no zone is taken as UTC."""
    for with_or_without_zone in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
        with suppress(pa.ArrowInvalid):
            text[:1].cast(with_or_without_zone)  # A cast that fails is slow, and goes on to the end.
            return text.cast(with_or_without_zone)
    if not pc.all(pc.match_substring_regex(text, ISO_TIME), min_count=0).as_py():
        return None
    text = pc.replace_substring(pc.replace_substring(text, "/", "-"), "UTC", "Z")
    text = pc.replace_substring_regex(text, r"(\.\d{6})\d+| ([Z+-])", r"\1\2")
    zoned = pc.match_substring_regex(text, _ZONE)
    with_zone = pc.if_else(zoned, text, None).cast(pa.timestamp("us", "UTC")).cast(pa.timestamp("us"))
    return pc.coalesce(with_zone, pc.if_else(zoned, None, text).cast(pa.timestamp("us")))


def time_unit(numbers: np.ndarray) -> tuple[float, float]:
    """How many of these finite numbers' unit make a second, or 0 if they are no times; and their earliest."""
    numbers = numbers[np.abs(numbers) > _MARKERS]
    if not len(numbers):
        return 0.0, 0.0
    units = _units(numbers)
    unit, seconds = float(np.quantile(units, 0.5, method="lower")), numbers / units
    recent = (seconds >= EARLIEST) & (seconds < LATEST)
    # Days of birth reach back past 1970, so all that tells them from other large numbers is their bounds.
    bounded = units.max() == unit and (units == unit).mean() >= 0.98 and np.abs(seconds).max() < LATEST
    if bounded and np.median(np.abs(seconds)) >= EARLIEST / 2:
        return unit, float(seconds.min())
    return (unit, float(seconds[recent].min())) if recent.mean() >= 0.9 else (0.0, 0.0)


def in_unit(numbers: np.ndarray, per_second: float, earliest: float) -> np.ndarray:
    """Times in any unit, or as days such as 20270131, in the one that `time_unit` found."""
    units = _units(numbers)
    others = np.flatnonzero(((units != per_second) | (numbers <= LAST_DAY)) & (np.abs(numbers) > _MARKERS))
    if not len(others):
        return numbers
    seconds = numbers[others] / units[others]
    if earliest >= EARLIEST:
        days = (numbers[others] >= FIRST_DAY) & (numbers[others] <= LAST_DAY)
        seconds[days] = in_seconds(seconds[days]).seconds
        if np.nanmax(np.abs(numbers)) < _YEAR and (seconds < _YEAR).all():
            raise InputError(
                f"held times in training, and now holds numbers such as {numbers[others[0]]:g}, which are "
                "none. Write timestamps, or seconds or milliseconds since 1970."
            )
    # A mark for the far future, such as the year 9999, would read as the 1970s in the next unit.
    first = EARLIEST if earliest >= EARLIEST else earliest - 10 * _YEAR
    times = (seconds >= first) & (seconds < LATEST)
    numbers = numbers.copy()
    numbers[others[times]] = seconds[times] * per_second
    return numbers


def _divided(numbers: np.ndarray, unit: float) -> np.ndarray:
    """Nanoseconds are rounded as timestamps are, so that equal times stay equal."""
    return np.round(numbers / 1e3) / 1e6 if unit > 1e6 else numbers / unit


@cache
def _calendar() -> tuple[np.ndarray, np.ndarray]:
    """Each day as a number such as 20270131, and the second at which it starts."""
    days = pa.array(np.arange(np.datetime64("1900-01-01"), np.datetime64("2100-01-01")))
    spelt = pc.year(days).to_numpy() * 10_000 + pc.month(days).to_numpy() * 100 + pc.day(days).to_numpy()
    return spelt.astype(float), days.cast(pa.int32()).to_numpy() * 86_400.0


def _units(numbers: np.ndarray) -> np.ndarray:
    """For each number, the coarsest unit in which it is before 2100."""
    return _ALL_UNITS[np.searchsorted(LATEST * _ALL_UNITS[:-1], np.abs(numbers), side="right")]
