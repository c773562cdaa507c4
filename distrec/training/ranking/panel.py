"""A sample of held-out users and of items, small enough to be ranked many times over."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array, vstack

from distrec.data.directory import Directory
from distrec.evaluation.ranking import K, user_figures
from distrec.evaluation.top_k import top_k
from distrec.hashing import random_bits
from distrec.training.ranking.side_learner import SideLearner
from distrec.training.ranking.validation import QUICK_PAIRS, trials

MOST_SHARDS = 4


@dataclass(frozen=True)
class Panel:
    users: np.ndarray
    items: np.ndarray
    """The numbers of the candidates."""
    seen: csr_array
    """[users, candidates]."""
    chosen: csr_array
    """[users, the candidates and then the chosen items that cannot be recommended]."""

    @classmethod
    def draw(
        cls, directory: Directory, part: str, users: SideLearner, items: SideLearner, sizes: tuple[int, int]
    ) -> "Panel | None":
        """Every worker draws the same. The candidates are all that its users chose, and random others."""
        paths = directory.shard_paths[:: -(-directory.shards // MOST_SHARDS)]
        share = QUICK_PAIRS / directory.pairs[part] * directory.shards / len(paths)
        if not (found := list(trials(paths, part, users, items, share))):
            return None
        seen = vstack([trial.seen for _, trial in found])
        chosen = csr_array(vstack([trial.chosen for _, trial in found]) > seen)
        if not len(rows := _some(np.flatnonzero(np.diff(chosen.indptr)), sizes[0])):
            return None
        wanted = np.unique(chosen[rows].indices)
        offered, unforeseen = np.split(wanted, [np.searchsorted(wanted, items.foreseen)])
        others = np.setdiff1d(np.arange(items.foreseen), offered, assume_unique=True)
        candidates = np.union1d(offered, _some(others, max(sizes[1] - len(offered), 0)))
        numbers = np.concatenate([judged for judged, _ in found])[rows]
        return cls(
            numbers, candidates, seen[rows][:, candidates], chosen[rows][:, np.append(candidates, unforeseen)]
        )

    def ranked(self, user: np.ndarray, item: np.ndarray) -> np.ndarray:
        """Each user's top candidates, from the factors of both."""
        return top_k(user, item, self.seen, K)[0]

    def ndcg(self, ranked: np.ndarray) -> np.ndarray:
        return user_figures(ranked, self.chosen)[2]


def _some(numbers: np.ndarray, count: int) -> np.ndarray:
    return numbers[np.argsort(random_bits(numbers, "panel"))[:count]]
