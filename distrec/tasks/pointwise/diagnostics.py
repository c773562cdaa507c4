"""What a run's report shows of a click or rating model, beyond its metrics.

All workers hold the same sample and share out only its scoring, so their number changes nothing.
"""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from distrec.distributed import Workers
from distrec.evaluation.metrics import exact_auc, log_losses, probabilities
from distrec.evaluation.scenarios import (
    MISSING_SHARES,
    SCENARIOS,
    field_cost,
    fields_to_hide,
    with_gaps,
    without,
)
from distrec.evaluation.significance import ClusteredSample
from distrec.features.keys import MISSING
from distrec.features.layout import Field, Layout
from distrec.sampling import Sampler
from distrec.shards.rows import Block, EncodedRows, first_rows
from distrec.tasks.pointwise.scorer import Scorer, importance, local_rows
from distrec.training.checkpoints import Job, latest_position

# One row is scored for this many that were trained on, within these bounds.
ROWS_PER_SCORE, MIN_SCORES, MAX_SCORES = 10, 80_000, 4_000_000
# How those scores are shared out.
CALIBRATION_SHARE, MISSING_SHARE, FEATURES_SHARE = 0.1, 0.3, 0.6
MIN_ROWS, RELEVANCE_ROWS, CALIBRATION_BINS = 1024, 1024, 10
# The costs of the most relevant fields are the largest and the noisiest, so these get a sample of their own.
LEADING_FIELDS = 6
# Samples are drawn from as many rows as have this many codes: 16 MB.
POOL_CODES = 1 << 22

Change = Callable[[EncodedRows], np.ndarray]
"""Gives the rows' codes with something hidden."""


