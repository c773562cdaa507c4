"""Whether one run is worse than another, by a paired jackknife over groups of users."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from scipy.special import stdtrit

from distrec.errors import InputError
from distrec.evaluation.grouped import GROUPS, Estimate, GroupedRows, GroupedUsers

FALSE_ALARMS = 0.05
"""The most often that a run within the tolerance fails, over all slices and metrics together."""
FEWEST_GROUPS = 5
LOSSES = ("logloss", "rmse")

Slices = Mapping[str, Sequence[GroupedRows | GroupedUsers]]
"""By slice, the sums of the candidate and of the other run."""


@dataclass(frozen=True)
class Difference:
    run: Estimate
    other: Estimate

    @property
    def value(self) -> float | None:
        if self.run.figure is None or self.other.figure is None:
            return None
        return self.run.figure - self.other.figure

    def bounds(self, tail: float = 0.025) -> list[float] | None:
        """The true difference lies beyond each with the chance `tail`. None if too few users tell."""
        if self.value is None or self.run.groups < FEWEST_GROUPS:
            return None
        error = ((GROUPS - 1) * (self.run.without_each - self.other.without_each).var()) ** 0.5
        margin = float(error * stdtrit(self.run.groups - 1, 1 - tail))
        return [self.value - margin, self.value + margin]

    def is_worse(self, is_loss: bool, tolerance: float, tail: float) -> bool:
        if not (bounds := self.bounds(tail)):
            return False
        least_harm = bounds[0] if is_loss else -bounds[1]
        return least_harm > tolerance * (self.other.figure or 0)


def judge(slices: Slices, tolerance: float) -> dict[str, Any]:
    """The report that docs/daily.md describes."""
    differences: dict[tuple[str, str], Difference] = {}
    for name, (run, other) in slices.items():
        theirs = other.estimates()
        differences |= {(name, key): Difference(it, theirs[key]) for key, it in run.estimates().items()}
    finite, other_finite = (all(it.finite for it in sums) for sums in zip(*slices.values(), strict=True))
    tests = sum(it.bounds() is not None for it in differences.values())
    if finite and other_finite and not tests:
        raise InputError("Too few users have rows that count here to tell two runs apart. Give more rows.")

    reasons = [] if finite else ["some of its scores are not finite"]
    report: dict[str, Any] = {name: {"rows": run.rows} for name, (run, _) in slices.items()}
    for (name, key), it in differences.items():
        # Bonferroni's correction, which holds however much the slices and metrics overlap.
        worse = it.is_worse(key in LOSSES, tolerance, FALSE_ALARMS / max(tests, 1))
        reasons += [f"{name} {key}"] * worse
        report[name][key] = {
            "run": it.run.figure,
            "other": it.other.figure,
            "difference": it.value,
            "interval": it.bounds(),
            "worse": worse,
        }
    return {"worse": bool(reasons), "reasons": reasons, "tolerance": tolerance, "slices": report}
