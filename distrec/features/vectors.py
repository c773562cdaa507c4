"""Features that are vectors already, such as embeddings made elsewhere."""

from dataclasses import dataclass
from typing import Self

import numba
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distrec.errors import InputError
from distrec.features.keys import read_only

MAX_LENGTH = 8192
_MOST_DEVIATIONS = 10
# Each class spans a factor of 16 in a float32's range.
_SIZE_CLASSES = 64
# Wild values have at least this many times the variation of the others.
_DROWNING = 3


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


def are_few(count: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Whether so many values can be wild ones among so many others: one in a hundred, or a handful."""
    return count <= np.maximum(others / 100, np.minimum(others / 4, 5))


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
        with np.errstate(over="ignore"):  # A wild value is clipped below.
            scores = (np.where(finite, numbers, self.means) - self.means) * self.factors
        known = known.copy()
        known[known] = usable = finite.any(axis=1)
        return vector_slots(known, scores[usable].clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS) / length**0.5)


class Moments:
    """For each coordinate, the count, sum and sum of squares of its finite values.

    They are kept by the values' size, so that a few wild ones can be left out at the end.
    """

    def __init__(self) -> None:
        self._length = 0
        self._sums: dict[int, np.ndarray] = {}
        """By class of size, [3, length]."""

    def add(self, vectors: pa.LargeListArray) -> None:
        numbers = known_vectors(vectors)[1]
        sums = np.zeros((_SIZE_CLASSES, numbers.shape[1], 3))
        _add_by_size(read_only(numbers), read_only(numbers.view(np.uint32)), sums)
        used = np.flatnonzero(sums[:, :, 0].any(1)).tolist()
        self._add(numbers.shape[1], {size: sums[size].T.copy() for size in used})

    def merge(self, other: Self) -> None:
        self._add(other._length, other._sums)

    def standardiser(self) -> Standardiser:
        sums = self._tame_sums()
        means, squares = sums[1:] / np.maximum(sums[0], 1)
        variances = squares - means**2
        factors = np.where(variances > 1e-12 * squares, np.maximum(variances, 1e-60) ** -0.5, 0)
        return Standardiser(means.astype(np.float32), factors.astype(np.float32))

    def _tame_sums(self) -> np.ndarray:
        """Without a coordinate's few largest values, if they would set its scale alone."""
        sums, tame = np.zeros((3, self._length)), np.ones(self._length, bool)
        smaller, larger = np.zeros((2, self._length))
        larger += sum(own[0] for size, own in self._sums.items() if size)
        for size, own in sorted(self._sums.items()):
            if size:  # Zeros say nothing of a scale, and a sparse vector's other values are not wild.
                few = are_few(larger, smaller)
                tame &= ~(few & (own[2] > _DROWNING * (sums[2] - sums[1] ** 2 / np.maximum(sums[0], 1))))
                smaller, larger = smaller + own[0], larger - own[0]
            sums += own * tame
        return sums

    def _add(self, length: int, sums: dict[int, np.ndarray]) -> None:
        if self._length and length and self._length != length:
            raise InputError(
                f"holds vectors of {self._length} and of {length} numbers. All must be equally long."
            )
        self._length = self._length or length
        for size, own in sums.items():
            self._sums[size] = self._sums.get(size, 0) + own


@numba.njit(cache=True, nogil=True)
def _add_by_size(numbers: np.ndarray, bits: np.ndarray, sums: np.ndarray) -> None:
    for row in range(len(numbers)):
        for column in range(numbers.shape[1]):
            exponent, number = (bits[row, column] >> 23) & 255, np.float64(numbers[row, column])
            if exponent < 255:  # Neither NaN nor infinite.
                size = exponent * _SIZE_CLASSES // 256
                sums[size, column, 0] += 1
                sums[size, column, 1] += number
                sums[size, column, 2] += number * number
