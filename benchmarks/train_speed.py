"""Rows a second in one training epoch, beside DeepCTR-Torch in the same run.

    python benchmarks/train_speed.py SETS/zhihu-shaped [--models cccc nfm] [--workers 2]

Both train at dimension 64 and batch 4,096. distrec's time counts reading its shards, sampling and relevance.
The peer's counts only `fit`, on columns that are already encoded and in memory.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import pandas as pd
from peers import import_deepctr

import distrec
from distrec.config import load_config

DIM, BATCH_SIZE, HIDDEN = 64, 4096, 64


def peer_rate(config_path: Path, model_name: str) -> float:
    deepctr, config = import_deepctr(), load_config(config_path)
    rows = pd.read_parquet(config.data.train)
    codes = {
        name: pd.factorize(rows[name])[0] + 1 for name in (config.user.id, config.item.id, *config.features)
    }
    fields = [deepctr.inputs.SparseFeat(name, int(own.max()) + 1, DIM) for name, own in codes.items()]
    model = getattr(deepctr.models, model_name)(fields, fields, dnn_hidden_units=(HIDDEN,))
    model.compile("adagrad", "binary_crossentropy")
    began = time.perf_counter()
    model.fit(codes, rows[config.data.label].to_numpy(), BATCH_SIZE, epochs=1, verbose=0)
    return len(rows) / (time.perf_counter() - began)


def own_rate(config_path: Path, model: str, workers: int, output: str) -> float:
    overrides = [f"model.name={model}", f"model.dim={DIM}", "sampling.strategy=adaptive", f"output={output}"]
    overrides += [f"train.batch_size={BATCH_SIZE}", "train.epochs=1", "data.valid=none", "data.test=none"]
    overrides += [f"cluster.workers={workers}"] if workers else []
    return distrec.train(config_path, *overrides, overwrite=True, quiet=True)["speed"]["train_rows_per_s"]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "folder", type=Path, help="a set with a config.yaml, all of whose features are categories"
    )
    parser.add_argument("--models", nargs="+", default=["cccc", "cccc_plus", "accm", "wide_deep", "nfm"])
    parser.add_argument("--workers", type=int, default=0, help="Ray workers; 0 trains in this process")
    parser.add_argument("--repeats", type=int, default=3, help="distrec's rate is the median of so many runs")
    arguments = parser.parse_args()
    config = arguments.folder / "config.yaml"

    with tempfile.TemporaryDirectory() as output:
        rates = {
            model: statistics.median(
                own_rate(config, model, arguments.workers, output) for _ in range(arguments.repeats)
            )
            for model in arguments.models
        }
    peer = peer_rate(config, "WDL")
    print("\n| Model | Rows/s | Times the peer |\n|---|--:|--:|")
    for name, rate in {"DeepCTR-Torch Wide&Deep": peer, **rates}.items():
        print(f"| {name} | {rate:,.0f} | {rate / peer:.1f} |")


if __name__ == "__main__":
    main()
