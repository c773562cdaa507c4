"""Deciding which rows of the training files are trained on, and which are held out.

Each row has a rank. The rows of highest rank are the test part, and the next the validation part. The
run's seed plays no part, so runs with different seeds are evaluated on the same rows.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from distrec.config import Config, Data
from distrec.config.schema import id_columns, time_columns
from distrec.features.keys import MISSING
from distrec.features.values import id_keys
from distrec.hashing import random_shares
from distrec.readers.fingerprints import Sketch, fingerprint_columns, fingerprints
from distrec.readers.targets import read_requests, read_times

LEARNT_SOURCES = ("train", "carried")
"""Carried rows are those that the parent run of a warm start held out. None is held out again."""
HISTORY = "history"
"""The source of rows that only bring counters up to date."""
# Rows that are alike in over this share of the log are no copies. Together, they would upset a part.
COMMON_SHARE, MIN_COMMON = 0.001, 20
# See `Sketch.has_copies`. With an ID missing, a mistake would hold out whole entities, so it asks for more.
VARIANCE_OF_COPIES = {True: 0.6, False: 0.1}


@dataclass(frozen=True)
class Copies:
    """Some rows were logged more than once. They share a random key, or the metrics would reward memory."""

    common: np.ndarray
    """The fingerprints whose rows each get a random key all the same."""

    @classmethod
    def find(cls, config: Config, sketch: Sketch, sample: np.ndarray) -> "Copies | None":
        """From a sketch of the training files, and the fingerprints of a random sample of their rows."""
        if not sketch.has_copies(VARIANCE_OF_COPIES[len(id_columns(config)) == 2]):
            return None
        hashes, counts = np.unique(sample, return_counts=True)
        return cls(hashes[counts > max(COMMON_SHARE * len(sample), MIN_COMMON)])

    def stand_ins(self, config: Config, rows: pa.Table, numbers: np.ndarray) -> np.ndarray:
        """What takes the place of each row's number."""
        hashes = fingerprints(config, rows, read_times(config, rows) if config.data.time else None)
        apart = np.isin(hashes, self.common)
        for name in id_columns(config):  # Nameless rows are alike too often.
            apart |= id_keys(name, rows[name]) == MISSING
        return np.where(apart, numbers.astype(np.uint64), hashes)


def rank_columns(config: Config, copies: Copies | None = None) -> list[str]:
    users, items = [config.user.id], [config.item.id]
    by_row = time_columns(config) + (fingerprint_columns(config, bool(config.data.time)) if copies else [])
    by_holdout = {"rows": by_row, "users": users, "items": items, "entities": users + items}
    return by_holdout[config.data.holdout] + [*filter(None, [config.data.request])]


def ranks(config: Config, rows: pa.Table, numbers: np.ndarray, copies: Copies | None = None) -> np.ndarray:
    """Complex numbers, because NumPy orders those by one part and then by the other."""
    stand_ins, requests = (
        copies.stand_ins(config, rows, numbers) if copies else numbers,
        read_requests(config, rows),
    )
    random_keys = random_shares(np.where(requests, requests, stand_ins.view(np.int64)), "split")
    if config.data.holdout == "rows":
        return read_times(config, rows) + 1j * random_keys if config.data.time else 1j * random_keys
    # All rows of an entity rank at least as high as its random key, so a held-out one leaves none behind.
    keys = {name: id_keys(name, rows[name]) for name in rank_columns(config) if name != config.data.request}
    by_id = [np.where(ids == MISSING, random_keys, random_shares(ids, name)) for name, ids in keys.items()]
    return 1j * np.max(by_id, 0)


@dataclass(frozen=True)
class Split:
    config: Config
    lowest_ranks: dict[str, complex]
    """Each cut part, with the rank at which it starts, from the lowest."""
    copies: Copies | None = None

    def parts_of(self, rows: pa.Table, numbers: np.ndarray) -> dict[str, np.ndarray]:
        """For each part, which of the rows are in it."""
        places = np.zeros(len(numbers), np.int64)
        if self.lowest_ranks:
            starts = list(self.lowest_ranks.values())
            places = np.searchsorted(starts, ranks(self.config, rows, numbers, self.copies), side="right")
        return {name: places == place for place, name in enumerate(["train", *self.lowest_ranks])}

    def columns_from(self, source: str) -> list[str]:
        """What must be read of the files of one source, beside the inputs and the targets."""
        times = time_columns(self.config) if source in LEARNT_SOURCES else []
        is_cut = source == "train" and self.lowest_ranks
        return times + rank_columns(self.config, self.copies) if is_cut else times

    def parts_from(self, source: str, rows: pa.Table, numbers: np.ndarray) -> dict[str, np.ndarray]:
        if source == "train":
            return self.parts_of(rows, numbers)
        return {"train" if source in LEARNT_SOURCES else source: np.ones(len(numbers), bool)}


class HighestRanks:
    """Keeps as many of the highest ranks as the cut parts have rows."""

    def __init__(self, data: Data, total_rows: int) -> None:
        self.rows_each = min(int(total_rows * data.holdout_share), data.holdout_max_rows)
        wanted = [part for part in ("valid", "test") if getattr(data, part) is None]
        self.parts = wanted if self.rows_each else []
        self._ranks = np.empty(0, complex)

    def add(self, row_ranks: np.ndarray) -> None:
        self._ranks = np.concatenate([self._ranks, row_ranks])
        needed = self.rows_each * len(self.parts)
        if len(self._ranks) > 2 * needed:
            self._ranks = np.partition(self._ranks, -needed)[-needed:].copy()

    @property
    def complete(self) -> bool:
        return len(self._ranks) >= self.rows_each * len(self.parts)

    def floor(self, sample: np.ndarray, total_rows: int) -> complex:
        """A rank that is almost surely below all that are kept, from those of a random sample."""
        expected = self.rows_each * len(self.parts) * len(sample) / total_rows
        return np.sort(sample)[-min(int(expected + 6 * expected**0.5) + 20, len(sample))]

    def merge(self, other: Self) -> None:
        self.add(other._ranks)

    def split(self, config: Config, copies: Copies | None = None) -> Split:
        places = [-self.rows_each * count for count in range(len(self.parts), 0, -1)]
        starts = np.partition(self._ranks, places)[places].tolist() if places else []
        return Split(config, dict(zip(self.parts, starts, strict=True)), copies)
