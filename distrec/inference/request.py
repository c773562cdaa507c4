"""What a caller asks of `recommend`, read once and then shared by all batches of users."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from distrec.config import Config
from distrec.data.sources import id_columns
from distrec.data.targets import LARGEST_FLOAT32, read_labels, read_times, read_weights
from distrec.errors import InputError
from distrec.features.columns import picked
from distrec.features.keys import MISSING, KeyIndex
from distrec.features.values import id_keys
from distrec.inference.tables import described_by
from distrec.models.ranking.sources import spread

_PAIR = np.dtype([("user", "i8"), ("item", "i8"), ("weight", "f4"), ("time", "f8")])


@dataclass(frozen=True)
class GivenPairs:
    """Pairs by their keys, in order of user, and each user's latest first. No ID is one user."""

    users: np.ndarray
    items: np.ndarray
    weights: np.ndarray
    """Zero for a pair that is only to be left out, and NaN for one of ordinary weight."""

    @classmethod
    def of(cls, config: Config, exclude: Iterable[pa.Table], history: Iterable[pa.Table]) -> "GivenPairs":
        parts = [_pairs(config, rows, False) for rows in exclude] + [
            _pairs(config, rows, True) for rows in history
        ]
        pairs = np.concatenate([np.empty(0, _PAIR), *parts])[::-1]
        pairs = pairs[pairs["item"] != MISSING]
        order = np.lexsort((-pairs["time"], pairs["user"]))
        return cls(pairs["user"][order], pairs["item"][order], pairs["weight"][order])

    def by(self, user_keys: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The pairs of these users: the user's place among them, the item's key, and the weight."""
        starts, stops = (np.searchsorted(self.users, user_keys, it) for it in ("left", "right"))
        at = spread(starts, stops - starts)
        return np.repeat(np.arange(len(user_keys)), stops - starts), self.items[at], self.weights[at]


@dataclass(frozen=True)
class Request:
    k: int
    pairs: GivenPairs
    items: list[pa.Table] | None
    """The candidates, each once; or None for all that the model knows."""

    @classmethod
    def of(
        cls,
        config: Config,
        k: int,
        exclude: Iterable[pa.Table],
        history: Iterable[pa.Table],
        items: Iterable[pa.Table] | None,
    ) -> "Request":
        if not isinstance(k, int | np.integer) or k < 1:
            raise InputError(f"k must be a whole number of 1 or more, not {k!r}.")
        candidates = None if items is None else list(each_once(config, "item", items))
        return cls(int(k), GivenPairs.of(config, exclude, history), candidates)


def each_once(config: Config, side: str, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Each entity's first row. A user with no ID is one cold user, and an item with none is no candidate."""
    columns = described_by(config, side)
    met = [KeyIndex(np.array([MISSING] * (side == "item"), np.int64))]
    for rows in tables:
        keys = id_keys(columns[0], rows[columns[0]])
        fresh = KeyIndex(keys).find(keys) == np.arange(len(keys))
        for index in met:
            fresh &= index.find(keys) < 0
        keys = keys[fresh]
        while met and len(met[-1].keys) <= len(keys):  # Merging equal sizes keeps the indexes few.
            keys = np.concatenate([met.pop().keys, keys])
        met.append(KeyIndex(keys))
        yield picked(rows, columns, np.flatnonzero(fresh))


def _pairs(config: Config, rows: pa.Table, learnt: bool) -> np.ndarray:
    pairs, data = np.zeros(rows.num_rows, _PAIR), config.data
    pairs["user"], pairs["item"] = (id_keys(name, rows[name]) for name in id_columns(config))
    if learnt:
        weights = read_weights(config, rows) if data.weight in rows.column_names else np.nan
        if np.greater(weights, LARGEST_FLOAT32).any() or np.less(weights, 0).any():
            raise InputError(f"The weight {data.weight!r} must be a finite number, zero or more.")
        chosen = read_labels(config, rows) > 0 if data.label in rows.column_names else True
        pairs["weight"] = np.where(chosen, weights, 0)
        pairs["time"] = (
            np.nan_to_num(read_times(config, rows), nan=np.inf) if data.time in rows.column_names else np.inf
        )
    return pairs
