"""MAP, recall and NDCG of users' top items, kept as sums that add up across shards and workers."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from distrec.evaluation.metrics import Figures
from distrec.evaluation.top_k import top_k
from distrec.models.ranking.sources import row_of_entries

K = 100
SLICES = ("as_is", "new_user", "new_item")
USERS_AT_ONCE = 1 << 14
NAMES = (f"map@{K}", f"recall@{K}", f"ndcg@{K}")


def user_figures(ranked: np.ndarray, relevant: csr_array) -> np.ndarray:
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
class Trial:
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
        self, items: np.ndarray, trained: int, candidates: int, slices: tuple[str, ...] = SLICES
    ) -> None:
        """The first items are trained. Past `candidates`, they count only among the new ones."""
        self._items, self._trained, self._candidates, self._slices = items, trained, candidates, slices
        self.sums = np.zeros((len(slices), 2 + len(NAMES)))

    def add(self, trial: Trial) -> None:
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
                self.sums[place] += (own.nnz, len(some), *user_figures(ranked, own).sum(1))

    def figures(self) -> dict[str, Figures]:
        return {
            name: {"rows": int(pairs), "users": int(users)}
            | {key: total / users if users else None for key, total in zip(NAMES, totals, strict=True)}
            for name, (pairs, users, *totals) in zip(self._slices, self.sums.tolist(), strict=True)
        }
