"""Prepared rows. Each is one run of int32s, so that shuffling and batching only copy memory."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from distrec.features.layout import Layout
from distrec.hashing import random_bits

# After the codes: the label, the weight, the lot, and the two halves of the user's key.
TAIL = 5
_ROWS_IN_CACHE = 1024


def lots_of(row_numbers: np.ndarray) -> np.ndarray:
    return random_bits(row_numbers, "shuffle") >> np.uint64(32)


@dataclass(frozen=True)
class Records:
    matrix: np.ndarray

    @classmethod
    def pack(
        cls, codes: np.ndarray, labels: np.ndarray, weights: np.ndarray, lots: np.ndarray, users: np.ndarray
    ) -> Self:
        records = cls(np.empty((len(codes), codes.shape[1] + TAIL), np.int32))
        for start in range(0, len(codes), _ROWS_IN_CACHE):  # The codes come by column, and are turned.
            some, own = slice(start, start + _ROWS_IN_CACHE), records[start : start + _ROWS_IN_CACHE]
            own.codes[:], own.labels[:], own.weights[:] = codes[some], labels[some], weights[some]
            own.lots[:], own.users[:] = lots[some], users[some]
        return records

    @classmethod
    def joined(cls, matrices: list[np.ndarray]) -> Self:
        return cls(np.concatenate(matrices))

    @classmethod
    def padding(cls, layout: Layout, rows: int) -> Self:
        """Rows that count for nothing: every field Unknown, and no weight."""
        return cls(np.tile(np.concatenate([layout.blank_row, np.zeros(TAIL, np.int32)]), (rows, 1)))

    def padded(self, layout: Layout, rows: int) -> "Records":
        if len(self) == rows:
            return self
        return Records(np.concatenate([self.matrix, self.padding(layout, rows - len(self)).matrix]))

    def __len__(self) -> int:
        return len(self.matrix)

    def __getitem__(self, rows: slice | np.ndarray) -> "Records":
        return Records(self.matrix[rows] if isinstance(rows, slice) else self.matrix.take(rows, axis=0))

    @property
    def codes(self) -> np.ndarray:
        return self.matrix[:, :-TAIL]

    @property
    def labels(self) -> np.ndarray:
        return self.matrix[:, -5].view(np.float32)

    @property
    def weights(self) -> np.ndarray:
        return self.matrix[:, -4].view(np.float32)

    @property
    def lots(self) -> np.ndarray:
        """A random number fixed by the row's place in its files."""
        return self.matrix[:, -3].view(np.uint32)

    @property
    def users(self) -> np.ndarray:
        """The key of the user's ID, known to the model or not."""
        return self.matrix[:, -2:].view(np.int64)[:, 0]
