"""Metrics within requests: how well the rows that were shown together are ordered."""

import numba
import numpy as np

from distrec.evaluation.metrics import Labelled, Metrics, MetricSums, Terms, order_within

REQUEST_METRICS = ("request_auc", "ndcg@10", "mrr")
_K = 10


def request_metrics(
    scores: np.ndarray, labels: np.ndarray, requests: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """One row of each request whose labels differ, and its REQUEST_METRICS [requests, 3].

    A row is relevant if its label is above its request's mean, as a click is. Tied scores get the mean over
    all their orders, so the order of the files counts for nothing. A request of zero is none.
    """
    rows = np.flatnonzero(requests)
    rows = rows[order_within(requests[rows], -scores[rows])]
    starts = np.flatnonzero(np.diff(requests[rows], prepend=0))
    metrics = _metrics(
        scores[rows].astype(np.float64), labels[rows].astype(np.float64), np.append(starts, len(rows))
    )
    mixed = ~np.isnan(metrics[:, 0])
    return rows[starts[mixed]], metrics[mixed]


class WithRequests(MetricSums):
    """Other metrics, and the plain means over requests beside them."""

    def __init__(self, others: MetricSums) -> None:
        self._others, self._first = others, len(others.sums)
        self.sums = np.zeros(self._first + 1 + len(REQUEST_METRICS))
        others.sums = self.sums[: self._first]

    def terms(self, scores: np.ndarray, rows: Labelled) -> Terms:
        places, amounts = self._others.terms(scores, rows)
        metrics = request_metrics(scores, rows.labels, rows.requests)[1]
        return np.append(places, range(self._first, len(self.sums))), np.append(
            amounts, [len(metrics), *metrics.sum(0)]
        )

    def compute(self) -> Metrics:
        count, *totals = self.sums[self._first :].tolist()
        means = {
            name: total / count if count else None
            for name, total in zip(REQUEST_METRICS, totals, strict=True)
        }
        return self._others.compute() | means


@numba.njit(cache=True, nogil=True)
def _metrics(scores: np.ndarray, labels: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Each request's rows run from the best score down."""
    metrics, gains = np.full((len(bounds) - 1, 3), np.nan), np.zeros(_K + 1)
    for rank in range(_K):
        gains[rank + 1] = gains[rank] + 1 / np.log2(rank + 2)
    for request in range(len(metrics)):
        start, stop = bounds[request], bounds[request + 1]
        if labels[start:stop].min() == labels[start:stop].max():
            continue
        mean, tie = labels[start:stop].mean(), start
        relevant, lost, gain, reciprocal = 0, 0.0, 0.0, 0.0
        while tie < stop:
            size, hits, rank = 0, 0, tie - start
            while tie + size < stop and not (size and scores[tie + size] != scores[tie]):
                size, hits = size + 1, hits + (labels[tie + size] > mean)
            lost += hits * (rank - relevant + (size - hits) / 2)
            gain += hits / size * (gains[min(rank + size, _K)] - gains[min(rank, _K)])
            none_yet = 1.0
            for place in range(size - hits + 1 if hits and not relevant else 0):
                reciprocal += none_yet * hits / (size - place) / (rank + place + 1)
                none_yet *= 1 - hits / (size - place)
            relevant, tie = relevant + hits, tie + size
        if 0 < relevant < stop - start:
            metrics[request, 0] = 1 - lost / (relevant * (stop - start - relevant))
            metrics[request, 1], metrics[request, 2] = gain / gains[min(relevant, _K)], reciprocal
    return metrics
