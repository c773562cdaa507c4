"""What one training step costs, how near that is to this machine's limits, and what it suggests for GPUs.

    python benchmarks/step_cost.py SETS/zhihu-shaped

Operations, bytes and collectives are counted as torch dispatches them, at dimension 64 and batch 4,096.
"""

import json
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from distrec.allocator import keep_freed_memory
from distrec.artifacts.paths import PreparedPaths
from distrec.config import load_config
from distrec.distributed import Workers
from distrec.parallel import map_in_threads
from distrec.prepare.sources import find_sources
from distrec.progress import Progress
from distrec.sampling import RAMP_STAGES
from distrec.shards.batches import read_slices
from distrec.shards.prepared import open_prepared
from distrec.shards.rows import EncodedRows
from distrec.tasks.pipeline import prepare
from distrec.tasks.pointwise.step import TrainStep
from distrec.tasks.pointwise.task import LARGEST_BATCH_ON_GPUS
from distrec.tasks.settings import resolve, with_model_defaults

BATCH_SIZE, STEPS = 4096, 40
PRODUCTS = {"mm": 0, "bmm": 0, "addmm": 1, "addmm_": 1}  # Where the first factor is among the arguments.

# Assumed, not measured: H100s, eight to a node, each with eight CPU cores and 400 Gbit/s to other nodes.
ROWS = 1e9
SMALL_STEP_ROWS = 32  # So few that a sharded step is all overhead.
GPU_BYTES_PER_SECOND, SECONDS_PER_COLLECTIVE = 2e12, 100e-6
LINK_BYTES_PER_SECOND, STORAGE_BYTES_PER_SECOND_A_NODE = {8: 200e9, 64: 30e9}, 5e9


class Counting(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        result, name = operation(*arguments, **options or {}), operation.overloadpacket.__name__
        if operation.namespace == "c10d":
            sent = arguments[0][0] if name == "allreduce_" else arguments[1]
            self.counts.update({f"{name} calls": 1, f"{name} bytes": sent.nbytes})
        elif not operation.is_view and "empty" not in name:
            # A look-up reads only as much of its table as it returns.
            read = result if name == "index_select" else () if operation.namespace == "fbgemm" else arguments
            tensors = [it for it in tree_leaves((read, result)) if isinstance(it, torch.Tensor)]
            self.counts.update(operations=1, bytes=sum(it.nbytes for it in tensors if 0 not in it.stride()))
            if name in PRODUCTS:
                first, second = arguments[PRODUCTS[name] :][:2]
                self.counts["flops"] += 2 * first.numel() * second.shape[-1]
        return result


def learner_of(
    config_path: Path, model: str, folder: str, workers: Workers, batch: int = BATCH_SIZE
) -> TrainStep:
    settings = (f"model.name={model}", "model.dim=64", f"train.batch_size={batch}", "train.epochs=1")
    config = with_model_defaults(load_config(config_path, (*settings, "data.valid=none", "data.test=none")))
    folder = PreparedPaths(f"{folder}/{config.model.track_records}")
    prepared = open_prepared(folder) or prepare(
        config, find_sources(config), folder, map_in_threads, Progress()
    )
    return TrainStep(resolve(config, prepared.size), prepared, workers)


def batches_of(learner: TrainStep):
    return (
        EncodedRows.joined(parts)
        for parts, _ in learner.plan.batches(0, map(read_slices, learner.plan.reads(0)))
    )


def seconds_each(work, items) -> float:
    times = []
    for item in items:
        began = time.perf_counter()
        work(item)
        times.append(time.perf_counter() - began)
    return float(np.median(times))


@dataclass(frozen=True)
class Cost:
    """Seconds for each step, and what one step dispatches."""

    reading: float
    sampling: float
    relevance: float
    learning: float
    counts: Counter
    stored_bytes: float
    """For each row, in the shards."""


def cost_of(learner: TrainStep) -> Cost:
    began, plan = time.perf_counter(), learner.plan
    sum(1 for _ in batches_of(learner))
    reading, batches = (time.perf_counter() - began) / plan.steps, list(islice(batches_of(learner), STEPS))
    relevance = seconds_each(learner.enter_stage, range(1, RAMP_STAGES + 1)) * RAMP_STAGES / plan.steps
    sampling = seconds_each(lambda rows: learner.collate(rows, 0), batches)
    inputs = [learner.collate(rows, step) for step, rows in enumerate(batches)]
    learning = seconds_each(lambda it: learner.step(it, 0), inputs)
    with Counting() as counting:
        learner.step(inputs[0], 0)
    stored = sum(Path(path).stat().st_size for path in {block.path for block in plan.blocks}) / plan.rows
    return Cost(reading, sampling, relevance, learning, counting.counts, stored)


def count_on_two_workers(rank: int, config_path: Path, folder: str) -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=f"file://{folder}/rendezvous", rank=rank, world_size=2)
    learner = learner_of(config_path, "cccc_plus", folder, Workers(rank, 2))
    for step, rows in enumerate(islice(batches_of(learner), 2)):
        with Counting() as counting:
            learner.step(learner.collate(rows, step), step)
    counts = dict(counting.counts)
    small = learner_of(config_path, "cccc_plus", folder, Workers(rank, 2), 2 * SMALL_STEP_ROWS)
    times = []
    for inputs in [small.collate(rows, 0) for rows in islice(batches_of(small), STEPS)]:
        began = time.thread_time()
        small.step(inputs, 0)
        times.append(time.thread_time() - began)
    Path(folder, f"counts-{rank}").write_text(json.dumps(counts | {"overhead": float(np.median(times))}))
    dist.destroy_process_group()


