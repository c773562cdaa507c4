"""Features that are vectors already, such as embeddings made elsewhere."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distrec.errors import InputError

MAX_LENGTH = 8192
_MOST_DEVIATIONS = 10


def known_vectors(vectors: pa.LargeListArray, length: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Which rows have a vector, and those vectors as a matrix. All must be of one length."""
    lengths = pc.list_value_length(vectors).fill_null(0).to_numpy()
    known = lengths > 0
    length = length or int(lengths.max(initial=0))
    if length > MAX_LENGTH:
        raise InputError(f"holds vectors of {length} numbers, and the limit is {MAX_LENGTH}.")
    if len(others := lengths[known & (lengths != length)]):
        raise InputError(f"holds vectors of {others[0]} and of {length} numbers. All must be equally long.")
    return known, vectors.flatten().to_numpy(zero_copy_only=False).reshape(known.sum(), length)


def vector_slots(known: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """Slots [rows, 1 + length] from the numbers of the known rows: a code of 1, then their float32 bits."""
    slots = np.zeros((len(known), 1 + numbers.shape[1]), np.int32)
    slots[:, 0], slots[known, 1:] = known, numbers.astype(np.float32).view(np.int32)
    return slots


@dataclass(frozen=True)
class Standardiser:
    """Centres each coordinate and scales it, so that a typical vector's length is one."""

    means: np.ndarray
    factors: np.ndarray
    size: int = 2

    def codes(self, vectors: pa.LargeListArray) -> np.ndarray:
        length = len(self.means)
        if not length:  # Training saw no vector at all.
            return np.zeros((len(vectors), 1), np.int32)
        known, numbers = known_vectors(vectors, length)
        finite = np.isfinite(numbers)
        scores = (np.where(finite, numbers, self.means) - self.means) * self.factors
        known = known.copy()
        known[known] = usable = finite.any(axis=1)
        return vector_slots(known, scores[usable].clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS) / length**0.5)


class Moments:
    """For each coordinate, the count, sum and sum of squares of its finite values."""

    def __init__(self) -> None:
        self._sums = np.zeros((3, 0))

    def add(self, vectors: pa.LargeListArray) -> None:
        numbers = known_vectors(vectors)[1]
        finite = np.isfinite(numbers)
        numbers = np.where(finite, numbers, 0)
        squares = np.einsum("ij,ij->j", numbers, numbers, dtype=np.float64)
        self._add(np.stack([finite.sum(0), numbers.sum(0, dtype=np.float64), squares]))

    def merge(self, other: Self) -> None:
        self._add(other._sums)

    def standardiser(self) -> Standardiser:
        means, squares = self._sums[1:] / np.maximum(self._sums[0], 1)
        variances = squares - means**2
        factors = np.where(variances > 1e-12 * squares, np.maximum(variances, 1e-60) ** -0.5, 0)
        return Standardiser(means.astype(np.float32), factors.astype(np.float32))

    def _add(self, sums: np.ndarray) -> None:
        own, other = self._sums.shape[1], sums.shape[1]
        if own and other and own != other:
            raise InputError(f"holds vectors of {own} and of {other} numbers. All must be equally long.")
        if other:
            self._sums = self._sums + sums if own else sums
