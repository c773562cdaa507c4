"""Judging the factors on a held-out part's pairs, on any number of workers."""

from collections.abc import Iterator

import numpy as np
import torch
from scipy.sparse import csr_array

from distrec.data.directory import Directory
from distrec.data.pairs import PARTS, read_pairs
from distrec.evaluation.metrics import Figures
from distrec.evaluation.ranking import SLICES, RankingMetrics, Trial
from distrec.hashing import random_shares
from distrec.threads import map_in_threads
from distrec.training.ranking.side_learner import SideLearner
from distrec.workers import Workers

# Between epochs, only as many users are judged as have about this many pairs.
QUICK_PAIRS = 50_000


def judge(
    directory: Directory,
    part: str,
    users: SideLearner,
    items: SideLearner,
    workers: Workers,
    quick: bool = False,
) -> dict[str, Figures]:
    vectors = items.all_factors[: items.listed].numpy()
    metrics = RankingMetrics(vectors, len(items.trained), items.foreseen, SLICES[:1] if quick else SLICES)
    share = QUICK_PAIRS / directory.pairs[part] if quick else 1.0
    for _, trial in trials(directory.shard_paths[workers.rank :: workers.count], part, users, items, share):
        metrics.add(trial)
    workers.add_up(torch.from_numpy(metrics.sums))
    return metrics.figures()


def trials(
    paths: list[str], part: str, users: SideLearner, items: SideLearner, share: float
) -> Iterator[tuple[np.ndarray, Trial]]:
    """Each shard's judged users, and their trial. The pairs of all earlier parts count as seen."""
    for pairs in map_in_threads(read_pairs, paths):
        chosen = pairs.interactions(part)
        chosen = chosen.where(random_shares(chosen.users, "judged") < share)
        if len(judged := np.unique(chosen.users)):
            seen = pairs.where((pairs.parts < PARTS.index(part)) & np.isin(pairs.users, judged))
            shape = (len(judged), len(items.all_factors))
            matrices = (
                csr_array(
                    (np.ones(len(it.users), bool), (np.searchsorted(judged, it.users), it.items)), shape
                )
                for it in (seen, chosen)
            )
            yield judged, Trial(users.all_factors.numpy()[judged], judged >= len(users.trained), *matrices)
