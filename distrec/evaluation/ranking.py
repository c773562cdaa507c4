"""Each user's top items, and their MAP, recall and NDCG.

Items are scored block by block, so that no users x items matrix exists.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numba
import numpy as np
import torch
from scipy.sparse import csr_array

from distrec.csr import row_of_entries
from distrec.evaluation.metrics import Metrics
from distrec.models.blocks.batch import to_device
from distrec.parallel import map_in_threads

K = 100
RANKING_METRICS = (f"map@{K}", f"recall@{K}", f"ndcg@{K}")
RANKING_SLICES = ("as_is", "new_user", "new_item")
USER_BATCH_SIZE = 1 << 14
# A block of this many users by this many items stays in the processor's cache.
FACTOR_BLOCK = (512, 4096)
_CPU = torch.device("cpu")

ScoreBlock = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From some users and some items, their float32 scores [users, items]."""


def dot_products(users: np.ndarray, items: np.ndarray) -> np.ndarray:
    return (to_device(users, _CPU) @ to_device(items, _CPU).T).numpy()


def top_k(
    users: np.ndarray,
    items: np.ndarray,
    left_out: csr_array,
    k: int,
    scores_of: ScoreBlock = dot_products,
    block: tuple[int, int] = FACTOR_BLOCK,
) -> tuple[np.ndarray, np.ndarray]:
    """The items [users, k] from the best down, and their scores. Of equal items, the earlier wins.

    Where fewer than k items are left to a user, the rest are -1.
    """
    k, threads = min(k, len(items)), torch.get_num_threads()
    best, scores = np.full((len(users), k), -1, np.int32), np.full((len(users), k), -np.inf, np.float32)
    user_count = max(block[0], block[0] * block[1] // max(len(items), 1))

    def rank(rows: slice) -> None:
        barred = left_out[rows].tocsc()
        for start in range(0, len(items), block[1]):
            tile = scores_of(users[rows], items[start : start + block[1]])
            bounds = barred.indptr[start : start + block[1] + 1]
            columns = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))
            tile[barred.indices[bounds[0] : bounds[-1]], columns] = -np.inf
            _admit(tile, start, best[rows], scores[rows])
        _sort(best[rows], scores[rows])

    if k:
        blocks = [slice(start, start + user_count) for start in range(0, len(users), user_count)]
        list(map_in_threads(rank, blocks, threads) if blocks[1:] else map(rank, blocks))
    return best, scores


def user_metrics(ranked: np.ndarray, relevant: csr_array) -> np.ndarray:
    """AP, recall and NDCG [3, users] of ranked items [users, k]. Every user must have a relevant item."""
    rows, places = np.arange(len(ranked))[:, None], np.arange(1, ranked.shape[1] + 1)
    wanted = np.sort(row_of_entries(relevant).astype(np.int64) << 32 | relevant.indices)
    offered = rows << 32 | ranked
    hits = wanted[np.searchsorted(wanted, offered).clip(max=len(wanted) - 1)] == offered
    counts, gains = np.diff(relevant.indptr), 1 / np.log2(np.arange(2, K + 2))
    best = np.minimum(counts, K)
    precision = (hits * hits.cumsum(1) / places).sum(1) / best
    return np.stack([precision, hits.sum(1) / counts, hits @ gains[: len(places)] / gains.cumsum()[best - 1]])


@dataclass(frozen=True)
class RankingBatch:
    """Users, and what they went on to choose."""

    vectors: np.ndarray
    new: np.ndarray
    """Which of them have no training rows."""
    seen: csr_array
    chosen: csr_array
    """[users, items]. Its columns may go on past the items that can be recommended."""


class RankingMetrics:
    """Sums that add up across workers: over all users, new users, and new items ranked among themselves."""

    def __init__(
        self, items: np.ndarray, trained: int, candidates: int, slices: tuple[str, ...] = RANKING_SLICES
    ) -> None:
        """The first items are trained. Past `candidates`, they count only among the new ones."""
        self._items, self._trained, self._candidates, self._slices = items, trained, candidates, slices
        self.sums = np.zeros((len(slices), 2 + len(RANKING_METRICS)))

    def add(self, batch: RankingBatch) -> None:
        # What a user has seen is never recommended, so choosing it again is neither a hit nor a miss.
        seen = csr_array((batch.seen.data, batch.seen.indices, batch.seen.indptr), batch.chosen.shape)
        unseen = csr_array(batch.chosen.astype(bool) > seen.astype(bool))
        for place, name in enumerate(self._slices):
            only_new = name == "new_item"
            ranked_items = slice(self._trained, len(self._items)) if only_new else slice(self._candidates)
            relevant = unseen[:, ranked_items] if only_new else unseen
            users = np.flatnonzero((np.diff(relevant.indptr) > 0) & (batch.new | (name != "new_user")))
            for start in range(0, len(users), USER_BATCH_SIZE):
                rows = users[start : start + USER_BATCH_SIZE]
                left_out = seen[rows][:, ranked_items]
                ranked = top_k(batch.vectors[rows], self._items[ranked_items], left_out, K)[0]
                answers = relevant[rows]
                self.sums[place] += (answers.nnz, len(rows), *user_metrics(ranked, answers).sum(1))

    def compute(self) -> dict[str, Metrics]:
        report: dict[str, Metrics] = {}
        for name, (pairs, users, *totals) in zip(self._slices, self.sums.tolist(), strict=True):
            means = [total / users if users else None for total in totals]
            report[name] = {"rows": int(pairs), "users": int(users)}
            report[name].update(zip(RANKING_METRICS, means, strict=True))
        return report


@numba.njit(cache=True, nogil=True)
def _admit(tile: np.ndarray, start: int, best: np.ndarray, scores: np.ndarray) -> None:
    """Each row of `best` and `scores` is a heap with its worst item on top."""
    for row in range(len(tile)):
        offered, items, heap = tile[row], best[row], scores[row]
        for first in range(0, len(offered), 32):
            window, better, bar = offered[first : first + 32], 0, heap[0]
            for at in range(len(window)):  # With no branch, this is a few vector instructions.
                better += window[at] > bar
            for at in range(len(window) if better else 0):
                if window[at] > heap[0]:
                    _sink(items, heap, len(heap), start + first + at, window[at])


@numba.njit(cache=True, nogil=True)
def _sort(best: np.ndarray, scores: np.ndarray) -> None:
    for row in range(len(best)):
        items, heap = best[row], scores[row]
        for end in range(len(heap) - 1, 0, -1):
            worst, worst_score = items[0], heap[0]
            _sink(items, heap, end, items[end], heap[end])
            items[end], heap[end] = worst, worst_score


@numba.njit(cache=True, nogil=True)
def _sink(items: np.ndarray, heap: np.ndarray, size: int, item: int, score: float) -> None:
    """Put an item in place of the heap's top."""
    at = 0
    while 2 * at + 1 < size:
        child, other = 2 * at + 1, min(2 * at + 2, size - 1)
        if heap[other] < heap[child] or (heap[other] == heap[child] and items[other] > items[child]):
            child = other
        if heap[child] > score or (heap[child] == score and items[child] <= item):
            break
        items[at], heap[at], at = items[child], heap[child], child
    items[at], heap[at] = item, score
