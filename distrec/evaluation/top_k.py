"""Each user's best items, found block by block so that no users x items matrix exists."""

from collections.abc import Callable
from itertools import pairwise

import numba
import numpy as np
import torch
from scipy.sparse import csr_array

from distrec.models.blocks.batch import to_device
from distrec.threads import map_in_threads

# A block of this many users by this many items stays in the processor's cache.
FACTOR_BLOCK = (512, 4096)
_CPU = torch.device("cpu")

Block = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From some users and some items, their float32 scores [users, items]."""


def dot_products(users: np.ndarray, items: np.ndarray) -> np.ndarray:
    return (to_device(users, _CPU) @ to_device(items, _CPU).T).numpy()


def top_k(
    users: np.ndarray,
    items: np.ndarray,
    left_out: csr_array,
    k: int,
    scores_of: Block = dot_products,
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
