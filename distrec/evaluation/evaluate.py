"""Scoring held-out shards, each row once, on any number of workers."""

from collections.abc import Collection

import numpy as np
import torch

from distrec.data.records import Records
from distrec.data.shards import Block, read_blocks
from distrec.evaluation.metrics import Figures, metrics_for
from distrec.evaluation.scenarios import SCENARIOS, scenario_codes
from distrec.features.layout import UNKNOWN, Layout
from distrec.models.scorer import SCORING_ROWS, Scorer
from distrec.progress import Progress
from distrec.threads import map_in_threads
from distrec.workers import Workers

SLICES = ("new_user", "new_item", "known")


def evaluate_shards(
    scorer: Scorer,
    layout: Layout,
    task: str,
    shards: list[Block],
    workers: Workers,
    progress: Progress,
    only: Collection[str] = (),
) -> dict[str, Figures]:
    """The figures of each scenario, of the rows whose user or item really is new, and of the other rows.

    `only` asks for some scenarios and nothing else. Progress is counted in shards.
    """
    scenarios, slices = only or SCENARIOS, () if only else SLICES
    metrics = {name: metrics_for(task) for name in (*scenarios, *slices)}
    # Sharded tables answer only when all workers ask, so they go in rounds and pad to the same length.
    rounds = [shards[at : at + workers.count] for at in range(0, len(shards), workers.count)]
    own = map_in_threads(read_blocks, [round_[workers.rank : workers.rank + 1] for round_ in rounds])
    for number, (round_, read) in enumerate(zip(rounds, own, strict=True), 1):
        rows = read[0] if read else Records.padding(layout, 0)
        scores = _score(scorer, layout, rows.padded(layout, max(shard.rows for shard in round_)), scenarios)
        labels, weights = rows.labels.astype(np.float64), rows.weights.astype(np.float64)
        scored = dict(zip(scenarios, scores[:, : len(rows)], strict=True))
        for name in scenarios:
            metrics[name].add(scored[name], labels, weights, rows.users)
        new_user, new_item = new_ids(layout, rows.codes).T
        for name, some in zip(slices, (new_user, new_item, ~(new_user | new_item)), strict=False):
            metrics[name].add(scored["as_is"][some], labels[some], weights[some], rows.users[some])
        progress.reached(min(number * workers.count, len(shards)))
    for counted in metrics.values():
        workers.add_up(torch.from_numpy(counted.sums))
    return {name: counted.figures() for name, counted in metrics.items()}


def new_ids(layout: Layout, codes: np.ndarray) -> np.ndarray:
    """Whether each row's user and its item are new, [rows, 2]. A side with no ID has no new ones."""
    ids, logged = layout.ids, layout.logged_ids
    return (codes[:, [field.start for field in ids]] == UNKNOWN) & [field in logged for field in ids]


def _score(scorer: Scorer, layout: Layout, rows: Records, scenarios: Collection[str]) -> np.ndarray:
    """Scores [scenarios, rows]."""
    scores = []
    for matrix in np.array_split(rows.matrix, -(-len(rows) // SCORING_ROWS)):
        scores.append([scorer.score(codes) for codes in scenario_codes(layout, Records(matrix), scenarios)])
    return np.concatenate(scores, axis=1)
