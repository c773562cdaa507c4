"""Whether a column of the log describes the user, the item or neither."""

import re

import numpy as np

from distrec.features.keys import MISSING
from distrec.features.values import Values
from distrec.hashing import random_bits
from distrec.inspection import names
from distrec.inspection.cells import cell_keys, is_numbers

STEADY = 0.9
MIN_CHANGES, MIN_PAIRS, MAX_PAIRS = 5, 50, 50_000


class Owners:
    """A column is a side's if two rows with one ID differ far less in it than two other rows do."""

    def __init__(self, ids: dict[str, np.ndarray]) -> None:
        self._pairs = {
            "user": pairs_of(ids["user"], ids["item"]),
            "item": pairs_of(ids["item"], ids["user"]),
        }

    @property
    def unrepeated(self) -> list[str]:
        """The sides whose IDs come again too seldom to tell."""
        return [side for side, (rows, _) in self._pairs.items() if len(rows) < MIN_PAIRS]

    def of(self, values: Values) -> str | None:
        """By the values alone. A number may drift a little, as a count of followers does."""
        keys = cell_keys(values)
        levels = np.searchsorted(np.sort(values), values) / len(keys) if is_numbers(values) else None
        scores = {side: steadiness(keys, *pairs, levels) for side, pairs in self._pairs.items()}
        side = max(scores, key=scores.__getitem__)
        return side if scores[side] >= STEADY else None


def steadiness(
    keys: np.ndarray, rows: np.ndarray, others: np.ndarray, levels: np.ndarray | None = None
) -> float:
    """1 if the paired rows never differ, and 0 if they do as much as strangers. `levels` say by how much."""
    known = (keys[rows] != MISSING) & (keys[others] != MISSING)
    rows, others = rows[known], others[known]
    strangers = np.roll(others, len(others) // 2)
    changes, by_chance = ((keys[rows] != keys[paired]).sum() for paired in (others, strangers))
    if by_chance < MIN_CHANGES:
        return 0.0
    if levels is not None:
        changes, by_chance = (np.abs(levels[rows] - levels[paired]).sum() for paired in (others, strangers))
    return float(1 - changes / by_chance)


def named_side(name: str, id_names: dict[str, str]) -> str | None:
    """The side that a name begins with, as `user_age` does, or `video_length` beside `video_id`."""
    names_both = all(names.suggests(name, words) for words in names.SIDES.values())
    if names_both or names.suggests(name, names.LAYOUT):
        return None
    if re.fullmatch(r"[A-Za-z]_?\d+", name):  # One of a numbered series, such as I1 to I13.
        return None
    starts = {side: names.words_of(id_name)[:1] for side, id_name in id_names.items()}
    for side, words in names.SIDES.items():
        id_words = starts[side] if starts["user"] != starts["item"] else []
        if set(names.words_of(name)[:1]) & {*words.split(), *id_words}:
            return side
    return None


def pairs_of(ids: np.ndarray, partners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Random pairs of rows with one ID and two partners, since a row that was logged twice proves nothing."""
    order = np.lexsort((random_bits(np.arange(len(ids)), "pairs"), random_bits(ids, "pairs")))
    rows, others = order[:-1], order[1:]
    twice = (partners[rows] == partners[others]) & (partners[rows] != MISSING)
    paired = np.flatnonzero((ids[rows] == ids[others]) & (ids[rows] != MISSING) & ~twice)
    paired = paired[:: 1 + len(paired) // MAX_PAIRS]
    return rows[paired], others[paired]
