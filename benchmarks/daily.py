"""Warm starts through a log's last days, one at a time, against training on all days at once.

    python benchmarks/daily.py SETS/kuairand [--score valid] [key=value ...]

The set's training rows are laid out as Hive folders by their `date`. Every run holds out the latest rows of
its own files, as it does by default, and the last models are scored on rows that none of them has met.
"""

import argparse
import tempfile
import time
from pathlib import Path
from statistics import mean

import pyarrow.parquet as pq

import distrec

WARM_DAYS = 3


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("overrides", nargs="*", help="settings of the warm starts")
    parser.add_argument("--score", default="test", choices=["valid", "test"])
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_intermixed_args()
    rows = pq.read_table(arguments.folder / "train.parquet")
    days = sorted(set(rows["date"].to_pylist()))

    with tempfile.TemporaryDirectory() as folder:
        pq.write_to_dataset(rows, f"{folder}/log", ["date"], preserve_order=True)

        def train(name: str, dates: str, seed: int, *overrides: str) -> tuple[str, float, float]:
            output, began = f"{folder}/{name}-{seed}", time.perf_counter()
            settings = [f"data.train={folder}/log", f"data.dates={dates}", "data.valid=", "data.test="]
            settings += [f"train.seed={seed}", f"output={output}", *overrides]
            distrec.train(arguments.folder / "config.yaml", *settings, quiet=True)
            seconds = time.perf_counter() - began
            figures = distrec.evaluate(output, arguments.folder / f"{arguments.score}.parquet", quiet=True)
            return output, figures["as_is"]["auc"], seconds

        results: dict[str, list[tuple[str, float, float]]] = {}
        for seed in range(arguments.seeds):
            runs = {f"All {len(days)} days at once": train("all", f"..{days[-1]}", seed)}
            last = runs[f"The first {len(days) - WARM_DAYS}"] = train(
                "first", f"..{days[-WARM_DAYS - 1]}", seed
            )
            for number, day in enumerate(days[-WARM_DAYS:], len(days) - WARM_DAYS + 1):
                last = train(str(day), str(day), seed, f"train.warm_start={last[0]}", *arguments.overrides)
                runs[f"Then day {number}"] = last
            for name, result in runs.items():
                results.setdefault(name, []).append(result)

    print(f"| Run | AUC on {arguments.score} rows | Seconds |\n|---|--:|--:|")
    for name, own in results.items():
        _, aucs, seconds = zip(*own, strict=True)
        print(f"| {name} | {mean(aucs):.4f} | {mean(seconds):.1f} |")


if __name__ == "__main__":
    main()
