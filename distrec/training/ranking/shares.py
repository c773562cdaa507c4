"""A worker's share of the training pairs: the rows of its own users, and those of its own items."""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from distrec.config import ModelSettings
from distrec.data.directory import Directory
from distrec.data.pairs import read_pairs
from distrec.data.tasks import TaskMap
from distrec.models.ranking import OTHER_SIDE
from distrec.models.ranking.confidence import Confidence
from distrec.models.ranking.sources import rows_of
from distrec.workers import Workers


def read_shares(
    directory: Directory, settings: ModelSettings, workers: Workers, task_map: TaskMap
) -> tuple[dict[str, csr_array], Confidence]:
    """By side, the extra confidences [own entities, others]. All shards pass by, a few at a time."""
    confidence, total = Confidence(directory.mean_weight, settings.half_life), 0.0
    own = {side: workers.share_of(range(count)) for side, count in directory.trained.items()}
    kept: dict[str, list[list[np.ndarray]]] = {side: [] for side in own}
    for shard in task_map(read_pairs, directory.shard_paths):
        pairs = shard.interactions("train")
        extra = confidence.extra(pairs.weights, pairs.ages)
        total += extra.sum(dtype=np.float64)
        numbers = {"user": pairs.users, "item": pairs.items}
        for side, share in own.items():
            mine = (numbers[side] >= share.start) & (numbers[side] < share.stop)
            kept[side].append(
                [numbers[side][mine] - share.start, numbers[OTHER_SIDE[side]][mine], extra[mine]]
            )

    gain, matrices = float(settings.confidence * directory.pairs["train"] / total), {}
    for side, share in own.items():
        rows, columns, extra = map(np.concatenate, zip(*kept.pop(side), strict=True))
        extra *= gain
        others = directory.trained[OTHER_SIDE[side]]
        if side == "user":  # These come in order, each user's latest first, which their history relies on.
            matrices[side] = rows_of(np.bincount(rows, minlength=len(share)), columns, extra, others)
        else:
            matrices[side] = csr_array((extra, (rows, columns)), (len(share), others))
    return matrices, replace(confidence, gain=gain)
