"""Sums by key, of which those of batches and of tasks add up."""

from typing import Self

import numpy as np


class KeyedSums:
    """Its size follows the distinct keys, and not the rows."""

    def __init__(self) -> None:
        self._parts: list[tuple[np.ndarray, np.ndarray]] = []

    def add(self, keys: np.ndarray, sums: np.ndarray) -> None:
        """Distinct keys, and their sums [keys, columns]."""
        self._parts.append((keys, sums))
        # Waiting until the new parts outweigh the old keeps the total work near linear.
        if sum(len(keys) for keys, _ in self._parts[1:]) > max(2 * len(self._parts[0][0]), 1 << 20):
            self.compact()

    def compact(self) -> Self:
        if len(self._parts) > 1:
            keys, sums = map(np.concatenate, zip(*self._parts, strict=True))
            if len(keys) and keys.max() < 4 * len(keys):  # Far faster than sorting.
                used = np.bincount(keys) > 0
                distinct, places = np.flatnonzero(used).astype(keys.dtype), (np.cumsum(used) - 1)[keys]
            else:
                distinct, places = np.unique(keys, return_inverse=True)
            totals = [np.bincount(places, column, len(distinct)) for column in sums.T]
            self._parts = [(distinct, np.stack(totals, axis=1))]
        return self

    def add_to(self, totals: np.ndarray) -> None:
        """`totals` has a row for every key."""
        for keys, sums in self._parts:
            totals[keys] += sums
