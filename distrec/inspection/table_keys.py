"""Which column of a table holds the log's user or item IDs, where it has another name."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from distrec.errors import InputError
from distrec.features.keys import MISSING
from distrec.features.values import id_keys
from distrec.inspection import names
from distrec.inspection.cell_keys import distinct_keys
from distrec.inspection.glance import Glance

LEAST_DISTINCT = 0.9
LEAST_FOUND, LEAST_FOUND_BY_CHANCE = 0.2, 0.9


@dataclass(frozen=True)
class Key:
    column: str
    side: str
    fit: float
    """The share of the log's IDs that it has. Less, if it counts on far beyond them."""
    named: bool
    """Whether the names of the file or the column point to the side."""
    counts_up: bool
    """Any table's row numbers have such IDs."""

    @property
    def is_shown(self) -> bool:
        """By the values, without the user saying which side the table is for."""
        return self.fit >= (LEAST_FOUND if self.named or not self.counts_up else LEAST_FOUND_BY_CHANCE)

    @property
    def rank(self) -> tuple[bool, bool, bool, float]:
        return self.fit >= LEAST_FOUND, self.named, names.suggests(self.column, names.CODE), self.fit


def keys_of(table: Glance, title: str, id_names: dict[str, str], log_ids: dict[str, np.ndarray]) -> list[Key]:
    """Each column that tells the table's rows apart and has IDs of one of these sides, the best first.

    `title` is what the table's path has that the log's has not.
    """
    found, sampled = [], len(table.sample) / table.sample.total
    wanted = {side: distinct_keys(log_ids[side])[0] for side in id_names}
    for column, keys in _unique_columns(table):
        span = float(keys.max()) - float(keys.min()) + 1
        counts_up = span < 10 * table.sample.total
        for side, ids in wanted.items():
            if not (shared := np.isin(ids, keys)).any():
                continue
            fit = min(shared.mean() / sampled, 1.0)
            named = _points_to(side, id_names[side], f"{title} {column}")
            if counts_up and not named:
                fit *= min((float(ids.max()) - float(ids.min()) + 1) / span, 1.0)
            found.append(Key(column, side, float(fit), named, counts_up))
    return sorted(found, key=lambda key: key.rank, reverse=True)


def _unique_columns(table: Glance) -> Iterator[tuple[str, np.ndarray]]:
    for name in filter(None, table.columns):
        with suppress(InputError):  # What cannot be read as IDs is no key.
            if all(file.has(name) for file in table.files):
                keys = id_keys(name, table.sample.column(name))
                distinct = distinct_keys(keys)[0]
                if len(distinct) >= LEAST_DISTINCT * max((keys != MISSING).sum(), len(keys) / 2):
                    yield name, distinct


def _points_to(side: str, id_name: str, text: str) -> bool:
    """`products.csv` points to `product_id`, and `items.csv` to any item ID."""
    words = {*names.SIDES[side].split(), *names.words_of(id_name)} - set(names.CODE.split())
    return any(word in words or word.removesuffix("s") in words for word in names.words_of(text) if word[2:])
