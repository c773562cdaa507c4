"""Train, stop, resume and score the default model with 20 million made-up user IDs on two workers.

python benchmarks/huge_tables.py SETS

It needs about 12 GB of memory and 30 GB of disk.
"""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import yaml
from memory import run_measured

USERS, ITEMS, ROWS_PER_FILE = 20_000_000, 100_000, 1_000_000


def rows_of(users: np.ndarray, random: np.random.Generator) -> pa.Table:
    items = (ITEMS * random.random(len(users)) ** 2).astype(int)
    logit = np.sin(users % 50) + np.cos(items % 30) + 0.5 * np.sin(items) - 1
    return pa.table({"user": users * 7919, "item": items, "click": random.logistic(size=len(users)) < logit})


def write_set(folder: Path) -> None:
    """Every user has one training row, and a row in a side table."""
    random = np.random.default_rng(0)
    for name in ("train", "users"):
        (folder / name).mkdir(parents=True)
    for part, users in enumerate(random.permutation(USERS).reshape(-1, ROWS_PER_FILE)):
        pq.write_table(rows_of(users, random), folder / f"train/{part:02}.parquet", 1 << 17)
        pq.write_table(
            pa.table({"user": users * 7919, "region": users % 50}), folder / f"users/{part:02}.parquet"
        )
    for part in ("valid", "test"):
        pq.write_table(
            rows_of(random.integers(USERS, size=500_000), random), folder / f"{part}.parquet", 1 << 17
        )
    config = {
        "data": {"label": "click", "train": f"{folder}/train"}
        | {it: f"{folder}/{it}.parquet" for it in ("valid", "test")},
        "user": {"id": "user", "table": f"{folder}/users", "features": {"region": "category"}},
        "item": {"id": "item"},
        "model": {"dim": 64},
        "train": {"batch_size": 16_384},
        "cluster": {"workers": 2},
        "output": f"{folder}/run",
    }
    (folder / "config.yaml").write_text(yaml.safe_dump(config))


def main(folder: Path) -> None:
    if not folder.exists():
        write_set(folder)
    shutil.rmtree(run := folder / "run", ignore_errors=True)
    distrec = (sys.executable, "-m", "distrec")
    train, predict = (
        (*distrec, "train", folder / "config.yaml"),
        (*distrec, "predict", run, folder / "test.parquet"),
    )
    stages = {
        "Prepare, train to the first checkpoint, stop": run_measured(
            *train, stop_when=(run / "checkpoints/latest.json").exists
        ),
        "Resume, finish, evaluate, export": run_measured(*train),
        "Score in one process": run_measured(*predict, folder / "scores.parquet"),
        "Score on Ray": run_measured(*predict, folder / "scores.parquet", "--on-ray"),
    }
    for name, (seconds, peak) in stages.items():
        print(f"| {name} | {seconds:.0f} s | {peak / 1e9:.2f} GB |")
    metrics, table = json.loads((run / "metrics.json").read_text()), run / "model/tables/0.npy"
    print(
        f"User table: {table.stat().st_size / 1e9:.2f} GB. Rows: {metrics['train']['history'][0]['rows']:,}."
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve() / "twenty-million")
