"""Metrics summed by hashed group of users, so that each can be had again without any one group."""

from dataclasses import dataclass

import numpy as np

from distrec.evaluation.metrics import log_losses, metrics_for
from distrec.evaluation.ranking import NAMES
from distrec.features.keys import MISSING
from distrec.hashing import random_bits

GROUPS = 64
# Coarser than the AUC's own bins, because each group has a copy. They only decide the interval's width.
_BINS, _LOGIT_LIMIT = 1 << 14, 16.0


@dataclass(frozen=True)
class Estimate:
    figure: float | None
    without_each: np.ndarray
    """[GROUPS]: the figure of all the other groups."""
    groups: int
    """How many of the groups it rests on."""


def groups_of(users: np.ndarray, row_numbers: np.ndarray) -> np.ndarray:
    """A row with no user ID is taken for a user of its own."""
    anyone = np.where(users == MISSING, row_numbers, users)
    return (random_bits(anyone, "group") % np.uint64(GROUPS)).astype(np.int64)


class GroupedRows:
    """One run's AUC and log loss, or its RMSE."""

    def __init__(self, task: str) -> None:
        self.rows, self.finite = 0, True
        self._clicks, self._whole = task == "click", metrics_for(task)
        self._weights, self._losses = np.zeros((2, GROUPS))
        self._histograms = np.zeros((2, GROUPS, _BINS if self._clicks else 0))

    def add(self, scores: np.ndarray, labels: np.ndarray, weights: np.ndarray, groups: np.ndarray) -> None:
        self.rows += len(scores)
        self.finite &= bool(np.isfinite(scores).all())
        if not self.finite:
            return
        self._whole.add(scores, labels, weights, np.full(len(scores), MISSING))  # GAUC is not compared.
        losses = log_losses(scores, labels) if self._clicks else (scores - labels) ** 2
        self._weights += np.bincount(groups, weights, GROUPS)
        self._losses += np.bincount(groups, weights * losses, GROUPS)
        if self._clicks:
            bins = np.clip((scores / _LOGIT_LIMIT + 1) * (_BINS / 2), 0, _BINS - 1).astype(np.int64)
            np.add.at(self._histograms, (labels.astype(np.int64), groups, bins), weights)

    def estimates(self) -> dict[str, Estimate]:
        figures, groups = self._whole.figures() if self.finite else {}, np.count_nonzero(self._weights)
        losses = _ratios(_others(self._losses), _others(self._weights))
        if not self._clicks:
            return {"rmse": Estimate(figures.get("rmse"), np.sqrt(losses), int(groups))}
        used = self._histograms[:, :, self._histograms.any(axis=(0, 1))]
        skips, clicks = map(_others, used)
        aucs = _ratios((clicks * (skips.cumsum(1) - skips / 2)).sum(1), clicks.sum(1) * skips.sum(1))
        with_rarer_class = used.any(axis=2).sum(axis=1).min()
        return {
            "auc": Estimate(figures.get("auc"), aucs, int(with_rarer_class)),
            "logloss": Estimate(figures.get("logloss"), losses, int(groups)),
        }


class GroupedUsers:
    """One run's MAP, recall and NDCG."""

    def __init__(self) -> None:
        self.rows, self.finite = 0, True
        self._users, self._sums = np.zeros(GROUPS), np.zeros((GROUPS, len(NAMES)))

    def add(self, figures: np.ndarray, pairs: int, groups: np.ndarray) -> None:
        """`figures` are [metrics, users], as `user_figures` gives them."""
        self.rows += pairs
        self._users += np.bincount(groups, minlength=GROUPS)
        np.add.at(self._sums, groups, figures.T)

    def estimates(self) -> dict[str, Estimate]:
        users, groups = self._users.sum(), int(np.count_nonzero(self._users))
        return {
            name: Estimate(
                float(sums.sum() / users) if users and self.finite else None,
                _ratios(_others(sums), _others(self._users)),
                groups,
            )
            for name, sums in zip(NAMES, self._sums.T, strict=True)
        }


def _others(by_group: np.ndarray) -> np.ndarray:
    return by_group.sum(axis=0) - by_group


def _ratios(tops: np.ndarray, bottoms: np.ndarray) -> np.ndarray:
    return tops / np.where(bottoms > 0, bottoms, np.nan)
