"""Cutting validation and test rows from the training files.

Each row has a rank: its time if there is one, and then a lot drawn from its row number. The rows of
highest rank are the test part, and the next the validation part. The run's seed plays no part, so
runs with different seeds are judged on the same rows.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from distrec.config import Data
from distrec.hashing import random_bits


def ranks(times: np.ndarray | None, numbers: np.ndarray) -> np.ndarray:
    """Complex numbers, because NumPy orders those by one part and then by the other."""
    lots = (random_bits(numbers, "split") >> np.uint64(11)).astype(np.float64)
    return 1j * lots if times is None else times + 1j * lots


@dataclass(frozen=True)
class Split:
    lowest_ranks: tuple[tuple[str, complex], ...]
    """Each cut part, with the rank at which it starts, from the lowest."""

    def parts_of(self, row_ranks: np.ndarray) -> dict[str, np.ndarray]:
        """For each part, which of the rows are in it."""
        names = ["train", *(name for name, _ in self.lowest_ranks)]
        places = np.searchsorted([rank for _, rank in self.lowest_ranks], row_ranks, side="right")
        return {name: places == place for place, name in enumerate(names)}


class HighestRanks:
    """Keeps as many of the highest ranks as the cut parts have rows."""

    def __init__(self, data: Data, total_rows: int) -> None:
        self.rows_each = min(int(total_rows * data.holdout_share), data.holdout_max_rows)
        wanted = [part for part in ("valid", "test") if getattr(data, part) is None]
        self.parts = wanted if self.rows_each else []
        self._ranks = np.empty(0, complex)

    def add(self, row_ranks: np.ndarray) -> None:
        self._ranks = np.concatenate([self._ranks, row_ranks])
        needed = self.rows_each * len(self.parts)
        if len(self._ranks) > 2 * needed:
            self._ranks = np.partition(self._ranks, -needed)[-needed:].copy()

    def merge(self, other: Self) -> None:
        self.add(other._ranks)

    def split(self) -> Split:
        places = [-self.rows_each * count for count in range(len(self.parts), 0, -1)]
        starts = np.partition(self._ranks, places)[places].tolist() if places else []
        return Split(tuple(zip(self.parts, starts, strict=True)))
