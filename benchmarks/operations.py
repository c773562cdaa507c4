"""Every operation that users call, on logs of several shapes, beside the fastest peers in the same run.

    python benchmarks/operations.py SETS [SHAPE ...] [--no-peers]

distrec has its default settings and one epoch. A command is timed as a whole process, with no shards at hand.
The peers train on only their first rows here, since they give rates: train_speed.py times them whole.
"""

import argparse
import json
import shutil
import sys
import time
from pathlib import Path
from statistics import median

import pyarrow.parquet as pq
from memory import run_measured
from shapes import USUAL_SHAPES, write_shape
from train_speed import peer

import distrec

PEER_ROWS, CANDIDATES, USERS = 100_000, 100, 10


def median_seconds(work, repeats: int) -> float:
    work()
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return median(times)


def measure(config: Path, peers: bool) -> dict[str, str]:
    folder, figures = config.parent, {}
    run, test, out = folder / "run", folder / "test.parquet", folder / "run/out"
    for old in (run, folder / "next"):
        shutil.rmtree(old, ignore_errors=True)

    def command(*arguments, memory: bool = False) -> str:
        seconds, peak = run_measured(sys.executable, "-m", "distrec", *arguments, quiet=True)
        return f"{seconds:.1f} s" + f", {peak / 1e9:.2f} GB" * memory

    figures["Training rows"] = f"{pq.read_metadata(folder / 'train.parquet').num_rows:,}"
    figures["`train`"] = command("train", config, "train.epochs=1", memory=True)
    speed = json.loads((run / "metrics.json").read_text())["speed"]
    figures["of which preparing"] = f"{speed['prepare_s']:.1f} s"
    figures["Training rows/s"] = f"{speed['train_rows_per_s']:,.0f}"
    if peers:
        rate = peer("DeepFM", config, "--rows", PEER_ROWS)["training"]
        figures["times DeepFM's"] = f"{speed['train_rows_per_s'] / rate:.1f}"

    rate = pq.read_metadata(test).num_rows / median_seconds(
        lambda: distrec.predict(run, test, out, quiet=True), 3
    )
    figures["Rows/s from Parquet to scores"] = f"{rate:,.0f}"
    if peers:
        figures["times LightGBM's"] = f"{rate / peer('LightGBM', config, '--rows', PEER_ROWS)['scoring']:.1f}"
    model, request = distrec.load(run), pq.ParquetFile(test).read_row_group(0).slice(0, CANDIDATES)
    for kind, rows in {"Arrow": request, "pandas": request.to_pandas()}.items():
        seconds = median_seconds(lambda rows=rows: model.predict(rows), 200)
        figures[f"{CANDIDATES} candidates, {kind}"] = f"{1000 * seconds:.1f} ms"

    figures["`predict`, training rows"] = command("predict", run, folder / "train.parquet", out, memory=True)
    pq.write_table(request.select(["user_id"])[:USERS], users := run / "users.parquet")
    figures[f"`recommend`, {USERS} users"] = command("recommend", run, out, "--users", users)
    figures["`evaluate`"] = command("evaluate", run, test)
    next_day = (f"data.train={folder}/valid.parquet", "data.valid=none", f"output={folder}/next")
    figures["A warm start on an eighth more"] = command("train", config, f"train.warm_start={run}", *next_day)
    figures["`compare`"] = command("compare", folder / "next", run, test, "--tolerance", 1)
    columns = ("--label", "click", "--user", "user_id", "--item", "item_id")
    figures["`init`"] = command("init", f"{folder}/*.parquet", *columns)
    figures["`check`"] = command("check", config, "--overwrite")
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sets", type=Path)
    parser.add_argument("shapes", nargs="*", default=USUAL_SHAPES)
    parser.add_argument("--no-peers", action="store_true")
    arguments, columns = parser.parse_args(), {}
    for name in arguments.shapes:
        config = arguments.sets.resolve() / name / "config.yaml"
        columns[name] = measure(
            config if config.exists() else write_shape(name, arguments.sets), not arguments.no_peers
        )
        print(name, columns[name], file=sys.stderr, flush=True)
    print(f"| | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for row in next(iter(columns.values())):
        print(f"| {row} | {' | '.join(own[row] for own in columns.values())} |")
    seconds = median(run_measured(sys.executable, "-m", "distrec", "--help", quiet=True)[0] for _ in range(5))
    print(f"\n`distrec --help` takes {seconds:.2f} s.")


if __name__ == "__main__":
    main()
