"""Counting a column's values, and giving each its row in a table."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distrec.features.keys import MISSING, KeyIndex
from distrec.features.layout import UNKNOWN
from distrec.hashing import random_bits


@dataclass(frozen=True)
class Vocabulary:
    """Row 0 is Unknown. Then come a row for each kept key, and the rows that the others share.

    Rare and unknown differ: a rare value was seen in training, and an unknown one was not.
    """

    keys: np.ndarray
    """All keys seen in training, the kept ones first."""
    kept: int
    shared: int
    """One row pools the rare values. Past the size limit there are more, chosen by hash."""
    complete: bool
    """False if there were too many keys to list; one that is not listed is then hashed."""
    fillers: list[int] | None = None
    """Of a list: the keys that it is padded with. None for other kinds, and for all that format 1 stored."""

    @property
    def size(self) -> int:
        return 1 + self.kept + self.shared

    @cached_property
    def index(self) -> KeyIndex:
        return KeyIndex(self.keys)

    def codes(self, keys: np.ndarray) -> np.ndarray:
        codes = self.index.find(keys) + 1
        if self.shared == 1 and self.complete:
            return np.minimum(codes, 1 + self.kept, out=codes)
        if self.shared:
            sharing = codes > self.kept
            if not self.complete:
                sharing |= (codes == UNKNOWN) & (keys != MISSING)
            codes[sharing] = 1 + self.kept + random_bits(keys[sharing], "shared") % np.uint64(self.shared)
        return codes

    def identities(self, codes: np.ndarray) -> np.ndarray:
        """What each code stands for in any later vocabulary too: its key, or which shared row it is."""
        keys = self.keys.take(codes - 1, mode="clip") if self.kept else codes
        return np.where(codes > self.kept, codes - self.kept, keys)


class Counts:
    """How often each key occurs. Counts of parts merge into the counts of the whole."""

    def __init__(self, min_count: int, max_size: int) -> None:
        self.min_count, self.max_size = min_count, max_size
        # A column that differs in every row must not make memory follow the row count.
        self._most_tracked = max(4 * max_size, 1 << 20)
        self._parts = [(np.empty(0, np.int64), np.empty(0, np.int64))]
        self._complete = True

    def add(self, keys: np.ndarray) -> None:
        counted = pc.value_counts(pa.array(keys))
        distinct, counts = counted.field("values").to_numpy(), counted.field("counts").to_numpy()
        self._append([(distinct[distinct != MISSING], counts[distinct != MISSING])])

    def add_counted(self, keys: np.ndarray, counts: np.ndarray, complete: bool) -> None:
        self._complete &= complete
        self._append([(keys, counts)])

    def merge(self, other: Self) -> None:
        self._complete &= other._complete
        self._append(other._parts)

    def vocabulary(self) -> tuple[Vocabulary, np.ndarray]:
        """The vocabulary, and the count of each of its keys."""
        keys, counts = self.totals()
        kept = int((counts >= self.min_count).sum())
        shared = int(kept < len(keys))
        if 1 + kept + shared > self.max_size or not self._complete:
            shared = self.max_size // 4
            kept = min(kept, self.max_size - 1 - shared)
        order = np.argsort(-counts, kind="stable")
        # Tables are sharded by ranges of rows, so frequent keys are spread rather than put first.
        order[:kept] = order[np.argsort(random_bits(keys[order[:kept]], "spread"))]
        counts = counts.clip(max=2**32 - 1).astype(np.uint32)
        return Vocabulary(keys[order], kept, shared, self._complete), counts[order]

    def _append(self, parts: list[tuple[np.ndarray, np.ndarray]]) -> None:
        self._parts += parts
        # Waiting until the new parts outweigh the old keeps the total work near linear.
        if sum(len(keys) for keys, _ in self._parts[1:]) > len(self._parts[0][0]):
            self.totals()

    def totals(self) -> tuple[np.ndarray, np.ndarray]:
        """The keys in order, and their counts."""
        if len(self._parts) == 1:
            return self._parts[0]
        keys, counts = map(np.concatenate, zip(*self._parts, strict=True))
        keys, inverse = np.unique(keys, return_inverse=True)
        counts = np.bincount(inverse, counts, len(keys)).astype(np.int64)
        if len(keys) > self._most_tracked:
            frequent = np.sort(np.argsort(-counts, kind="stable")[: self._most_tracked // 2])
            keys, counts, self._complete = keys[frequent], counts[frequent], False
        self._parts = [(keys, counts)]
        return keys, counts
