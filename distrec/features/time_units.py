"""A `number` that holds times, which one file has as timestamps and the next as milliseconds."""

import numpy as np

from distrec.errors import InputError
from distrec.features.times import EARLIEST, FIRST_DAY, LAST_DAY, LATEST, in_seconds

_PER_SECOND = np.array([1, 1e3, 1e6, 1e9])
_YEAR = 365 * 86_400
# Numbers up to this size, such as 0 and -1, stand for "never" in a column of times.
_MARKERS = 1000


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


def refuse_times_for_days(numbers: np.ndarray) -> None:
    """For a column that training saw as days such as 20270131, whose order times do not share."""
    given = numbers[np.isfinite(numbers)]
    if time_unit(given)[0]:
        raise InputError("held days such as 20270131 in training, and now holds times. Write it as it was.")


def _units(numbers: np.ndarray) -> np.ndarray:
    """For each number, the coarsest unit in which it is before 2100."""
    return _PER_SECOND[np.searchsorted(LATEST * _PER_SECOND[:-1], np.abs(numbers), side="right")]
