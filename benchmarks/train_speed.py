"""Training beside DeepCTR-Torch in the same run: rows a second, a whole run, and the cost of Ray.

    python benchmarks/train_speed.py SETS/zhihu-shaped rates|whole|ray

`rates` are of one epoch at dimension 64 and batch 4,096. distrec's time counts reading its shards, sampling
and relevance. Its runs come before, between and after the peers', and the median counts.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from memory import run_measured

import distrec

DIM, BATCH_SIZE = 64, 4096
PEER_OF = {"cccc": "WDL", "accm": "WDL", "cccc_plus": "WDL", "wide_deep": "WDL", "nfm": "NFM"}
ONLY_TRAINING = ("data.valid=none", "data.test=none")


def peer(name: str, config: Path, *options: object) -> dict[str, float]:
    command = [sys.executable, Path(__file__).with_name("peer_run.py"), name, config, *options]
    began = time.perf_counter()
    printed = subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True).stdout
    return json.loads(printed.splitlines()[-1]) | {"seconds": time.perf_counter() - began}


def rates(config: Path, folder: str) -> None:
    own, peers = {model: [] for model in PEER_OF}, {}
    for name in ("WDL", "NFM", None):
        for model, found in own.items():
            settings = (
                f"model.name={model}",
                f"model.dim={DIM}",
                f"train.batch_size={BATCH_SIZE}",
                "train.epochs=1",
            )
            output = f"output={folder}/{model == 'cccc_plus'}"  # Those with the same inputs share shards.
            metrics = distrec.train(config, *settings, *ONLY_TRAINING, output, overwrite=True, quiet=True)
            found.append(metrics["speed"]["train_rows_per_s"])
        if name:
            peers[name] = peer(name, config, "--dim", DIM)["training"]
    print("| Model | Rows/s | The peer | Its rows/s | Times the peer |\n|---|--:|---|--:|--:|")
    for model, name in PEER_OF.items():
        rate = median(own[model])
        print(f"| `{model}` | {rate:,.0f} | {name} | {peers[name]:,.0f} | {rate / peers[name]:.1f} |")


def command(config: Path, folder: str, *overrides: str) -> tuple[float, dict]:
    output = tempfile.mkdtemp(dir=folder)
    seconds, _ = run_measured(
        sys.executable, "-m", "distrec", "train", config, *overrides, f"output={output}", quiet=True
    )
    return seconds, json.loads(Path(output, "metrics.json").read_text())


def whole(config: Path, folder: str) -> None:
    runs, peers = [], {}
    for name in ("DeepFM", "LightGBM", None):
        runs.append(command(config, folder, "train.epochs=1"))
        peers |= {name: peer(name, config)} if name else {}
    os.environ["NUMBA_CACHE_DIR"] = f"{folder}/numba"
    first, auc = command(config, folder, "train.epochs=1")[0], runs[0][1]["test"]["as_is"]["auc"]
    print("| | Seconds | Test AUC |\n|---|--:|--:|")
    print(f"| distrec | {median(seconds for seconds, _ in runs):.1f} | {auc:.4f} |")
    print(f"| distrec, before Numba has compiled | {first:.1f} | {auc:.4f} |")
    for name, figures in peers.items():
        print(f"| {name} | {figures['seconds']:.1f} | {figures['auc']:.4f} |")


def ray(config: Path, folder: str) -> None:
    print(
        "| | Rows/s | Of the rate in process | Waiting for data | All but the epochs |\n|---|--:|--:|--:|--:|"
    )
    alone = None
    for name, workers in {"In process": 0, "One Ray worker": 1, "Two Ray workers": 2}.items():
        cluster = [f"cluster.workers={workers}"] * bool(workers)
        seconds, metrics = command(config, folder, "train.epochs=4", *ONLY_TRAINING, *cluster)
        rate, speed = metrics["speed"]["train_rows_per_s"], metrics["speed"]
        shares = f"{rate / (alone := alone or rate):.0%} | {speed['data_wait_share']:.0%}"
        print(f"| {name} | {rate:,.0f} | {shares} | {seconds - speed['train_s']:.0f} s |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="a set with a config.yaml, whose features are categories")
    parser.add_argument("what", choices=["rates", "whole", "ray"])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        globals()[arguments.what](arguments.folder / "config.yaml", folder)
