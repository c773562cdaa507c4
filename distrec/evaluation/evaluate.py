"""Scoring held-out shards, each row once, on any number of workers."""

from collections.abc import Collection

import numpy as np
import torch

from distrec.data.records import Records
from distrec.data.shards import Block, read_blocks
from distrec.evaluation.metrics import Figures, Tally, metrics_for
from distrec.evaluation.scenarios import SCENARIOS, scenario_codes
from distrec.features.layout import UNKNOWN, Layout
from distrec.models.scorer import Scorer
from distrec.progress import Progress
from distrec.threads import map_in_threads, usable_cores
from distrec.workers import Workers

SLICES = ("new_user", "new_item", "known")
MOST_SHARDS_AHEAD = 6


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

    def read(round_: list[Block]) -> tuple[Records, list[np.ndarray]]:
        found = read_blocks(round_[workers.rank : workers.rank + 1])
        rows = found[0] if found else Records.padding(layout, 0)
        padded = rows.padded(layout, max(shard.rows for shard in round_))
        return rows, list(scenario_codes(layout, padded, scenarios))

    def tally(scored: tuple[Records, list[np.ndarray]]) -> list[tuple[str, Tally]]:
        rows, scores = scored[0], dict(zip(scenarios, scored[1], strict=True))
        columns = rows.labels.astype(np.float64), rows.weights.astype(np.float64), rows.users
        tallies = [(name, metrics[name].tally(scores[name], *columns)) for name in scenarios]
        new_user, new_item = new_ids(layout, rows.codes).T
        for name, chosen in zip(slices, (new_user, new_item, ~(new_user | new_item)), strict=False):
            tallies.append((name, metrics[name].tally(*(it[chosen] for it in (scores["as_is"], *columns)))))
        return tallies

    # Threads hide values before the model and count after it, so that a GPU need not wait for either.
    threads = min(usable_cores() // 2, MOST_SHARDS_AHEAD) or 1
    scored = (
        (rows, [scorer.score(codes)[: len(rows)] for codes in by_scenario])
        for rows, by_scenario in map_in_threads(read, rounds, threads)
    )
    for number, tallies in enumerate(map_in_threads(tally, scored, threads), 1):
        for name, (places, amounts) in tallies:
            np.add.at(metrics[name].sums, places, amounts)
        progress.reached(min(number * workers.count, len(shards)))
    for counted in metrics.values():
        workers.add_up(torch.from_numpy(counted.sums))
    return {name: counted.figures() for name, counted in metrics.items()}


def new_ids(layout: Layout, codes: np.ndarray) -> np.ndarray:
    """Whether each row's user and its item are new, [rows, 2]. A side with no ID has no new ones."""
    ids, logged = layout.ids, layout.logged_ids
    return (codes[:, [field.start for field in ids]] == UNKNOWN) & [field in logged for field in ids]
