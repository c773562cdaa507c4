"""Cutting a column of numbers into buckets of about equal frequency."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from distrec.features.layout import UNKNOWN
from distrec.features.time_units import in_unit, refuse_times_for_days, time_unit
from distrec.features.times import EARLIEST, FIRST_DAY, LAST_DAY, LATEST

SAMPLE_SIZE = 1 << 15


@dataclass(frozen=True)
class Buckets:
    edges: np.ndarray
    seen: bool
    """False if training had no finite value, and so has taught no bucket anything."""
    per_second: float = 0.0
    """If the numbers are times, how many of their unit make a second."""
    earliest: float = 0.0
    """The first of those times, in seconds."""

    @property
    def size(self) -> int:
        return len(self.edges) + 2

    def codes(self, numbers: np.ndarray) -> np.ndarray:
        buckets = 1 + np.searchsorted(self.edges, self.in_own_unit(numbers))
        return np.where(np.isfinite(numbers) & self.seen, buckets, UNKNOWN).astype(np.int32)

    def in_own_unit(self, numbers: np.ndarray) -> np.ndarray:
        """Times in the unit that training saw. Other numbers stay as they are."""
        if self.per_second:
            return in_unit(numbers, self.per_second, self.earliest)
        if len(self.edges) and self.edges[0] >= FIRST_DAY and self.edges[-1] <= LAST_DAY:
            refuse_times_for_days(numbers)
        return numbers

    def identities(self, codes: np.ndarray) -> np.ndarray:
        return codes


def stored_buckets(edges: np.ndarray, **stored: Any) -> Buckets:
    """Format 1 stored no unit, so there it follows from the edges, if they are all times in one."""
    if "per_second" not in stored:
        per_second, earliest = time_unit(edges)
        if per_second and edges[0] >= EARLIEST * per_second and edges[-1] < LATEST * per_second:
            stored |= {"per_second": per_second, "earliest": earliest}
    return Buckets(edges, **stored)


class Sample:
    """The finite values of the rows that drew the lowest lots, however the rows were divided up."""

    def __init__(self) -> None:
        self._numbers = np.empty(0)
        self._lots = np.empty(0, np.uint64)

    def add(self, numbers: np.ndarray, lots: np.ndarray) -> None:
        finite = np.isfinite(numbers)
        self._numbers = np.concatenate([self._numbers, numbers[finite]])
        self._lots = np.concatenate([self._lots, lots[finite]])
        if len(self._lots) > SAMPLE_SIZE:
            lowest = np.argpartition(self._lots, SAMPLE_SIZE)[:SAMPLE_SIZE]
            self._numbers, self._lots = self._numbers[lowest], self._lots[lowest]

    def merge(self, other: Self) -> None:
        self.add(other._numbers, other._lots)

    def buckets(self, most: int) -> Buckets:
        uncut = Buckets(np.empty(0), len(self._numbers) > 0, *time_unit(self._numbers))
        values, counts = np.unique(uncut.in_own_unit(self._numbers), return_counts=True)
        cuts = np.arange(len(values) - 1)
        if len(values) > most:
            # One value fills one bucket at most, so that a column of mostly zeros keeps its tail.
            mass = counts.astype(float)
            for _ in range(most):
                mass = np.minimum(mass, mass.sum() / most)
            middles = np.cumsum(mass) - mass / 2
            cuts = np.flatnonzero(np.diff(middles * most // mass.sum()))
        # Midway between two values, an edge is safe from their rounding to float32 or text.
        return replace(uncut, edges=values[cuts] / 2 + values[cuts + 1] / 2)
