"""Cross features, with one code for each combination of other fields' codes, and how they are chosen."""

import math
from collections.abc import Mapping
from itertools import combinations
from typing import Any

import numpy as np

from distrec.features.layout import EMPTY, UNKNOWN, Field
from distrec.hashing import GOLDEN, scramble

MAX_COMBINATIONS = 1 << 24
MAX_CROSSES = 8
MAX_CANDIDATES = 48
_SHRINKAGE_ROWS = 20
# Standard errors by which a gain must clear zero. It is high because a thousand pairs are tried.
_MIN_Z_SCORE = 4.0

Codes = dict[str, np.ndarray]


def cross_size(
    parents: list[Field], training_rows: int, earlier: tuple[int, list[Field]] | None = None
) -> int:
    """A row for every combination, unless that is far more than the training rows can fill.

    In a warm start, `earlier` is the size and the parents that the cross had in the parent run.
    """
    width = math.prod(parent.width for parent in parents)
    room = min(MAX_COMBINATIONS, max(4 * training_rows * width, 2047))
    if earlier and is_exact(*earlier):  # Going over to hashes would blur what the model has learnt.
        room = min(4 * room, MAX_COMBINATIONS)
    elif earlier:  # In a multiple of the table, each hash finds a copy of its old row.
        room = (earlier[0] - 1) * max(room // (earlier[0] - 1), 1)
    return 1 + min(_combinations(parents), room)


def is_exact(size: int, parents: list[Field]) -> bool:
    return _combinations(parents) < size


def cross_codes(
    size: int, parents: list[Field], codes: np.ndarray, transforms: Mapping[str, Any]
) -> np.ndarray:
    """Codes [rows, product of the parents' widths]: exact if every combination has a row, else hashed."""
    exact = is_exact(size, parents)
    joint = np.zeros((len(codes), 1), np.uint64)
    filled = np.ones((len(codes), 1), bool)
    for parent in parents:
        slots = codes[:, None, parent.slots]
        prefix = joint * np.uint64(parent.size - 1) if exact else scramble(joint + GOLDEN)
        shape = (len(codes), joint.shape[1] * parent.width)
        # A value's code changes as its vocabulary grows, so it is not the code that is hashed.
        added = slots - 1 if exact else transforms[parent.name].identities(slots)
        joint = (prefix[:, :, None] + added.astype(np.uint64)).reshape(shape)
        filled = (filled[:, :, None] & (slots > UNKNOWN)).reshape(shape)
    rows = joint if exact else scramble(joint) % np.uint64(size - 1)
    crossed = np.where(filled, rows.astype(np.int32) + 1, EMPTY)
    crossed[(codes[:, [parent.start for parent in parents]] == UNKNOWN).any(axis=1), 0] = UNKNOWN
    return crossed


def most_telling(codes: Codes, labels: np.ndarray) -> str | None:
    """The field that predicts the label best on its own, if any surely does."""
    gains = {name: _gain(column, labels - labels.mean()) for name, column in codes.items()}
    return max((name for name in gains if gains[name] > 0), key=gains.__getitem__, default=None)


def choose_crosses(codes: Codes, labels: np.ndarray) -> list[list[str]]:
    """The pairs that best predict what an additive model of the single fields leaves over."""
    codes = {name: np.unique(np.append(codes[name], UNKNOWN), return_inverse=True)[1][:-1] for name in codes}
    left = labels - labels.mean()
    effects = {name: np.zeros(len(labels)) for name in codes}
    for _ in range(3):
        for name, column in codes.items():
            left += effects[name]
            effects[name] = _cell_means(column, left)[column]
            left -= effects[name]
    candidates = sorted(codes, key=lambda name: -effects[name].var())[:MAX_CANDIDATES]
    pairs = list(combinations([name for name in codes if name in candidates], 2))
    gains = {pair: _gain(_cells(codes[pair[0]], codes[pair[1]]), left) for pair in pairs}
    chosen: list[list[str]] = []
    for first, second in sorted((pair for pair in pairs if gains[pair] > 0), key=lambda pair: -gains[pair]):
        cells = _cells(codes[first], codes[second])
        if len(chosen) < MAX_CROSSES and _gain(cells, left) > 0:  # An earlier cross may have taken its gain.
            chosen.append([first, second])
            left -= _cell_means(cells, left)[cells]
    return chosen


def _combinations(parents: list[Field]) -> int:
    return math.prod(parent.size - 1 for parent in parents)


def _cells(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    cells = (first * (second.max() + 1) + second) * ((first != UNKNOWN) & (second != UNKNOWN))
    return cells if cells.max() < 8 * len(cells) else np.unique(cells, return_inverse=True)[1]


def _cell_means(cells: np.ndarray, values: np.ndarray, size: int = 0) -> np.ndarray:
    return np.bincount(cells, values, size) / (np.bincount(cells, minlength=size) + _SHRINKAGE_ROWS)


def _gain(cells: np.ndarray, values: np.ndarray) -> float:
    """The squared error that each half's cell means save on the other half, or zero if that may be luck."""
    halves, size = (slice(0, None, 2), slice(1, None, 2)), int(cells.max()) + 1
    saved = []
    for half, other in (halves, halves[::-1]):
        guesses = _cell_means(cells[other], values[other], size)[cells[half]]
        saved.append(guesses * (2 * values[half] - guesses))
    joined = np.concatenate(saved)
    return float(joined.mean()) if joined.mean() > _MIN_Z_SCORE * joined.std() / len(joined) ** 0.5 else 0.0
