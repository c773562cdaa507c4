"""Metrics kept as sums, so that they take bounded memory and add up across shards and workers."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from distrec.features.keys import MISSING

Metrics = dict[str, float | None]
"""A metric that the rows leave undefined, such as the AUC of one class, is None."""
Terms = tuple[np.ndarray, np.ndarray]
"""Places among a metric's sums, and what some rows add to each."""

# AUC counts scores within one bin as tied. Bins of 3e-5 in the logit suit rare clicks as well as common.
_BINS, _LOGIT_LIMIT = 1 << 20, 16.0


class Labelled(NamedTuple):
    """What metrics need to know of the rows, beside their scores."""

    labels: np.ndarray
    weights: np.ndarray
    users: np.ndarray
    requests: np.ndarray

    def take(self, rows: np.ndarray | slice) -> "Labelled":
        return Labelled(*(column[rows] for column in self))


class MetricSums(ABC):
    sums: np.ndarray
    """Adding those of other rows gives the metrics of all."""

    def add(self, scores: np.ndarray, rows: Labelled) -> None:
        np.add.at(self.sums, *self.terms(scores, rows))

    @abstractmethod
    def terms(self, scores: np.ndarray, rows: Labelled) -> Terms:
        """Any thread may call this. All the rows of one user or request must come in one call."""

    @abstractmethod
    def compute(self) -> Metrics: ...


class RatingMetrics(MetricSums):
    def __init__(self) -> None:
        self.sums = np.zeros(4)

    def terms(self, scores: np.ndarray, rows: Labelled) -> Terms:
        errors, weights = np.abs(scores - rows.labels), rows.weights
        totals = len(scores), weights.sum(), (weights * errors**2).sum(), (weights * errors).sum()
        return np.arange(4), np.array(totals)

    def compute(self) -> Metrics:
        rows, weight, squared, absolute = self.sums.tolist()
        return {"rows": int(rows), "rmse": _ratio(squared**0.5, weight**0.5), "mae": _ratio(absolute, weight)}


class ClickMetrics(MetricSums):
    def __init__(self) -> None:
        self.sums = np.zeros(5 + 2 * _BINS)

    def terms(self, scores: np.ndarray, rows: Labelled) -> Terms:
        labels, weights, users, _ = rows
        losses, named = log_losses(scores, labels), users != MISSING
        by_user = _auc_by_user(scores[named], labels[named], weights[named], users[named])
        totals = len(scores), (weights * losses).sum(), (weights * probabilities(scores)).sum(), *by_user
        bins = np.clip((np.nan_to_num(scores) / _LOGIT_LIMIT + 1) * (_BINS / 2), 0, _BINS - 1)
        places = 5 + bins.astype(np.int64) + _BINS * labels.astype(np.int64)
        return np.concatenate([np.arange(5), places]), np.concatenate([totals, weights])

    def compute(self) -> Metrics:
        rows, loss, predicted, user_aucs, user_weight = self.sums[:5].tolist()
        skips, clicks = self.sums[5:].reshape(2, _BINS)
        skips, clicks = skips[used := np.flatnonzero((skips > 0) | (clicks > 0))], clicks[used]
        clicked, skipped = float(clicks.sum()), float(skips.sum())
        weight = clicked + skipped
        entropy = -sum(part * math.log(part / weight) for part in (clicked, skipped) if part)
        return {
            "rows": int(rows),
            "auc": _ratio(float((clicks * (np.cumsum(skips) - skips / 2)).sum()), clicked * skipped),
            "gauc": _ratio(user_aucs, user_weight),
            "logloss": _ratio(loss, weight),
            "ne": _ratio(loss, entropy),
            "calibration": _ratio(predicted, clicked),
        }


def probabilities(logits: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-np.maximum(logits, -700)))


def log_losses(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return np.logaddexp(0, scores) - labels * scores


def exact_auc(scores: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> float | None:
    """For rows that are all at hand. On a few thousand, it is much faster than the bins."""
    return _ratio(*_auc_by_user(scores, labels, weights, np.zeros(len(scores), np.int8)))


def order_within(groups: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """By group and then by score. Two unstable sorts are several times as fast as np.lexsort."""
    by_score = np.argsort(scores)
    ranks = np.unique(groups[by_score], return_inverse=True)[1]
    return by_score[np.sort(ranks << 32 | np.arange(len(ranks))).astype(np.uint32)]


def _auc_by_user(
    scores: np.ndarray, labels: np.ndarray, weights: np.ndarray, users: np.ndarray
) -> tuple[float, float]:
    """Over users with both classes: the sum of exact AUC times rows' weight, and of that weight."""
    if not len(scores):
        return 0.0, 0.0
    order = order_within(users, scores)
    scores, labels, weights, users = scores[order], labels[order], weights[order], users[order]
    new_user = np.concatenate([[True], users[1:] != users[:-1]])
    ties = np.flatnonzero(new_user | np.concatenate([[True], scores[1:] != scores[:-1]]))
    clicks, skips = np.add.reduceat(weights * labels, ties), np.add.reduceat(weights * (1 - labels), ties)
    firsts = np.flatnonzero(new_user[ties])
    skips_before = np.cumsum(skips) - skips
    skips_below = skips_before - np.repeat(skips_before[firsts], np.diff(firsts, append=len(ties)))
    wins = np.add.reduceat(clicks * (skips_below + skips / 2), firsts)
    clicks, skips = np.add.reduceat(clicks, firsts), np.add.reduceat(skips, firsts)
    both = (clicks > 0) & (skips > 0)
    weight = (clicks + skips)[both]
    return float((wins[both] / (clicks * skips)[both] * weight).sum()), float(weight.sum())


def _ratio(top: float, bottom: float) -> float | None:
    return top / bottom if bottom > 0 and math.isfinite(top) else None
