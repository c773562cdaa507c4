"""Cutting a column of numbers into buckets of about equal frequency."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from distrec.features.layout import UNKNOWN

SAMPLE_SIZE = 1 << 15


@dataclass(frozen=True)
class Buckets:
    edges: np.ndarray
    seen: bool
    """False if training had no finite value, and so has taught no bucket anything."""

    @property
    def size(self) -> int:
        return len(self.edges) + 2

    def codes(self, numbers: np.ndarray) -> np.ndarray:
        buckets = 1 + np.searchsorted(self.edges, numbers)
        return np.where(np.isfinite(numbers) & self.seen, buckets, UNKNOWN).astype(np.int32)

    def identities(self, codes: np.ndarray) -> np.ndarray:
        return codes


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
        values, counts = np.unique(self._numbers, return_counts=True)
        cuts = np.arange(len(values) - 1)
        if len(values) > most:
            # One value fills one bucket at most, so that a column of mostly zeros keeps its tail.
            mass = counts.astype(float)
            for _ in range(most):
                mass = np.minimum(mass, mass.sum() / most)
            middles = np.cumsum(mass) - mass / 2
            cuts = np.flatnonzero(np.diff(middles * most // mass.sum()))
        # Midway between two values, an edge is safe from their rounding to float32 or text.
        return Buckets(values[cuts] / 2 + values[cuts + 1] / 2, seen=len(values) > 0)
