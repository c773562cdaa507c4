"""The CC-CC paper's Tables 2 and 4 and Figures 5 to 9, beside distrec's default model and the peers.

    python benchmarks/paper.py SETS

SETS holds ml-100k and kuairand. Each run's test scores are kept in SETS/scores, so the command can be
stopped and started again; delete that folder after changing the code. The tables go into
benchmarks/accuracy.md, and the plots into benchmarks/figures.
"""

import argparse
import multiprocessing
import os
import tempfile
import time
from functools import cache
from pathlib import Path

import numpy as np
from experiments import Run, all_runs
from held_out import HeldOut
from paper_report import write_report
from peers import SEARCHES, peer_scores

import distrec


@cache
def held_out(folder: Path) -> HeldOut:
    return HeldOut(folder)


def scores_path(sets: Path, run: Run) -> Path:
    return sets / "scores" / f"{run.key}.npz"


def perform(sets: Path, run: Run) -> str:
    test, began = held_out(sets / run.dataset), time.perf_counter()
    if run.model in SEARCHES:
        scores = peer_scores(run.model, test)
    else:
        with tempfile.TemporaryDirectory() as output:
            metrics = distrec.train(
                sets / run.dataset / "config.yaml", *run.overrides, f"output={output}", quiet=True
            )
            model = distrec.load(output)
            scores = {scenario: model.predict(rows) for scenario, rows in test.frames.items()}
            scores["own_test"] = metrics["test"]["as_is"].get("auc", np.nan)
    np.savez(scores_path(sets, run), **scores)
    return f"{run.key}: {time.perf_counter() - began:.0f} s"


def _perform(job: tuple[Path, Run]) -> str:
    return perform(*job)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sets", type=Path)
    parser.add_argument("--pages", type=Path, default=Path(__file__).parent)
    arguments = parser.parse_args()
    sets = arguments.sets.resolve()
    (sets / "scores").mkdir(exist_ok=True)

    waiting = [(sets, run) for run in all_runs() if not scores_path(sets, run).exists()]
    os.environ["OMP_NUM_THREADS"] = "1"  # A run on each core gets through more than each run on all.
    with multiprocessing.get_context("spawn").Pool() as pool:
        for done, line in enumerate(pool.imap_unordered(_perform, waiting), 1):
            print(f"[{done}/{len(waiting)}] {line}", flush=True)
    write_report(
        arguments.pages, lambda name: held_out(sets / name), lambda run: np.load(scores_path(sets, run))
    )


if __name__ == "__main__":
    main()
