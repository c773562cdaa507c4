"""Noticing that a column is not what it was in the parent run."""

import math
from dataclasses import dataclass

import numpy as np

from distrec.features.fitting import Statistics
from distrec.features.numeric import Buckets
from distrec.features.vocabulary import Vocabulary

# A share has jumped if it moved by the first of these, or by the second and to several times what it was.
LARGE_JUMP, SMALL_JUMP, TIMES = 0.1, 0.02, 3
MIN_ROWS = 20
# A mean has moved if it is this many times what it was, or a deviation away; and by several standard errors.
FACTOR, STANDARD_ERRORS = 2, 4
# A mean near zero doubles by itself, so the root mean square must change too. It does when clicks are lost.
FACTOR_OF_SIZE = 1.1

Shares = dict[str, dict[str, float]]
"""By column: the share of rows where it is `null`, and of its values that are `unknown` to the model."""
Means = dict[str, list[float]]
"""By column: its mean, its deviation, and the rows that they are of."""


@dataclass(frozen=True)
class Drift:
    feature: str
    share: str
    """`null`, `unknown`, or `mean`."""
    before: float
    now: float

    def __str__(self) -> str:
        if self.share == "mean":
            return f"The mean of {self.feature!r} has moved from {self.before:.4g} to {self.now:.4g}."
        change = f"from {self.before:.1%} to {self.now:.1%}"
        return f"The {self.share} share of {self.feature!r} has jumped {change}."


def shares_of(statistics: Statistics, earlier: dict[str, Vocabulary]) -> Shares:
    """With no earlier vocabulary, the values seen only once say how many of the next will be new."""
    shares = {name: {"null": count / max(statistics.rows, 1)} for name, count in statistics.missing.items()}
    for name, counter in statistics.counts.items():
        keys, counts = counter.totals()
        unknown = earlier[name].codes(keys) == 0 if earlier else counts == 1
        shares[name]["unknown"] = float(counts[unknown].sum() / max(counts.sum(), 1))
    return shares


def means_of(statistics: Statistics, earlier: dict[str, Buckets]) -> Means:
    """The number features' means. The furthest values are clipped, so one wild value moves no mean."""
    means = {}
    for name, sample in statistics.samples.items():
        numbers = sample.numbers.clip(-1e100, 1e100)
        if len(numbers := earlier[name].in_training_unit(numbers) if earlier else numbers):
            numbers = numbers.clip(*np.quantile(numbers, [0.002, 0.998], method="nearest"))
            means[name] = [float(numbers.mean()), float(numbers.std()), len(numbers)]
    return means


def find_moves(before: Means, after: Means) -> list[Drift]:
    moves = []
    for name in filter(before.__contains__, after):
        (old, old_deviation, old_rows), (new, new_deviation, new_rows) = before[name], after[name]
        # A mean that has collapsed has no deviation left, and one that has leapt has too much.
        error = (old_deviation**2 / old_rows + max(old_deviation, new_deviation) ** 2 / new_rows) ** 0.5
        sizes = math.hypot(old, old_deviation), math.hypot(new, new_deviation)
        scaled = _differ_by(FACTOR, old, new) and _differ_by(FACTOR_OF_SIZE, *sizes)
        far = scaled or abs(new - old) > old_deviation
        if far and abs(new - old) > max(STANDARD_ERRORS * error, 1e-6 * abs(old)):
            moves.append(Drift(name, "mean", old, new))
    return moves


def find_drift(before: Shares, after: Shares, rows: int) -> list[Drift]:
    """A null share counts if it rose or fell. An unknown share falls by itself as the model learns."""
    jumps = []
    for name, shares in after.items():
        for kind, share in shares.items():
            low, high = sorted((before[name][kind], share))
            jumped = high - low >= (SMALL_JUMP if high > TIMES * low else LARGE_JUMP)
            if jumped and (high - low) * rows >= MIN_ROWS and (kind == "null" or share == high):
                jumps.append(Drift(name, kind, before[name][kind], share))
    return sorted(jumps, key=lambda jump: -abs(jump.now - jump.before))


def _differ_by(factor: float, old: float, new: float) -> bool:
    return not min(old * factor, old / factor) <= new <= max(old * factor, old / factor)
