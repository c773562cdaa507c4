"""Pairs of user and item: what ranking learns from, and what `recommend` leaves out.

A shard holds all pairs of a range of users, each pair once for each part that has it. A user's pairs lie
together, from the latest back.
"""

from dataclasses import asdict, dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from distrec import storage
from distrec.artifacts.encoder import load_catalogue, save_catalogue
from distrec.artifacts.paths import InteractionPaths
from distrec.features.catalogue import Catalogue
from distrec.readers.parquet import write_parquet
from distrec.shards.spills import Spill, read_spills, write_spill

PARTS = ("train", "valid", "test")
PAIRS_PER_SHARD, MAX_SHARDS = 1 << 20, 4096
SPILLED = np.dtype([("user", "i4"), ("item", "i4"), ("weight", "f4"), ("part", "i4"), ("time", "f8")])


@dataclass(frozen=True)
class Pairs:
    users: np.ndarray
    items: np.ndarray
    parts: np.ndarray
    """Places in PARTS."""
    weights: np.ndarray
    """Summed over the pair's rows. A pair of no weight was seen, but is no interaction."""
    ages: np.ndarray
    """The share of the training rows that are later than the pair's latest."""

    def where(self, wanted: np.ndarray) -> "Pairs":
        return self if wanted.all() else Pairs(*(column[wanted] for column in vars(self).values()))

    def interactions(self, part: str) -> "Pairs":
        return self.where((self.parts == PARTS.index(part)) & (self.weights > 0))


@dataclass(frozen=True)
class PairShard:
    """The statistics of one shard."""

    counts: np.ndarray
    """The interactions of each part."""
    weight: float
    squared_user_pairs: float
    items: np.ndarray
    item_pairs: np.ndarray


def user_edges(users: Catalogue, rows: int) -> np.ndarray:
    """The first user of each shard. Those without training rows have few pairs, and get few shards."""
    shards = min(-(-rows // PAIRS_PER_SHARD), MAX_SHARDS)
    trained = np.linspace(0, users.trained, shards, endpoint=False)
    others = np.linspace(users.trained, len(users), shards // 4, endpoint=False)
    return np.unique(np.concatenate([trained, others]).astype(np.int64))


def spill_pairs(path: str, batches: list[np.ndarray], edges: np.ndarray) -> Spill:
    shards = [np.searchsorted(edges, pairs["user"], side="right") - 1 for pairs in batches]
    return write_spill(path, batches, shards, len(edges))


def write_pair_shard(
    folder: InteractionPaths, spills: list[Spill], times: np.ndarray, shard: int
) -> PairShard:
    """`times` are those of a sample of the training rows, in order; none if time plays no part."""
    rows = np.frombuffer(next(read_spills(spills, range(shard, shard + 1))), SPILLED)
    keys = (rows["user"].astype(np.uint64) << np.uint64(31) | rows["item"].astype(np.uint64)) << np.uint64(2)
    keys |= rows["part"].astype(np.uint64)
    order = np.argsort(keys)
    starts = np.flatnonzero(np.diff(keys[order], prepend=~np.uint64(0)))
    firsts, ages = order[starts], np.zeros(len(starts), np.float32)
    weights = np.add.reduceat(rows["weight"][order], starts, dtype=np.float64)
    if len(times) and len(rows):
        latest = np.maximum.reduceat(np.where(rows["weight"] > 0, rows["time"], -np.inf)[order], starts)
        by_time = np.lexsort((-latest, rows["user"][firsts]))
        firsts, weights = firsts[by_time], weights[by_time]
        ages = (1 - np.searchsorted(times, latest[by_time], side="right") / len(times)).astype(np.float32)
    weights = weights.clip(max=np.finfo(np.float32).max).astype(np.float32)
    parts = rows["part"][firsts].astype(np.int8)
    pairs = Pairs(rows["user"][firsts], rows["item"][firsts], parts, weights, ages)
    write_parquet(folder.shard(shard), pa.table(vars(pairs)))

    learnt = pairs.interactions("train")
    counts = np.bincount(pairs.parts[weights > 0], minlength=len(PARTS))
    weight = float(learnt.weights.sum(dtype=np.float64))
    user_squares = float(np.square(np.unique(learnt.users, return_counts=True)[1], dtype=np.float64).sum())
    return PairShard(counts, weight, user_squares, *np.unique(learnt.items, return_counts=True))


def read_pairs(path: str) -> Pairs:
    with pq.ParquetFile(pa.BufferReader(storage.read_bytes(path))) as file:
        return Pairs(*(column.to_numpy() for column in file.read(use_threads=False).columns))


@dataclass(frozen=True)
class InteractionData:
    """The catalogues and the pairs of a run, as training and evaluation see them."""

    folder: InteractionPaths
    shards: int
    cut_parts: list[str]
    """The parts that came from `data.train`. To the saved model, their pairs count as seen."""
    pairs: dict[str, int]
    """The interactions of each part. Only ranking has any."""
    trained: dict[str, int]
    """By side, the entities that have training rows."""
    mean_weight: float
    crowding: dict[str, float]
    """By side, how many pairs the entity of a random training pair has."""

    @property
    def shard_paths(self) -> list[str]:
        return [self.folder.shard(shard) for shard in range(self.shards)]

    def catalogue(self, side: str) -> Catalogue:
        return load_catalogue(self.folder.catalogue(side))

    def save(self, catalogues: dict[str, Catalogue]) -> None:
        for side, catalogue in catalogues.items():
            save_catalogue(catalogue, self.folder.catalogue(side))
        described = {key: value for key, value in asdict(self).items() if key != "folder"}
        storage.write_json(self.folder.summary, described)

    @classmethod
    def load(cls, folder: InteractionPaths) -> "InteractionData":
        return cls(folder, **storage.read_json(folder.summary))
