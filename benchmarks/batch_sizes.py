"""Accuracy after one epoch at each global batch, with the learning rates as they are and scaled up.

python benchmarks/batch_sizes.py SETS/tenfold [--batches 4096 65536] [key=value ...]
"""

import argparse
import tempfile
from pathlib import Path

import distrec
from distrec.config import load_config
from distrec.tasks.pointwise.task import LARGEST_BATCH
from distrec.tasks.settings import with_model_defaults


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--batches", nargs="+", type=int, default=[4096, 16_384, 65_536, 262_144])
    arguments = parser.parse_intermixed_args()
    config = load_config(arguments.folder / "config.yaml", ["train.epochs=1", *arguments.overrides])
    rates = with_model_defaults(config).train

    print("| Batch | Steps | Rates times | Validation AUC | Validation log loss | Test AUC | Rows/s |")
    print("|--:|--:|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as output:
        for batch in arguments.batches:
            for factor in sorted({1, max(batch / LARGEST_BATCH, 1) ** 0.5}):
                settings = [
                    f"train.{key}={getattr(rates, key) * factor}"
                    for key in ("learning_rate", "table_learning_rate")
                ]
                settings += [f"train.batch_size={batch}", f"output={output}"]
                metrics = distrec.train(config, *settings, overwrite=True, quiet=True)
                valid, test, steps = (
                    metrics["valid"]["as_is"],
                    metrics["test"]["as_is"],
                    -(-metrics["train"]["rows"] // batch),
                )
                rate = metrics["speed"]["train_rows_per_s"]
                figures = f"{valid['auc']:.4f} | {valid['logloss']:.4f} | {test['auc']:.4f}"
                print(f"| {batch:,} | {steps:,} | {factor:g} | {figures} | {rate:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
