"""Numeric features: a number is cut into quantile buckets, and a vector is standardised."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numba
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distrec.errors import InputError
from distrec.features.keys import read_only
from distrec.features.layout import UNKNOWN
from distrec.features.parsing.times import EARLIEST, FIRST_DAY, LAST_DAY, LATEST, in_unit, time_unit

MAX_LENGTH = 8192
SAMPLE_SIZE = 1 << 15
_MAX_DEVIATIONS = 10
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
        return vector_slots(known, scores[usable].clip(-_MAX_DEVIATIONS, _MAX_DEVIATIONS) / length**0.5)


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
        larger += sum(class_sums[0] for size, class_sums in self._sums.items() if size)
        for size, class_sums in sorted(self._sums.items()):
            if size:  # Zeros say nothing of a scale, and a sparse vector's other values are not wild.
                few, variation = are_few(larger, smaller), sums[2] - sums[1] ** 2 / np.maximum(sums[0], 1)
                tame &= ~(few & (class_sums[2] > _DROWNING * variation))
                smaller, larger = smaller + class_sums[0], larger - class_sums[0]
            sums += class_sums * tame
        return sums

    def _add(self, length: int, sums: dict[int, np.ndarray]) -> None:
        if self._length and length and self._length != length:
            raise InputError(
                f"holds vectors of {self._length} and of {length} numbers. All must be equally long."
            )
        self._length = self._length or length
        for size, class_sums in sums.items():
            self._sums[size] = self._sums.get(size, 0) + class_sums


@dataclass(frozen=True)
class Buckets:
    """Cuts numbers into buckets of about equal frequency."""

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
        buckets = 1 + np.searchsorted(self.edges, self.in_training_unit(numbers))
        return np.where(np.isfinite(numbers) & self.seen, buckets, UNKNOWN).astype(np.int32)

    def in_training_unit(self, numbers: np.ndarray) -> np.ndarray:
        """Times in the unit that training saw, whichever unit a file has. Other numbers stay as they are."""
        if self.per_second:
            return in_unit(numbers, self.per_second, self.earliest)
        were_days = len(self.edges) and self.edges[0] >= FIRST_DAY and self.edges[-1] <= LAST_DAY
        if were_days and time_unit(numbers[np.isfinite(numbers)])[0]:  # Times do not sort among such days.
            raise InputError(
                "held days such as 20270131 in training, and now holds times. Write it as it was."
            )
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


class NumberSample:
    """The finite values of the rows with the lowest random keys, however the rows were divided up."""

    def __init__(self) -> None:
        self.numbers = np.empty(0)
        self._random_keys = np.empty(0, np.uint64)

    def add(self, numbers: np.ndarray, random_keys: np.ndarray) -> None:
        finite = np.isfinite(numbers)
        self.numbers = np.concatenate([self.numbers, numbers[finite]])
        self._random_keys = np.concatenate([self._random_keys, random_keys[finite]])
        if len(self._random_keys) > SAMPLE_SIZE:
            lowest = np.argpartition(self._random_keys, SAMPLE_SIZE)[:SAMPLE_SIZE]
            self.numbers, self._random_keys = self.numbers[lowest], self._random_keys[lowest]

    def merge(self, other: Self) -> None:
        self.add(other.numbers, other._random_keys)

    def buckets(self, most: int) -> Buckets:
        uncut = Buckets(np.empty(0), len(self.numbers) > 0, *time_unit(self.numbers))
        values, counts = np.unique(uncut.in_training_unit(self.numbers), return_counts=True)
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
