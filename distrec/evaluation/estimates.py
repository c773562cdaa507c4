"""Figures from a sample, with the standard errors that tell a finding from noise."""

from collections.abc import Callable

import numpy as np

GROUPS = 16

Figure = Callable[[np.ndarray], float | None]
"""A metric of the rows that a mask picks."""


class Sample:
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

    def error_of_change(self, before: Figure, after: Figure) -> float | None:
        """For a metric that is no mean, such as AUC: from how its change varies between groups of users."""
        groups = (self._users % GROUPS == group for group in range(min(GROUPS, self._count)))
        pairs = [(before(own), after(own)) for own in groups]
        changes = [new - old for old, new in pairs if old is not None and new is not None]
        return float(np.std(changes, ddof=1) / len(changes) ** 0.5) if len(changes) > 1 else None
