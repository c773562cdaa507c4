"""Deciding which rows of the training files are trained on, and which are held out.

Each row has a rank. The rows of highest rank are the test part, and the next the validation part. The
run's seed plays no part, so runs with different seeds are judged on the same rows.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from distrec.config import Config, Data
from distrec.data.sources import time_columns
from distrec.data.targets import read_times
from distrec.features.keys import MISSING
from distrec.features.values import id_keys
from distrec.hashing import random_shares

LEARNT_SOURCES = ("train", "carried")
"""Carried rows are those that the earlier run of a warm start held out. None is held out again."""


def rank_columns(config: Config) -> list[str]:
    users, items = [config.user.id], [config.item.id]
    by_time = time_columns(config)
    return {"rows": by_time, "users": users, "items": items, "entities": users + items}[config.data.holdout]


def ranks(config: Config, rows: pa.Table, numbers: np.ndarray) -> np.ndarray:
    """Complex numbers, because NumPy orders those by one part and then by the other."""
    lots = random_shares(numbers, "split")
    if config.data.holdout == "rows":
        return read_times(config, rows) + 1j * lots if config.data.time else 1j * lots
    # All rows of an entity rank at least as high as its own lot, so none of a held-out one stays behind.
    keys = {name: id_keys(name, rows[name]) for name in rank_columns(config)}
    return 1j * np.max(
        [np.where(it == MISSING, lots, random_shares(it, name)) for name, it in keys.items()], 0
    )


@dataclass(frozen=True)
class Split:
    config: Config
    lowest_ranks: dict[str, complex]
    """Each cut part, with the rank at which it starts, from the lowest."""

    @property
    def columns(self) -> list[str]:
        return rank_columns(self.config) if self.lowest_ranks else []

    def parts_of(self, rows: pa.Table, numbers: np.ndarray) -> dict[str, np.ndarray]:
        """For each part, which of the rows are in it."""
        places = np.zeros(len(numbers), np.int64)
        if self.lowest_ranks:
            starts = list(self.lowest_ranks.values())
            places = np.searchsorted(starts, ranks(self.config, rows, numbers), side="right")
        return {name: places == place for place, name in enumerate(["train", *self.lowest_ranks])}

    def columns_from(self, source: str) -> list[str]:
        """What must be read of the files of one source, beside the inputs and the targets."""
        return time_columns(self.config) * (source in LEARNT_SOURCES) + self.columns * (source == "train")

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

    def merge(self, other: Self) -> None:
        self.add(other._ranks)

    def split(self, config: Config) -> Split:
        places = [-self.rows_each * count for count in range(len(self.parts), 0, -1)]
        starts = np.partition(self._ranks, places)[places].tolist() if places else []
        return Split(config, dict(zip(self.parts, starts, strict=True)))
