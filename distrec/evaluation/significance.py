"""Telling a finding from noise: standard errors clustered by user, and a paired jackknife of two runs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from scipy.special import stdtrit

from distrec.errors import InputError
from distrec.features.keys import MISSING
from distrec.hashing import random_bits

# Users are hashed into groups for the jackknife, and a difference must rest on a few of the groups.
GROUPS, MIN_GROUPS = 64, 5
CHANGE_GROUPS = 16
FALSE_ALARMS = 0.05
"""The most often that a run within the tolerance fails, over all slices and metrics together."""
LOSS_METRICS = ("logloss", "rmse")

MetricOfRows = Callable[[np.ndarray], float | None]
"""A metric of the rows that a mask picks."""


class ClusteredSample:
    """Weighted rows. Those of one user are alike, so it is users that count as independent."""

    def __init__(self, weights: np.ndarray, users: np.ndarray) -> None:
        self._shares = weights / weights.sum(dtype=np.float64)
        distinct, self._users = np.unique(users, return_inverse=True)
        self._count = len(distinct)

    def mean(self, values: np.ndarray) -> float:
        return float((self._shares * values).sum())

    def error(self, values: np.ndarray) -> float | None:
        """The standard error of the mean. One user gives none."""
        by_user = np.bincount(self._users, self._shares * (values - self.mean(values)))
        count = self._count
        return float(np.sqrt(np.square(by_user).sum() * count / (count - 1))) if count > 1 else None

    def growth(self, before: np.ndarray, after: np.ndarray, power: float = 1) -> tuple[float | None, ...]:
        """The share by which the mean, to some power, grows on the same rows; and its standard error."""
        if (base := self.mean(before)) <= 0:
            return None, None
        ratio = self.mean(after) / base
        error = self.error((after - ratio * before) / base)
        return ratio**power - 1, error and ratio and error * power * ratio ** (power - 1)

    def error_of_change(self, before: MetricOfRows, after: MetricOfRows) -> float | None:
        """For a metric that is no mean, such as AUC: from how its change varies between groups of users."""
        groups = (self._users % CHANGE_GROUPS == group for group in range(min(CHANGE_GROUPS, self._count)))
        pairs = [(before(group), after(group)) for group in groups]
        changes = [new - old for old, new in pairs if old is not None and new is not None]
        return float(np.std(changes, ddof=1) / len(changes) ** 0.5) if len(changes) > 1 else None


class GroupedSums(Protocol):
    """One run's metrics, summed by hashed group of users, so that each can be had without any one group."""

    rows: int
    finite: bool

    def estimates(self) -> "dict[str, Estimate]": ...


PairedSums = Mapping[str, Sequence[GroupedSums]]
"""By slice, the sums of the candidate and of the other run."""


@dataclass(frozen=True)
class Estimate:
    value: float | None
    without_each: np.ndarray
    """[GROUPS]: the metric over all the other groups."""
    groups: int
    """How many of the groups it rests on."""
    decides: bool = True
    """Whether a run can fail by it."""


def groups_of(users: np.ndarray, row_numbers: np.ndarray) -> np.ndarray:
    """A row with no user ID is taken for a user of its own."""
    anyone = np.where(users == MISSING, row_numbers, users)
    return (random_bits(anyone, "group") % np.uint64(GROUPS)).astype(np.int64)


def without_each_group(by_group: np.ndarray) -> np.ndarray:
    return by_group.sum(axis=0) - by_group


def ratios(tops: np.ndarray, bottoms: np.ndarray) -> np.ndarray:
    return tops / np.where(bottoms > 0, bottoms, np.nan)


@dataclass(frozen=True)
class Difference:
    run: Estimate
    other: Estimate

    @property
    def value(self) -> float | None:
        if self.run.value is None or self.other.value is None:
            return None
        return self.run.value - self.other.value

    def bounds(self, tail: float = 0.025) -> list[float] | None:
        """The true difference lies beyond each with the chance `tail`. None if too few users tell."""
        if self.value is None or self.run.groups < MIN_GROUPS:
            return None
        error = ((GROUPS - 1) * (self.run.without_each - self.other.without_each).var()) ** 0.5
        margin = float(error * stdtrit(self.run.groups - 1, 1 - tail))
        return [self.value - margin, self.value + margin]

    def is_worse(self, is_loss: bool, tolerance: float, tail: float) -> bool:
        if not (self.run.decides and (bounds := self.bounds(tail))):
            return False
        least_harm = bounds[0] if is_loss else -bounds[1]
        return least_harm > tolerance * (self.other.value or 0)


def paired_test(slices: PairedSums, tolerance: float) -> dict[str, Any]:
    """The report that docs/daily.md describes."""
    differences: dict[tuple[str, str], Difference] = {}
    for name, (run, other) in slices.items():
        ours, theirs = run.estimates(), other.estimates()
        differences |= {(name, key): Difference(ours[key], theirs[key]) for key in ours}
    finite, other_finite = (all(sums.finite for sums in side) for side in zip(*slices.values(), strict=True))
    tests = sum(
        difference.run.decides and difference.bounds() is not None for difference in differences.values()
    )
    if finite and other_finite and not tests:
        raise InputError("Too few users have rows that count here to tell two runs apart. Give more rows.")

    reasons = [] if finite else ["some of its scores are not finite"]
    report: dict[str, Any] = {name: {"rows": run.rows} for name, (run, _) in slices.items()}
    for (name, key), difference in differences.items():
        # Bonferroni's correction, which holds however much the slices and metrics overlap.
        worse = difference.is_worse(key in LOSS_METRICS, tolerance, FALSE_ALARMS / max(tests, 1))
        if worse:
            reasons.append(f"{name} {key}")
        report[name][key] = {
            "run": difference.run.value,
            "other": difference.other.value,
            "difference": difference.value,
            "interval": difference.bounds(),
            "worse": worse,
        }
    return {"worse": bool(reasons), "reasons": reasons, "tolerance": tolerance, "slices": report}
