"""Regrouping rows through storage, in bounded memory.

Each task sorts its rows by the shard that they go to, and writes them to one spill file. Each shard's
task then collects its slice of every spill file.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from distrec import storage
from distrec.readers.parquet import as_parquet, bytes_of_rows, table_of_rows

SPILL_BYTES = 1 << 26
SHARDS_PER_REQUEST = 4  # Compressed, they take about the memory of one.


@dataclass(frozen=True)
class Spill:
    path: str
    bounds: np.ndarray
    """The byte at which each shard's slice starts, and at which the last one ends."""


def write_spill(path: str, batches: list[np.ndarray], shards_of_rows: list[np.ndarray], shards: int) -> Spill:
    narrow = np.uint16 if shards <= 1 << 16 else np.int64  # NumPy sorts these by radix.
    orders = [np.argsort(targets.astype(narrow), kind="stable") for targets in shards_of_rows]
    counts = np.stack([np.bincount(targets.astype(narrow), minlength=shards) for targets in shards_of_rows])
    bounds = np.pad(counts.cumsum(1), ((0, 0), (1, 0)))
    ends = np.zeros(shards + 1, np.int64)
    with storage.open_file(path, "wb") as file:
        for shard in np.flatnonzero(counts.any(axis=0)):
            slices = [
                batches[batch].take(orders[batch][bounds[batch, shard] : bounds[batch, shard + 1]], axis=0)
                for batch in np.flatnonzero(counts[:, shard])
            ]
            file.writelines(_packed(path, slices))
            ends[shard + 1] = file.tell()
    return Spill(path, np.maximum.accumulate(ends))


def shards_together(spills: list[Spill], shards: int, cpus: int) -> list[range]:
    """The shards of each task. A request has a cost of its own, so remote ones are fetched a few at once."""
    remote = bool(spills) and not storage.is_local(spills[0].path)
    size = min(max(shards // (2 * cpus), 1), SHARDS_PER_REQUEST) if remote else 1
    return [range(start, min(start + size, shards)) for start in range(0, shards, size)]


def read_spills(spills: list[Spill], shards: range) -> Iterator[bytes]:
    """The rows of each of these shards in turn."""
    spills = [spill for spill in spills if spill.bounds[shards.stop] > spill.bounds[shards.start]]

    def read(spill: Spill) -> memoryview:
        return memoryview(storage.read_bytes(spill.path, *spill.bounds[[shards.start, shards.stop]].tolist()))

    def slices(shard: int) -> Iterator[Any]:
        for spill in spills:
            start, end = spill.bounds[shard : shard + 2] - spill.bounds[shards.start]
            content = fetched[spill.path] if shard + 1 < shards.stop else fetched.pop(spill.path)
            if end > start:
                yield _unpacked(spill.path, content[start:end])

    paths = [spill.path for spill in spills]
    fetched = dict(zip(paths, storage.map_requests(read, spills, paths[0]) if spills else (), strict=True))
    return (b"".join(slices(shard)) for shard in shards)


def _packed(path: str, slices: list[np.ndarray]) -> list[Any]:
    """Compressing repays its time only over a network."""
    if storage.is_local(path):
        return [rows.reshape(-1).view(np.uint8).data for rows in slices]
    return [as_parquet(path, table_of_rows(np.concatenate(slices)))]


def _unpacked(path: str, content: memoryview) -> Any:
    if storage.is_local(path):
        return content
    return bytes_of_rows(pq.ParquetFile(pa.BufferReader(pa.py_buffer(content))).read(use_threads=False))
