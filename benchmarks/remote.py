"""One epoch from S3, beside the same from a disk.

    python benchmarks/remote.py SETS/tenfold s3://bucket/prefix [--workers 0 2] [--places disk s3]

The set is uploaded once. Every path of an S3 run is on S3: its inputs, shards, checkpoints and model.
No workers means the calling process. Runs are deleted as they end.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from memory import run_measured

from distrec import storage


def measure(
    folder: Path, data: str, output: str, workers: int, overrides: list[str]
) -> tuple[dict, float, int]:
    """The run's metrics, its seconds, and the most memory of any process."""
    settings = [f"data.{part}={data}/{part}.parquet" for part in ("train", "valid", "test")]
    settings += ["train.epochs=1", f"output={output}", *overrides]
    settings += [f"cluster.workers={workers}"] if workers else []
    command = (sys.executable, "-m", "distrec", "train", folder / "config.yaml", *settings)
    seconds, peak = run_measured(*command, quiet=True)
    metrics = storage.read_json(f"{output}/metrics.json")
    storage.remove(output)
    return metrics, seconds, peak


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("prefix")
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--workers", type=int, nargs="+", default=[0, 2])
    parser.add_argument("--places", nargs="+", choices=["disk", "s3"], default=["disk", "s3"])
    arguments = parser.parse_intermixed_args()
    folder, remote = arguments.folder.resolve(), f"{arguments.prefix}/{arguments.folder.name}"
    for path in folder.glob("*.parquet") if "s3" in arguments.places else ():
        if not storage.exists(f"{remote}/{path.name}"):
            storage.copy(str(path), f"{remote}/{path.name}")

    print("| Workers | From | Rows | Rows/s | Waiting | Preparing | Whole command | Most memory | Test AUC |")
    print("|--:|---|--:|--:|--:|--:|--:|--:|--:|")
    for workers in arguments.workers:
        for place in arguments.places:
            with tempfile.TemporaryDirectory() as scratch:
                data, output = (
                    (str(folder), f"{scratch}/run") if place == "disk" else (remote, f"{remote}-run")
                )
                metrics, seconds, peak = measure(folder, data, output, workers, arguments.overrides)
            speed = metrics["speed"]
            cells = [
                workers or "none",
                place,
                f"{metrics['train']['rows']:,}",
                f"{speed['train_rows_per_s']:,.0f}",
            ]
            cells += [f"{speed['data_wait_share']:.0%}", f"{speed['prepare_s']:.0f} s", f"{seconds:.0f} s"]
            cells += [f"{peak / 1e9:.2f} GB", f"{metrics['test']['as_is']['auc']:.4f}"]
            print("| " + " | ".join(map(str, cells)) + " |", flush=True)


if __name__ == "__main__":
    main()
