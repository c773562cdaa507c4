"""Time a factor sweep and top-k against implicit's, then train the default `dha` on two large made-up sets.

python benchmarks/ranking_speed.py SETS
"""

import json
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from implicit.cpu.als import AlternatingLeastSquares
from memory import run_measured
from ranking_scores import as_matrix, judged, top_of
from ranking_sets import made_up, write_set
from scipy.sparse import csr_array
from threadpoolctl import threadpool_limits

from distrec.evaluation.ranking import top_k
from distrec.tasks.ranking.solver import Solver

DIM, RIDGE, EXTRA, SWEEPS = 64, 60.0, 2.0, 15
LARGE = {"ml-10m-shaped": (70_000, 10_000), "million-users": (1_000_000, 100_000)}


def against_implicit() -> None:
    tables = made_up(6040, 3720, 1_000_000)[0]
    matrix, user_ids, item_ids = as_matrix(tables["train"])

    def report(name: str, seconds: list[float], users: np.ndarray, items: np.ndarray, ranking: float) -> None:
        top = top_of(pd.DataFrame(users, user_ids), pd.DataFrame(items, item_ids), tables["train"], 100)
        precision = judged(top, pd.concat([tables["valid"], tables["test"]]))["map@100"]
        sweep = statistics.median(seconds)
        print(f"{name}: a sweep {sweep:.4f} s, MAP@100 {precision:.4f}, everyone's top 100 {ranking:.3f} s")

    with threadpool_limits(1, "blas"):
        peer, seconds = AlternatingLeastSquares(DIM, RIDGE, 1 + EXTRA, iterations=SWEEPS, random_state=0), []
        peer.fit(matrix, show_progress=False, callback=lambda sweep, elapsed, loss: seconds.append(elapsed))
    ranking = _median_time(lambda: peer.recommend(np.arange(len(user_ids)), matrix, 100))
    report("implicit", seconds, peer.user_factors, peer.item_factors, ranking)

    torch.manual_seed(0)
    users, items = torch.randn(len(user_ids), DIM) * 0.1, torch.zeros(len(item_ids), DIM)
    by_user, by_item, precision = (
        csr_array(matrix * EXTRA),
        csr_array(matrix.T * EXTRA),
        RIDGE * torch.eye(DIM),
    )

    def sweep() -> None:
        Solver(users, precision).improve(items, by_item, None)
        Solver(items, precision).improve(users, by_user, None)

    seconds = [_median_time(sweep, 1) for _ in range(SWEEPS)]
    ranking = _median_time(lambda: top_k(users.numpy(), items.numpy(), by_user, 100))
    report("distrec", seconds, users.numpy(), items.numpy(), ranking)


def at_scale(sets: Path) -> None:
    for name, (users, items) in LARGE.items():
        config = sets / name / "config.yaml"
        if not config.exists():
            write_set(config.parent, *made_up(users, items, 10_000_000))
        seconds, peak = run_measured(sys.executable, "-m", "distrec", "train", config, "--overwrite")
        figures = json.loads((sets / name / "run/metrics.json").read_text())["test"]["as_is"]
        print(f"{name}: {seconds:.0f} s, at most {peak / 1e9:.2f} GB, MAP@100 {figures['map@100']:.4f}")


def _median_time(work, repeats: int = 3) -> float:
    seconds = []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds)


if __name__ == "__main__":
    against_implicit()
    at_scale(Path(sys.argv[1]).resolve())
