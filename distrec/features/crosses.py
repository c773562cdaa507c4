"""Cross features: one code for each combination of other fields' codes."""

import math

import numpy as np

from distrec.features.layout import EMPTY, UNKNOWN, Field
from distrec.hashing import GOLDEN, scramble

MOST_COMBINATIONS = 1 << 24


def cross_size(parents: list[Field], training_rows: int) -> int:
    """A row for every combination, unless that is far more than the training rows can fill."""
    room = min(MOST_COMBINATIONS, max(4 * training_rows * math.prod(it.width for it in parents), 2047))
    return 1 + min(_combinations(parents), room)


def cross_codes(size: int, parents: list[Field], codes: np.ndarray) -> np.ndarray:
    """Codes [rows, product of the parents' widths]: exact if every combination has a row, else hashed."""
    exact = _combinations(parents) < size
    joint = np.zeros((len(codes), 1), np.uint64)
    filled = np.ones((len(codes), 1), bool)
    for parent in parents:
        own = codes[:, None, parent.slots]
        earlier = joint * np.uint64(parent.size - 1) if exact else scramble(joint + GOLDEN)
        shape = (len(codes), joint.shape[1] * parent.width)
        joint = (earlier[:, :, None] + (own - 1).astype(np.uint64)).reshape(shape)
        filled = (filled[:, :, None] & (own > UNKNOWN)).reshape(shape)
    rows = joint if exact else scramble(joint) % np.uint64(size - 1)
    crossed = np.where(filled, rows.astype(np.int32) + 1, EMPTY)
    crossed[(codes[:, [parent.start for parent in parents]] == UNKNOWN).any(axis=1), 0] = UNKNOWN
    return crossed


def _combinations(parents: list[Field]) -> int:
    return math.prod(parent.size - 1 for parent in parents)
