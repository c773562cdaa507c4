"""What the refit gains and costs, against no refit and against the same epochs on all rows.

    python benchmarks/refit.py SETS/kuairand SETS/retail SETS/ml-100k [--seeds 3]

A set's training and validation rows are given as one `data.train`, and its test rows to `evaluate`.
"""

import argparse
import tempfile
import time
from pathlib import Path
from statistics import mean

import distrec
from distrec.config import load_config

METRICS = {"click": "auc", "rating": "rmse", "ranking": "map@100"}


def measure(folder: Path, seed: int, metric: str) -> list[float]:
    """The three figures, and the time that the refit took for each second of the rest of its run."""
    together = (f"data.train=[{folder}/train.parquet, {folder}/valid.parquet]", f"train.seed={seed}")

    def run(*overrides: str) -> tuple[float, float, dict]:
        with tempfile.TemporaryDirectory() as output:
            began = time.perf_counter()
            metrics = distrec.train(
                folder / "config.yaml", *together, f"output={output}", *overrides, quiet=True
            )
            seconds = time.perf_counter() - began
            return (
                distrec.evaluate(output, folder / "test.parquet", quiet=True)["as_is"][metric],
                seconds,
                metrics,
            )

    plain, _, metrics = run("data.valid=", "data.test=", "train.refit=false")
    refitted, seconds, with_refit = run("data.valid=", "data.test=")
    added = with_refit["time"]["refit"] + with_refit["time"]["preparing"]["Preparing the refit"]
    chosen = [
        f"model.{key}={metrics['train'][key]}"
        for key in ("popularity", "new_item_scale")
        if key in metrics["train"]
    ]
    whole = run(
        "data.valid=none", "data.test=none", f"train.epochs={metrics['train']['best_epoch']}", *chosen
    )[0]
    return [plain, refitted, whole, added / (seconds - added)]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    print("| Set | Metric | No refit | Refit | All rows | Time added |\n|---|---|--:|--:|--:|--:|")
    for folder in arguments.folders:
        metric = METRICS[load_config(folder / "config.yaml").task]
        with tempfile.TemporaryDirectory() as output:  # The first run would pay for the imports.
            distrec.train(folder / "config.yaml", "train.epochs=1", f"output={output}", quiet=True)
        runs = [measure(folder, seed, metric) for seed in range(arguments.seeds)]
        *figures, added = map(mean, zip(*runs, strict=True))
        cells = " | ".join(f"{figure:.4f}" for figure in figures)
        print(f"| `{folder.name}` | {metric} | {cells} | {added:.0%} |", flush=True)


if __name__ == "__main__":
    main()
