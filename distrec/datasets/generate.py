"""A made-up click log with structure to learn, for demos and tests."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from distrec import storage
from distrec.datasets.writing import CONFIG, ITEMS, USERS, replacing_set, write_config, write_parquet
from distrec.errors import InputError

ROWS_PER_FILE = 500_000
FACTORS = 4
MISSING_SHARE = 0.04
DAYS, FIRST_SECOND = 14, 1_767_225_600
MARK = "# A made-up click log, written by `distrec generate`. No real person or product is in it.\n"
LOG = "clicks"
SETTINGS = {
    "task": "click",
    "data": {"label": "click", "time": "time"},
    "user": {
        "id": "user_id",
        "features": {"country": "category", "device": "category", "age": "number", "interests": "set"},
    },
    "item": {
        "id": "item_id",
        "features": {"genre": "category", "author": "category", "price": "number", "tags": "set"},
    },
    "context": {"features": {"placement": "category", "hour": "category"}},
}


def generate(out: storage.PathLike, rows: int = 200_000, seed: int = 0) -> str:
    """Write a log, user and item tables and a config into the folder `out`. Returns the config's path."""
    if rows < 100 or seed < 0:
        raise InputError("A log needs at least 100 rows, and a seed of zero or more.")
    folder = storage.absolute(out)
    with replacing_set(folder, [CONFIG, USERS, ITEMS, LOG]) as staging:
        _write_tables(staging, rows, seed)
        write_config(staging, folder, [LOG], MARK, SETTINGS)
    return f"{folder}/{CONFIG}"


@dataclass
class _Population:
    """Entities whose hidden traits come partly from their features and partly from nowhere.

    The first trait moves all of an entity's clicks; the others meet the other side's in a dot product.
    """

    random: np.random.Generator
    count: int

    def __post_init__(self) -> None:
        self.traits = self.random.normal(0, 0.3, (self.count, 1 + FACTORS))

    def category(self, name: str, size: int, effect: float) -> pa.Array:
        values = _skewed(self.random, size, self.count)
        self.traits += self._effects(size, effect)[values]
        return self._with_holes(_names(name, size).take(values))

    def number(self, median: float, spread: float, effect: float) -> pa.Array:
        level = self.random.normal(size=self.count)
        self.traits += np.tanh(level)[:, None] * self._effects(1, effect)
        return self._with_holes(pa.array(np.round(median * np.exp(spread * level), 1)))

    def tags(self, name: str, size: int, effect: float) -> pa.Array:
        lengths = self.random.integers(0, 5, self.count)
        values = _skewed(self.random, size, lengths.sum())
        np.add.at(self.traits, np.repeat(np.arange(self.count), lengths), self._effects(size, effect)[values])
        offsets = np.concatenate([[0], np.cumsum(lengths)])
        return self._with_holes(pa.ListArray.from_arrays(offsets, _names(name, size).take(values)))

    def _effects(self, size: int, effect: float) -> np.ndarray:
        return self.random.normal(0, effect, (size, 1 + FACTORS))

    def _with_holes(self, values: pa.Array) -> pa.Array:
        missing = self.random.random(self.count) < MISSING_SHARE
        return values.take(pa.array(np.arange(self.count), mask=missing))


def _write_tables(folder: str, rows: int, seed: int) -> None:
    random = np.random.default_rng(seed)
    users, items = _Population(random, max(rows // 40, 20)), _Population(random, max(rows // 50, 20))
    user_table = {
        "user_id": random.choice(2**53, users.count, replace=False),
        "country": users.category("country", 20, 0.4),
        "device": users.category("device", 4, 0.25),
        "age": users.number(32, 0.3, 0.4),
        "interests": users.tags("topic", 30, 0.2),
    }
    item_table = {
        "item_id": _names("item", items.count),
        "genre": items.category("genre", 15, 0.5),
        "author": items.category("author", max(items.count // 8, 2), 0.3),
        "price": items.number(20, 1.0, 0.4),
        "tags": items.tags("tag", 60, 0.2),
    }
    write_parquet(f"{folder}/{USERS}", [pa.table(user_table)])
    write_parquet(f"{folder}/{ITEMS}", [pa.table(item_table)])
    for part, start in enumerate(range(0, rows, ROWS_PER_FILE)):
        numbers = np.arange(start, min(start + ROWS_PER_FILE, rows))
        seconds = FIRST_SECOND + (numbers / rows * DAYS * 86_400).astype(np.int64)
        hour, placement = seconds // 3600 % 24, _skewed(random, 4, len(numbers))
        user, item = _skewed(random, users.count, len(numbers)), _skewed(random, items.count, len(numbers))
        taste, trait = users.traits[user], items.traits[item]
        logit = -1.2 + 0.6 * (taste[:, 0] + trait[:, 0]) + (taste[:, 1:] * trait[:, 1:]).sum(axis=1)
        logit += 0.2 * np.sin(hour / 24 * 2 * np.pi) - 0.3 * placement
        log = {
            "time": pa.array(seconds, pa.timestamp("s")),
            "user_id": user_table["user_id"][user],
            "item_id": item_table["item_id"].take(item),
            "placement": _names("slot", 4).take(placement),
            "hour": hour.astype(np.int8),
            "click": (random.logistic(size=len(numbers)) < logit).astype(np.int8),
        }
        write_parquet(f"{folder}/{LOG}/part-{part:05}.parquet", [pa.table(log)])


def _skewed(random: np.random.Generator, size: int, count: int) -> np.ndarray:
    return (size * random.random(count) ** 2).astype(np.int64)


def _names(prefix: str, count: int) -> pa.Array:
    return pa.array(np.char.add(f"{prefix}-", np.arange(count).astype(str)))
