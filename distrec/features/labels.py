"""The training labels as a whole, and the few labels or weights so large that they would drown the others."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from distrec.config import Config
from distrec.errors import InputError
from distrec.features.numeric import are_few

# Sizes are counted by their power of two, over the range of a float32.
_LOWEST, _OCTAVES = -150, 280
# So many of the largest other values say how heavy their tail is: at least this many octaves.
_TAIL, _LIGHTEST_TAIL = 100, 0.75
# A tail leaves a gap that counts as wild once in e to this power.
_SURPRISE = 8
# This many times the harm leaves nothing to learn, however heavy the tail. With fewer values, it takes more.
_RUINOUS, _MANY = 500, 1000


@dataclass(frozen=True)
class LabelStats:
    """Weighted sums over a part's labels."""

    weight: float = 0.0
    total: float = 0.0
    squares: float = 0.0
    lowest: float | None = None
    highest: float | None = None
    """None where there are no rows, or where an earlier version did not keep them."""

    @classmethod
    def of(cls, labels: np.ndarray, weights: np.ndarray) -> "LabelStats":
        weighted = weights.astype(np.float64) * labels
        sums = (weights.sum(dtype=np.float64), weighted.sum(), (weighted * labels).sum())
        return cls(*map(float, (*sums, *((labels.min(), labels.max()) if len(labels) else ()))))

    def __add__(self, other: "LabelStats") -> "LabelStats":
        sums = (self.weight + other.weight, self.total + other.total, self.squares + other.squares)
        return LabelStats(*sums, self.lowest, self.highest).widened(other.lowest, other.highest)

    def widened(self, *labels: float | None) -> "LabelStats":
        """The same sums, with a range that takes in these labels."""
        ends = [label for label in (self.lowest, self.highest, *labels) if label is not None]
        return replace(self, lowest=min(ends, default=None), highest=max(ends, default=None))

    def check_learnable(self, config: Config) -> None:
        if config.data.keep_negatives < 1 and self.total == self.weight and not config.train.warm_start:
            raise InputError("data.keep_negatives leaves no unclicked training row. Raise it.")
        if self.weight == 0:
            raise InputError(f"Every training row has a weight of zero in {config.data.weight!r}.")
        if config.rules.binary_labels and self.mean in (0, 1) and not config.train.warm_start:
            raise InputError(
                f"The label {config.data.label!r} is {self.mean:g} in every training row. "
                "A click model needs both clicked and unclicked rows."
            )

    @property
    def mean(self) -> float:
        return self.total / self.weight

    @property
    def deviation(self) -> float:
        return max(self.squares / self.weight - self.mean**2, 0.0) ** 0.5


@dataclass(frozen=True)
class Wild:
    rows: int
    first: float
    first_row: int
    bound: float
    """All other values are smaller in size than this."""


class Magnitudes:
    """How many values there are of each size. Those of parts merge into those of the whole."""

    def __init__(self, squared: bool = False, harmful_ratio: float = 2) -> None:
        """`squared` if a value counts by its squared distance from the mean, as a rating does in the loss.

        A value does harm if it counts for `harmful_ratio` times as much as all smaller ones together.
        """
        self._squared, self._harmful_ratio = squared, harmful_ratio
        self._sums = np.zeros((3, _OCTAVES))
        """By octave: the count, sum and sum of squares. Zeros are in the first."""
        self._firsts: dict[int, tuple[int, float]] = {}
        """By octave: its first row, and that row's value."""

    def add(self, values: np.ndarray, numbers: np.ndarray) -> None:
        octaves = (np.frexp(values)[1] - _LOWEST).clip(0, _OCTAVES - 1).astype(np.intp) * (values != 0)
        sums = np.stack([np.bincount(octaves, terms, _OCTAVES) for terms in (None, values, values * values)])
        for octave in set(np.flatnonzero(sums[0]).tolist()) - self._firsts.keys():
            first = np.argmax(octaves == octave)
            self._firsts[octave] = int(numbers[first]), float(values[first])
        self._sums += sums

    def merge(self, later: Self) -> None:
        self._sums += later._sums
        self._firsts = later._firsts | self._firsts

    def wild(self) -> Wild | None:
        """The few largest values, if each outweighs all the others and their tail does not lead up to it.

        A heavy tail has no wide gap, and the weights of a rare class outweigh the others only together.
        """
        counts = self._sums[0].astype(np.int64)
        used = 1 + np.flatnonzero(counts[1:])
        for place in range(1, len(used)):
            below, above = used[:place], used[place:]
            if are_few(counts[above].sum(), counts[below].sum()) and self._drowns(below, above[0]):
                row, value = min(self._firsts[octave] for octave in above)
                return Wild(int(counts[above].sum()), value, row, 2.0 ** int(below[-1] + _LOWEST))
        return None

    def _drowns(self, below: np.ndarray, octave: int) -> bool:
        counts, value = self._sums[0, below].astype(np.int64), self._firsts[octave][1]
        rows, total, squares = self._sums[:, :octave].sum(1)
        bearable = (value**2 if self._squared else value) / self._harmful_ratio
        if octave - below[-1] > _widest_gap(below, counts):
            return bearable > (squares - total**2 / rows if self._squared else total)
        return bearable > _RUINOUS * max(_MANY / counts.sum(), 1) ** 2 * (squares if self._squared else total)


def _widest_gap(octaves: np.ndarray, counts: np.ndarray) -> float:
    """The octaves by which the next value may exceed these, by Hill's estimate of their tail."""
    tail = np.repeat(octaves, np.minimum(counts, _TAIL))[-min(max(counts.sum() // 2, 10), _TAIL) :]
    # The fewer values there are, the less the estimate is trusted.
    return max(tail.mean() - tail[0], _LIGHTEST_TAIL) * len(tail) * np.expm1(_SURPRISE / len(tail))
