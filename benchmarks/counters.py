"""What counters gain and cost.

    python benchmarks/counters.py accuracy SETS/news SETS/kuairand
    python benchmarks/counters.py trees SETS/news SETS/kuairand
    python benchmarks/counters.py cost SETS/timed SETS/timed-twice SETS/timed-one-item

`accuracy` gives means of three seeds on the test rows. The others time whole commands.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean

from memory import run_measured

import distrec

VARIANTS = {"With counters": (), "Without": ("counters.keys=[]",)}
METRICS = ("auc", "request_auc", "calibration", "rmse")


def accuracy(folder: Path, output: Path) -> None:
    for name, overrides in VARIANTS.items():
        settings = (folder / "config.yaml", *overrides, f"output={output}")
        runs = [
            distrec.train(*settings, f"train.seed={seed}", overwrite=True, quiet=True) for seed in range(3)
        ]
        for scenario in (scenario for scenario, found in runs[0]["test"].items() if found["rows"]):
            print(folder.name, name, scenario, _means([run["test"][scenario] for run in runs]), sep=" | ")
        for by_seed in zip(*(run["insights"].get("history", ()) for run in runs), strict=True):
            print(
                folder.name,
                "Sampled validation rows",
                f"{by_seed[0]['age']} s old",
                _means(by_seed),
                sep=" | ",
            )


def trees(folder: Path, output: Path) -> None:
    seconds, _, metrics = _command(folder, output)
    print(folder.name, "distrec", f"{seconds:.0f} s", _means([metrics["test"]["live"]]), sep=" | ")
    for objective in ("binary", "lambdarank")[: 1 + ("request_auc" in metrics["test"]["live"])]:
        began = time.perf_counter()
        printed = subprocess.check_output(
            [sys.executable, Path(__file__).with_name("counter_trees.py"), folder, objective]
        )
        seconds = time.perf_counter() - began
        print(
            folder.name,
            f"LightGBM, {objective}",
            f"{seconds:.0f} s",
            _means([json.loads(printed)]),
            sep=" | ",
        )


def cost(folder: Path, output: Path) -> None:
    for name, overrides in list(VARIANTS.items())[: 1 + (folder.name == "timed")]:
        seconds, peak, metrics = _command(folder, output, "train.epochs=1", *overrides)
        speed = metrics["speed"]
        cells = f"{speed['prepare_s']:.0f} s | {speed['train_rows_per_s']:,.0f} rows/s | {seconds:.0f} s"
        print(folder.name, name, cells, f"{peak / 1e9:.2f} GB", sep=" | ")


def _command(folder: Path, output: Path, *overrides: str) -> tuple[float, int, dict]:
    arguments = (folder / "config.yaml", *overrides, f"output={output}", "--overwrite")
    seconds, peak = run_measured(sys.executable, "-m", "distrec", "train", *arguments, quiet=True)
    return seconds, peak, json.loads((output / "metrics.json").read_text())


def _means(runs: list[dict]) -> str:
    keys = (key for key in METRICS if runs[0].get(key) is not None)
    return ", ".join(f"{key} {fmean(run[key] for run in runs):.4f}" for key in keys)


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    for given in sys.argv[2:]:
        with tempfile.TemporaryDirectory() as scratch:
            {"accuracy": accuracy, "trees": trees, "cost": cost}[sys.argv[1]](
                Path(given), Path(scratch, "run")
            )
