"""Each user's top items, found with no users x items matrix, and their MAP, recall and NDCG."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numba
import numpy as np
import torch
from scipy.sparse import csr_array

from distrec.csr import row_of_entries
from distrec.evaluation.metrics import Metrics
from distrec.models.blocks.batch import to_device
from distrec.parallel import map_in_threads

# A block of this many users by this many items stays in the processor's cache.
FACTOR_BLOCK = (512, 4096)
_CPU = torch.device("cpu")

ScoreBlock = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From some users and some items, their float32 scores [users, items]."""

K = 100
RANKING_SLICES = ("as_is", "new_user", "new_item")
USERS_AT_ONCE = 1 << 14
RANKING_METRICS = (f"map@{K}", f"recall@{K}", f"ndcg@{K}")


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
            found = scores_of(users[rows], items[start : start + block[1]])
            bounds = barred.indptr[start : start + block[1] + 1]
            columns = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))
            found[barred.indices[bounds[0] : bounds[-1]], columns] = -np.inf
            _admit(found, start, best[rows], scores[rows])
        _sort(best[rows], scores[rows])

    if k:
        cuts = pairwise([*range(0, len(users), user_count), len(users)])
        blocks = [slice(*cut) for cut in cuts]
        list(map_in_threads(rank, blocks, threads) if blocks[1:] else map(rank, blocks))
    return best, scores


@numba.njit(cache=True, nogil=True)
def _admit(found: np.ndarray, start: int, best: np.ndarray, scores: np.ndarray) -> None:
    """Each row of `best` and `scores` is a heap with its worst item on top."""
    for row in range(len(found)):
        own, items, heap = found[row], best[row], scores[row]
        for first in range(0, len(own), 32):
            stretch, better, bar = own[first : first + 32], 0, heap[0]
            for at in range(len(stretch)):  # With no branch, this is a few vector instructions.
                better += stretch[at] > bar
            for at in range(len(stretch) if better else 0):
                if stretch[at] > heap[0]:
                    _sink(items, heap, len(heap), start + first + at, stretch[at])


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


def user_metrics(ranked: np.ndarray, relevant: csr_array) -> np.ndarray:
    """AP, recall and NDCG [3, users] of ranked items [users, k]. Every user must have a relevant item."""
    rows, places = np.arange(len(ranked))[:, None], np.arange(1, ranked.shape[1] + 1)
    wanted = np.sort(row_of_entries(relevant).astype(np.int64) << 32 | relevant.indices)
    found = rows << 32 | ranked
    hits = wanted[np.searchsorted(wanted, found).clip(max=len(wanted) - 1)] == found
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
    """Over all users, over new users, and for new items when ranked among themselves."""

    def __init__(
        self, items: np.ndarray, trained: int, candidates: int, slices: tuple[str, ...] = RANKING_SLICES
    ) -> None:
        """The first items are trained. Past `candidates`, they count only among the new ones."""
        self._items, self._trained, self._candidates, self._slices = items, trained, candidates, slices
        self.sums = np.zeros((len(slices), 2 + len(RANKING_METRICS)))

    def add(self, trial: RankingBatch) -> None:
        # What a user has seen is never recommended, so choosing it again is neither a hit nor a miss.
        seen = csr_array((trial.seen.data, trial.seen.indices, trial.seen.indptr), trial.chosen.shape)
        fresh = csr_array(trial.chosen.astype(bool) > seen.astype(bool))
        for place, name in enumerate(self._slices):
            ranked_items = (
                slice(self._trained, len(self._items)) if name == "new_item" else slice(self._candidates)
            )
            relevant = fresh[:, ranked_items] if name == "new_item" else fresh
            users = np.flatnonzero((np.diff(relevant.indptr) > 0) & (trial.new | (name != "new_user")))
            for start in range(0, len(users), USERS_AT_ONCE):
                some = users[start : start + USERS_AT_ONCE]
                left_out = seen[some][:, ranked_items]
                ranked = top_k(trial.vectors[some], self._items[ranked_items], left_out, K)[0]
                own = relevant[some]
                self.sums[place] += (own.nnz, len(some), *user_metrics(ranked, own).sum(1))

    def compute(self) -> dict[str, Metrics]:
        return {
            name: {"rows": int(pairs), "users": int(users)}
            | {
                key: total / users if users else None
                for key, total in zip(RANKING_METRICS, totals, strict=True)
            }
            for name, (pairs, users, *totals) in zip(self._slices, self.sums.tolist(), strict=True)
        }
