"""The sums behind counters: each key's decayed rows and labels, as of any moment.

Decayed sums merge, so what a key had at some time is the sum of what any tables and timelines know of it.
A table has only totals, and serves times past its end. A timeline has its rows, and serves any.
"""

from dataclasses import dataclass
from typing import Self

import numba
import numpy as np

from distrec.features.keys import KeyIndex, read_only

HALF_LIVES = np.array([600.0, 7200.0, 86_400.0, np.inf])
_RATES = 1 / HALF_LIVES
NO_KEY = -1
# The columns of sums: by half-life the rows' weight, and its product with their surpluses. Then the
# seconds since the key's first row, its last one, and its last one with a surplus above zero.
LIVES = len(HALF_LIVES)
FIRST, LAST, LAST_GOOD = range(2 * LIVES, 2 * LIVES + 3)
_NOTHING = np.array([0.0] * 2 * LIVES + [-np.inf, np.inf, np.inf])
TOTALS = np.dtype([("key", "<i8"), ("sums", "<f4", len(_NOTHING)), ("idle_runs", "<i4")])


def no_sums(keys: np.ndarray) -> np.ndarray:
    """Those of keys [rows, counters] that have no rows, for tables and timelines to add to."""
    return np.tile(_NOTHING, (*keys.shape, 1))


@dataclass(frozen=True)
class Events:
    """Labelled rows, as counters see them."""

    keys: np.ndarray
    """[rows, counters]"""
    times: np.ndarray
    weights: np.ndarray
    surpluses: np.ndarray
    """Each label less the one expected of its row."""
    fingerprints: np.ndarray
    """Rows that share one are copies, and count once."""

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, rows: np.ndarray) -> "Events":
        return Events(*(column[rows] for column in vars(self).values()))

    @classmethod
    def joined(cls, parts: list["Events"]) -> Self:
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def distinct(self) -> "Events":
        firsts = KeyIndex(self.fingerprints).find(self.fingerprints) == np.arange(len(self))
        return self if firsts.all() else self[firsts]


class Timeline:
    """For each key, its running sums after each of its rows."""

    def __init__(self, events: Events) -> None:
        events = events[np.argsort(events.times, kind="stable")]
        self.end = events.times.max(initial=-np.inf)
        self._index = KeyIndex(keys := events.keys.reshape(-1))
        self._bounds, self._times, self._sums = _running_sums(
            self._index.find(keys), events.keys.shape[1], events.times, events.weights, events.surpluses
        )

    @property
    def keys(self) -> np.ndarray:
        keys = self._index.keys[np.diff(self._bounds) > 0]
        return keys[keys != NO_KEY]

    def add_to(self, sums: np.ndarray, keys: np.ndarray, times: np.ndarray, cutoffs: np.ndarray) -> None:
        """Add the rows from before each cutoff, as they stand at each time."""
        if len(self._times):
            groups = self._index.find(keys.reshape(-1)).reshape(keys.shape)
            _add_running(
                sums, groups, *map(read_only, (times, cutoffs)), self._bounds, self._times, self._sums
            )


@dataclass(frozen=True)
class CounterTable:
    parts: list[np.ndarray]
    """Of `TOTALS`, all in order of key. They may be mapped files."""
    end: float = -np.inf
    """The time that the sums stand at."""

    def add_to(self, sums: np.ndarray, keys: np.ndarray, times: np.ndarray) -> None:
        """No time may be before `end`."""
        keys, waits = read_only(keys), times - self.end
        for part in self.parts:
            _add_totals(sums, keys, waits, read_only(part))

    def plus(self, timeline: Timeline, end: float) -> "CounterTable":
        """The totals of both, at a time that neither is past."""
        added = timeline.keys
        keys = np.unique(np.concatenate([added, *(part["key"] for part in self.parts)]))
        sums, times = no_sums(keys[:, None]), np.full(len(keys), end)
        self.add_to(sums, keys[:, None], times)
        timeline.add_to(sums, keys[:, None], times, np.full(len(keys), np.inf))
        totals = np.zeros(len(keys), TOTALS)
        totals["key"], totals["sums"] = keys, sums[:, 0]
        for part in self.parts:
            totals["idle_runs"][np.searchsorted(keys, part["key"])] = part["idle_runs"]
            totals["idle_runs"][np.searchsorted(keys, added)] = 0
        return CounterTable([totals], end)