def print_estimate(cost: Cost, sharded: dict[str, float]) -> None:
    """At the default batch. Transfers and the host's work overlap the step. Collectives do not."""
    exchanged, calls = sharded["alltoall_base_ bytes"] / (BATCH_SIZE / 2), sharded["alltoall_base_ calls"] + 1
    print("\n| GPUs | Rows each | Launching | Computing | Collectives | Host | Storage | Rows/s | An epoch |")
    print("|--:|--:|--:|--:|--:|--:|--:|--:|--:|")
    for gpus, link in LINK_BYTES_PER_SECOND.items():
        launching, rows = sharded["overhead"], LARGEST_BATCH_ON_GPUS // gpus
        computing = cost.counts["bytes"] * rows / BATCH_SIZE / GPU_BYTES_PER_SECOND
        sent = exchanged * rows + 2 * sharded["allreduce_ bytes"]
        collectives = calls * SECONDS_PER_COLLECTIVE + sent / link
        # One Ray Data task reads for each worker, and up to eight threads draw its masks.
        host = max(cost.reading, cost.sampling / 8) * rows / BATCH_SIZE
        storage = 8 * rows * cost.stored_bytes / STORAGE_BYTES_PER_SECOND_A_NODE
        rate = gpus * rows / max(max(launching, computing) + collectives, host, storage)
        times = " | ".join(f"{1000 * it:.1f} ms" for it in (launching, computing, collectives, host, storage))
        print(f"| {gpus} | {rows:,} | {times} | {rate / 1e6:.0f} million | {ROWS / rate:.0f} s |")


def main() -> None:
    keep_freed_memory()
    config, square, long = Path(sys.argv[1], "config.yaml"), torch.randn(1024, 1024), torch.randn(2, 1 << 26)
    flops = 2 * 1024**3 / seconds_each(lambda _: square @ square, range(20))
    bandwidth = long.nbytes / seconds_each(lambda _: long[0].copy_(long[1]), range(10))
    print(f"This machine: {flops / 1e9:.0f} GFLOP/s, and {bandwidth / 1e9:.0f} GB/s read and written.\n")
    print("| Model | MFLOP | MB | Their times | The step | Reading | Sampling and relevance |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for model in ("cccc", "wide_deep", "nfm", "cccc_plus"):
            cost = cost_of(learner_of(config, model, folder, Workers()))
            work, moved, sampling = cost.counts["flops"], cost.counts["bytes"], cost.sampling + cost.relevance
            limits = f"{work / 1e6:.0f} | {moved / 1e6:.0f} | {1000 * work / flops:.1f}"
            limits += f" and {1000 * moved / bandwidth:.1f} ms"
            times = f"{1000 * cost.learning:.1f} ms | {1000 * cost.reading:.1f} ms"
            share = sampling / (sampling + cost.learning + cost.reading)
            print(f"| `{model}` | {limits} | {times} | {1000 * sampling:.1f} ms, {share:.0%} |")
        torch.multiprocessing.spawn(count_on_two_workers, (config, folder), 2)
        sharded = json.loads(Path(folder, "counts-0").read_text())
    print(f"\nOne of two workers, in a step of `cccc_plus`: {sharded}. A row: {cost.stored_bytes:.0f} bytes.")
    print_estimate(cost, sharded)


if __name__ == "__main__":
    main()