def row_diagnostics(job: Job, scorer: Scorer, sampler: Sampler, workers: Workers) -> dict[str, Any]:
    began, prepared = time.perf_counter(), job.prepared
    report: dict[str, Any] = {"sampling": [sampler.schedule()]}
    part = next((part for part in ("valid", "test") if prepared.rows(part)), None)
    if part and len(pool := _pool(prepared.parts[part], prepared.layout)):
        scores = min(max(_rows_trained(job, workers) // ROWS_PER_SCORE, MIN_SCORES), MAX_SCORES)
        diagnostics = Diagnostics(scorer, prepared.layout, job.config.task == "click", pool, workers)
        report |= {
            "part": part,
            "calibration": diagnostics.calibration(scores * CALIBRATION_SHARE),
            "missing": diagnostics.missing(scores * MISSING_SHARE),
            "features": diagnostics.features(scores * FEATURES_SHARE),
        }
    return report | {"seconds": time.perf_counter() - began}


@dataclass(frozen=True)
class Diagnostics:
    """Each measure takes as many of the pool's first rows as its budget of scores allows."""

    scorer: Scorer
    layout: Layout
    clicks: bool
    pool: EncodedRows
    workers: Workers

    def calibration(self, budget: float) -> list[dict[str, Any]]:
        rows, (scores,) = self._scored([lambda rows: rows.codes], budget)
        predicted, bins = probabilities(scores) if self.clicks else scores, []
        for subset in np.array_split(np.argsort(scores), min(CALIBRATION_BINS, len(rows))):
            sample, labels = _sample(rows[subset]), rows.labels[subset]
            means = {"predicted": sample.mean(predicted[subset]), "observed": sample.mean(labels)}
            bins.append({"rows": len(subset), **means, "error": sample.error(labels - predicted[subset])})
        return bins

    def missing(self, budget: float) -> dict[str, Any]:
        """AUC or RMSE as ever more of the values are hidden, and the standard error of its whole change."""
        names = ("as_is", "cold") if self.layout.logged_ids else ("as_is",)
        shares = MISSING_SHARES if self.layout.content else MISSING_SHARES[:1]
        changes = [self._gaps(SCENARIOS[name][0], share) for name in names for share in shares]
        rows, scores = self._scored(changes, budget)
        by_name = dict(zip(names, np.split(scores, len(names)), strict=True))
        accuracy = partial(self._accuracy, rows)
        curves = {name: [accuracy(point, slice(None)) for point in by_name[name]] for name in names}
        error = _sample(rows).error_of_change(*(partial(accuracy, end) for end in by_name["as_is"][[0, -1]]))
        return {"rows": len(rows), "shares": list(shares), "curves": curves, "error": error}

    def features(self, budget: float) -> list[dict[str, Any]]:
        """Each field's relevance and, for the most relevant, how much log loss or RMSE grows without it."""
        fields = [*self.layout.logged_ids, *self.layout.given("user", "item", "context")]
        if not fields:
            return []
        probe = local_rows(self.pool[:RELEVANCE_ROWS], self.layout, self.workers)
        indexes = [field.index for field in fields]
        shares = importance(self.scorer, self.layout, probe, self.workers, indexes).tolist()
        relevance = dict(zip(fields, shares, strict=True))
        fields.sort(key=relevance.__getitem__, reverse=True)
        tried = fields_to_hide(len(fields))
        groups = [group for group in (fields[:LEADING_FIELDS], fields[LEADING_FIELDS:tried]) if group]
        costs = [cost for group in groups for cost in self._costs(group, budget / len(groups))]
        costs += [field_cost(field) for field in fields[tried:]]
        return [cost | {"relevance": relevance[field]} for field, cost in zip(fields, costs, strict=True)]

    def _costs(self, fields: list[Field], budget: float) -> Iterator[dict[str, Any]]:
        changes = [lambda rows, field=field: without(self.layout, rows.codes, field) for field in fields]
        rows, scores = self._scored([lambda rows: rows.codes, *changes], budget)
        sample, (before, *afters) = _sample(rows), self._losses(scores, rows.labels)
        for field, after in zip(fields, afters, strict=True):
            yield field_cost(field, len(rows), *sample.growth(before, after, 1 if self.clicks else 0.5))

    def _gaps(self, cold: float, missing: float) -> Change:
        return lambda rows: with_gaps(self.layout, rows.codes, rows.random_keys, cold, missing)

    def _losses(self, scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return log_losses(scores, labels) if self.clicks else np.square(scores - labels)

    def _accuracy(self, rows: EncodedRows, scores: np.ndarray, subset: np.ndarray | slice) -> float | None:
        labels, weights = rows.labels[subset], rows.weights[subset].astype(np.float64)
        if self.clicks:
            return exact_auc(scores[subset], labels, weights)
        return float(np.average(self._losses(scores[subset], labels), weights=weights) ** 0.5)

    def _scored(self, changes: list[Change], budget: float) -> tuple[EncodedRows, np.ndarray]:
        """A sample, and its scores [changes, rows]."""
        rows = self.pool[: max(int(budget / len(changes)), MIN_ROWS)]
        local = local_rows(rows, self.layout, self.workers)
        scores = np.zeros((self.workers.count, len(changes), len(local)))
        size = self.scorer.batch_rows(self.layout.width)
        for start in range(0, len(local), size):
            batch = local[start : start + size]
            per_batch = size // len(batch)  # Full batches spread the cost of folding.
            for first in range(0, len(changes), per_batch):
                codes = np.concatenate([change(batch) for change in changes[first : first + per_batch]])
                scored = self.scorer.score(codes).reshape(-1, len(batch))
                scores[self.workers.rank, first : first + per_batch, start : start + len(batch)] = scored
        self.workers.all_reduce(torch.from_numpy(scores))
        return rows, np.concatenate(scores, axis=1)[:, : len(rows)]


def _pool(shards: list[Block], layout: Layout) -> EncodedRows:
    """Rows that count, in random order. A held-out shard has the rows of some random users."""
    rows = first_rows(shards, max(POOL_CODES // layout.width, MIN_ROWS))
    order = np.argsort(rows.random_keys, kind="stable")
    return rows[order[rows.weights[order] > 0]]


def _sample(rows: EncodedRows) -> ClusteredSample:
    return ClusteredSample(rows.weights, np.where(rows.users == MISSING, rows.random_keys, rows.users))


def _rows_trained(job: Job, workers: Workers) -> int:
    """The first worker wrote the position, so it reads it for all."""
    position = latest_position(job.folder) if workers.rank == 0 else None
    return int(workers.all_reduce(torch.tensor(position.rows if position else 0)))
