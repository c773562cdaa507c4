"""Regrouping rows through storage, in bounded memory.

Each task sorts its rows by the shard that they go to, and writes them to one spill file. Each shard's
task then collects its stretch of every spill file.
"""

from dataclasses import dataclass

import numpy as np

from distrec import storage

SPILL_BYTES = 1 << 26


@dataclass(frozen=True)
class Spill:
    path: str
    bounds: np.ndarray
    """The byte at which each shard's stretch starts, and at which the last one ends."""


def write_spill(path: str, rows: np.ndarray, shard_of_row: np.ndarray, shards: int) -> Spill:
    narrow = shard_of_row.astype(np.uint16 if shards <= 1 << 16 else np.int64)  # NumPy sorts these by radix.
    with storage.open_file(path, "wb") as file:
        file.write(rows.take(np.argsort(narrow, kind="stable"), axis=0).reshape(-1).view(np.uint8).data)
    sizes = np.bincount(narrow, minlength=shards) * rows.strides[0]
    return Spill(path, np.concatenate([[0], np.cumsum(sizes)]))


def read_spills(spills: list[Spill], shard: int) -> bytes:
    stretches = [(spill.path, int(spill.bounds[shard]), int(spill.bounds[shard + 1])) for spill in spills]
    return b"".join(storage.read_bytes(path, start, end) for path, start, end in stretches if end > start)
