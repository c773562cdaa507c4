"""Drawing the fields that each row loses."""

import math

import numba
import numpy as np

from distrec.hashing import GOLDEN, scramble

# Weights are rounded to this many levels, so that the last bits of a sum over workers change no mask.
_LEVELS = 1 << 14
# Up to this many fields, passing over all of them for each draw is quicker than a tree.
MOST_SCANNED_FIELDS = 256


class Masks:
    """A row loses Binomial(fields, rate) of the fields, drawn by weight without replacement.

    With equal weights, that is an independent coin for each value.
    """

    def __init__(self, fields: list[int], rate: float, weights: np.ndarray | None = None) -> None:
        self._fields = np.array(fields, np.int64)
        weights = np.ones(len(fields)) if weights is None else weights
        self._weights = np.maximum(np.rint(weights / weights.sum() * _LEVELS), 1).astype(np.int32)
        self._count_odds = _binomial_cdf(len(fields), rate)

    def draw(self, keys: np.ndarray, hidden: np.ndarray) -> None:
        """Mark the lost fields in `hidden` [rows, all fields]. A row's draw follows from its uint64 key."""
        draw = _draw if len(self._fields) <= MOST_SCANNED_FIELDS else _draw_from_tree
        draw(keys, self._count_odds, self._weights, self._fields, hidden)


def _binomial_cdf(count: int, rate: float) -> np.ndarray:
    """P(X <= k) for k below the count."""
    if rate == 0:
        return np.ones(count)
    factorials, k = np.array([math.lgamma(it + 1) for it in range(count + 1)]), np.arange(count)
    choices = factorials[count] - factorials[k] - factorials[count - k]
    return np.cumsum(np.exp(choices + k * math.log(rate) + (count - k) * math.log1p(-rate)))


@numba.njit(cache=True, nogil=True)
def _draw(
    keys: np.ndarray, count_odds: np.ndarray, weights: np.ndarray, fields: np.ndarray, hidden: np.ndarray
) -> None:
    # The loops over fields have no branches, so that they compile to a few vector instructions.
    size = len(weights)
    all_ends, ends = np.cumsum(weights).astype(np.int32), np.empty(size, np.int32)
    for row, key in enumerate(keys):
        chance, count = (scramble(key) >> np.uint64(11)) / 2.0**53, 0
        for at in range(size):
            count += count_odds[at] <= chance
            ends[at] = all_ends[at]
        for _ in range(count):
            key += GOLDEN
            point = np.int32((scramble(key) >> np.uint64(32)) * np.uint64(ends[size - 1]) >> np.uint64(32))
            chosen = np.int32(0)
            for at in range(size):
                chosen = np.int32(chosen + np.int32(ends[at] <= point))
            weight = weights[chosen]
            for at in range(size):
                ends[at] -= weight if ends[at] > point else np.int32(0)
            hidden[row, fields[chosen]] = True


@numba.njit(cache=True, nogil=True)
def _draw_from_tree(
    keys: np.ndarray, count_odds: np.ndarray, weights: np.ndarray, fields: np.ndarray, hidden: np.ndarray
) -> None:
    """The draws of `_draw`, each in logarithmic time. Node n of the tree sums its children 2n and 2n + 1."""
    leaves = 1
    while leaves < len(weights):
        leaves *= 2
    whole = np.zeros(2 * leaves, np.int32)
    for at, weight in enumerate(weights):
        whole[leaves + at] = weight
    for node in range(leaves - 1, 0, -1):
        whole[node] = whole[2 * node] + whole[2 * node + 1]
    for row, key in enumerate(keys):
        chance, tree = (scramble(key) >> np.uint64(11)) / 2.0**53, whole.copy()
        for _ in range(np.sum(count_odds <= chance)):
            key += GOLDEN
            point, node = np.int64((scramble(key) >> np.uint64(32)) * np.uint64(tree[1]) >> np.uint64(32)), 1
            while node < leaves:
                right = tree[2 * node] <= point
                point -= tree[2 * node] * right
                node = 2 * node + right
            hidden[row, fields[node - leaves]] = True
            weight = tree[node]
            while node:
                tree[node] -= weight
                node //= 2
