"""Regrouping rows through storage, in bounded memory.

Each task sorts its rows by the shard that they go to, and writes them to one spill file. Each shard's
task then collects its stretch of every spill file.
"""

import math
from dataclasses import dataclass

import numpy as np

from distrec import storage

SPILL_BYTES = 1 << 26


@dataclass(frozen=True)
class Spill:
    path: str
    bounds: np.ndarray
    """The byte at which each shard's stretch starts, and at which the last one ends."""


def write_spill(path: str, batches: list[np.ndarray], shards_of_rows: list[np.ndarray], shards: int) -> Spill:
    narrow = np.uint16 if shards <= 1 << 16 else np.int64  # NumPy sorts these by radix.
    orders = [np.argsort(it.astype(narrow), kind="stable") for it in shards_of_rows]
    counts = np.stack([np.bincount(it.astype(narrow), minlength=shards) for it in shards_of_rows])
    bounds = np.pad(counts.cumsum(1), ((0, 0), (1, 0)))
    with storage.open_file(path, "wb") as file:
        for shard, batch in zip(*np.nonzero(counts.T), strict=True):
            rows = batches[batch].take(orders[batch][bounds[batch, shard] : bounds[batch, shard + 1]], axis=0)
            file.write(rows.reshape(-1).view(np.uint8).data)
    return Spill(path, bounds.sum(0) * batches[0].itemsize * math.prod(batches[0].shape[1:]))


def read_spills(spills: list[Spill], shard: int) -> bytes:
    stretches = [(spill.path, int(spill.bounds[shard]), int(spill.bounds[shard + 1])) for spill in spills]
    return b"".join(storage.read_bytes(path, start, end) for path, start, end in stretches if end > start)