@numba.njit(cache=True, nogil=True)
def _running_sums(
    groups: np.ndarray, counters: int, times: np.ndarray, weights: np.ndarray, surpluses: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each key's entries lie together in order of time, from the bound that its group indexes."""
    bounds = np.zeros(len(groups) + 1, np.int32)
    for group in groups:
        bounds[group + 1] += 1
    bounds = np.cumsum(bounds).astype(np.int32)
    free, rows = bounds.copy(), np.empty(len(groups), np.int32)
    for entry, group in enumerate(groups):
        rows[free[group]] = entry // counters
        free[group] += 1
    ordered, sums = times[rows], np.empty((len(rows), len(_NOTHING)), np.float32)
    running = _NOTHING.copy()
    for group in range(len(groups)):
        for entry in range(bounds[group], bounds[group + 1]):
            if entry == bounds[group]:
                running[:LAST], running[LAST_GOOD] = 0, np.inf
            wait, row = ordered[entry] - ordered[max(entry - 1, bounds[group])], rows[entry]
            for life in range(LIVES):
                decay = _decay(wait, life)
                running[life] = running[life] * decay + weights[row]
                running[LIVES + life] = running[LIVES + life] * decay + weights[row] * surpluses[row]
            running[FIRST], running[LAST] = running[FIRST] + wait, 0
            running[LAST_GOOD] = 0 if surpluses[row] > 0 else running[LAST_GOOD] + wait
            for column in range(len(running)):
                sums[entry, column] = running[column]
    return bounds, ordered, sums


@numba.njit(cache=True, nogil=True)
def _add_running(
    sums: np.ndarray,
    groups: np.ndarray,
    times: np.ndarray,
    cutoffs: np.ndarray,
    bounds: np.ndarray,
    entry_times: np.ndarray,
    running: np.ndarray,
) -> None:
    for row in range(len(groups)):
        for counter in range(groups.shape[1]):
            group = groups[row, counter]
            if group >= 0:
                entry = _last_below(entry_times, bounds[group], bounds[group + 1], cutoffs[row])
                if entry >= bounds[group]:
                    _add(sums[row, counter], running[entry], times[row] - entry_times[entry])


@numba.njit(cache=True, nogil=True)
def _add_totals(sums: np.ndarray, keys: np.ndarray, waits: np.ndarray, totals: np.ndarray) -> None:
    stored = totals["key"]
    for row in range(len(keys) if len(stored) else 0):
        for counter in range(keys.shape[1]):
            key = keys[row, counter]
            if stored[0] <= key <= stored[-1]:
                entry = _last_below(stored, 0, len(stored), key) + 1
                if stored[entry] == key:
                    _add(sums[row, counter], totals[entry]["sums"], waits[row])


@numba.njit(inline="always")
def _add(sums: np.ndarray, earlier: np.ndarray, wait: float) -> None:
    for life in range(LIVES):
        decay = _decay(wait, life)
        sums[life] += earlier[life] * decay
        sums[LIVES + life] += earlier[LIVES + life] * decay
    sums[FIRST] = max(sums[FIRST], earlier[FIRST] + wait)
    sums[LAST] = min(sums[LAST], earlier[LAST] + wait)
    sums[LAST_GOOD] = min(sums[LAST_GOOD], earlier[LAST_GOOD] + wait)


@numba.njit(inline="always")
def _decay(wait: float, life: int) -> float:
    halvings = wait * _RATES[life]
    return 1.0 if halvings == 0 else 0.0 if halvings > 60 else np.exp2(np.float32(-halvings))


@numba.njit(inline="always")
def _last_below(values: np.ndarray, start: int, stop: int, limit: float) -> int:
    """The last place in a sorted, non-empty range whose value is below the limit; or `start - 1`."""
    count = stop - start
    while count > 1:
        half = count >> 1
        start, count = start + half * (values[start + half - 1] < limit), count - half
    return start - 1 + (values[start] < limit)
