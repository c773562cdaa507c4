"""Scoring held-out shards, each row once, on any number of workers."""

from collections.abc import Collection

import numpy as np
import torch

from distrec.data.records import Records
from distrec.data.shards import Block, read_blocks
from distrec.data.tasks import map_in_threads
from distrec.evaluation.metrics import Figures, metrics_for
from distrec.evaluation.scenarios import SCENARIOS, scenario_codes
from distrec.features.layout import Layout
from distrec.models.scorer import SCORING_ROWS, Scorer
from distrec.progress import Progress
from distrec.workers import Workers


def evaluate_shards(
    scorer: Scorer,
    layout: Layout,
    task: str,
    shards: list[Block],
    workers: Workers,
    progress: Progress,
    scenarios: Collection[str] = SCENARIOS,
) -> dict[str, Figures]:
    """The figures of each scenario. Progress is counted in shards."""
    metrics = {name: metrics_for(task) for name in scenarios}
    # Sharded tables answer only when all workers ask, so they go in rounds and pad to the same length.
    rounds = [shards[at : at + workers.count] for at in range(0, len(shards), workers.count)]
    own = map_in_threads(read_blocks, [round_[workers.rank : workers.rank + 1] for round_ in rounds])
    for number, (round_, read) in enumerate(zip(rounds, own, strict=True), 1):
        rows = read[0] if read else Records.padding(layout, 0)
        scores = _score(scorer, layout, rows.padded(layout, max(shard.rows for shard in round_)), scenarios)
        labels, weights = rows.labels.astype(np.float64), rows.weights.astype(np.float64)
        for counted, scored in zip(metrics.values(), scores, strict=True):
            counted.add(scored[: len(rows)], labels, weights, rows.users)
        progress.reached(min(number * workers.count, len(shards)))
    for counted in metrics.values():
        workers.add_up(torch.from_numpy(counted.sums))
    return {name: counted.figures() for name, counted in metrics.items()}


def _score(scorer: Scorer, layout: Layout, rows: Records, scenarios: Collection[str]) -> np.ndarray:
    """Scores [scenarios, rows]."""
    scores = []
    for matrix in np.array_split(rows.matrix, -(-len(rows) // SCORING_ROWS)):
        batch = Records(matrix)
        fetched = scorer.fetch(batch.codes)
        scores.append([scorer.score(codes, fetched) for codes in scenario_codes(layout, batch, scenarios)])
    return np.concatenate(scores, axis=1)
