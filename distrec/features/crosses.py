"""Cross features: one code for each combination of other fields' codes."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from distrec.features.layout import EMPTY, UNKNOWN, Field
from distrec.hashing import GOLDEN, scramble

MOST_COMBINATIONS = 1 << 24


def cross_size(
    parents: list[Field], training_rows: int, earlier: tuple[int, list[Field]] | None = None
) -> int:
    """A row for every combination, unless that is far more than the training rows can fill."""
    room = min(MOST_COMBINATIONS, max(4 * training_rows * math.prod(it.width for it in parents), 2047))
    if earlier and is_exact(*earlier):  # Its size and parents. Going over to hashes would blur what it knows.
        room = min(4 * room, MOST_COMBINATIONS)
    elif earlier:  # In a multiple of the table, each hash finds a copy of its old row.
        room = (earlier[0] - 1) * max(room // (earlier[0] - 1), 1)
    return 1 + min(_combinations(parents), room)


def is_exact(size: int, parents: list[Field]) -> bool:
    return _combinations(parents) < size


def cross_codes(size: int, parents: list[Field], codes: np.ndarray, codings: Mapping[str, Any]) -> np.ndarray:
    """Codes [rows, product of the parents' widths]: exact if every combination has a row, else hashed."""
    exact = is_exact(size, parents)
    joint = np.zeros((len(codes), 1), np.uint64)
    filled = np.ones((len(codes), 1), bool)
    for parent in parents:
        own = codes[:, None, parent.slots]
        earlier = joint * np.uint64(parent.size - 1) if exact else scramble(joint + GOLDEN)
        shape = (len(codes), joint.shape[1] * parent.width)
        # A value's code changes as its vocabulary grows, so it is not the code that is hashed.
        added = own - 1 if exact else codings[parent.name].identities(own)
        joint = (earlier[:, :, None] + added.astype(np.uint64)).reshape(shape)
        filled = (filled[:, :, None] & (own > UNKNOWN)).reshape(shape)
    rows = joint if exact else scramble(joint) % np.uint64(size - 1)
    crossed = np.where(filled, rows.astype(np.int32) + 1, EMPTY)
    crossed[(codes[:, [parent.start for parent in parents]] == UNKNOWN).any(axis=1), 0] = UNKNOWN
    return crossed


def _combinations(parents: list[Field]) -> int:
    return math.prod(parent.size - 1 for parent in parents)
