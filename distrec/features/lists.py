"""Laying sets, words and sequences of any length into a fixed number of slots."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distrec.config import Feature
from distrec.features.keys import MISSING
from distrec.features.layout import EMPTY, UNKNOWN
from distrec.features.vocabulary import Vocabulary

LIST_KINDS = ("set", "text", "sequence")
# No list is taken to hold the same new member so many times, and nothing else.
_LONG_RUN = 8

Fillers = dict[str, list[int]]
"""By feature, the keys that its lists are padded with."""


def all_members(lists: pa.LargeListArray, fillers: Sequence[int] = ()) -> tuple[np.ndarray, np.ndarray]:
    """The row and the key of each member that is neither null nor a filler."""
    rows = np.repeat(np.arange(len(lists)), pc.list_value_length(lists).fill_null(0))
    keys = lists.flatten().to_numpy()
    given = keys != MISSING
    for filler in fillers:
        given &= keys != filler
    return (rows, keys) if given.all() else (rows[given], keys[given])


def members(
    lists: pa.LargeListArray, feature: Feature, fillers: Sequence[int] = ()
) -> tuple[np.ndarray, np.ndarray]:
    """The row and the key of each row's first members; of a sequence, the last, from the latest back."""
    return _those_read(*all_members(lists, fillers), feature)


def list_codes(lists: pa.LargeListArray, feature: Feature, vocabulary: Vocabulary, width: int) -> np.ndarray:
    """Codes [rows, width]. New members are left out, and a list with none but those is Unknown."""
    rows, keys = all_members(lists, vocabulary.fillers or ())
    if vocabulary.fillers is None:  # In format 1, new members count towards max_length.
        rows, keys = _those_read(rows, keys, feature)
    codes = vocabulary.codes(keys)
    given, known = np.bincount(rows, minlength=len(lists)) > 0, codes != UNKNOWN
    if not known.all():
        if vocabulary.fillers is not None:  # A filler that training did not see is a new member.
            given &= ~_only_padding(rows, keys, len(lists), width)
        rows, codes = rows[known], codes[known]
    if vocabulary.fillers is not None:
        rows, codes = _those_read(rows, codes, feature)
    lengths = np.bincount(rows, minlength=len(lists))
    slots = np.full((len(lists), max(width, lengths.max(initial=0))), EMPTY, np.int32)
    slots[np.arange(slots.shape[1]) < lengths[:, None]] = codes
    if feature.kind != "sequence":  # Neither order nor repetition counts. Without a sign, EMPTY sorts last.
        slots.view(np.uint32).sort()
        slots[:, 1:][slots[:, 1:] == slots[:, :-1]] = EMPTY
        slots.view(np.uint32).sort()
    slots[(given & (lengths == 0)) | lists.is_null().to_numpy(zero_copy_only=False), 0] = UNKNOWN
    return slots[:, :width]


def _those_read(rows: np.ndarray, values: np.ndarray, feature: Feature) -> tuple[np.ndarray, np.ndarray]:
    lengths = np.bincount(rows)
    ends = np.cumsum(lengths)
    if feature.kind == "sequence":
        values = values[np.repeat(2 * ends - lengths - 1, lengths) - np.arange(len(values))]
    if lengths.max(initial=0) <= feature.max_length:
        return rows, values
    wanted = np.arange(len(values)) < np.repeat(ends - lengths + feature.max_length, lengths)
    return rows[wanted], values[wanted]


def _only_padding(rows: np.ndarray, keys: np.ndarray, count: int, width: int) -> np.ndarray:
    """Which lists are one value over and over, as an empty one is once it has been padded."""
    repeats = np.bincount(rows[1:][(keys[1:] == keys[:-1]) & (rows[1:] == rows[:-1])], minlength=count)
    lengths = np.bincount(rows, minlength=count)
    return (lengths == repeats + 1) & (lengths >= np.clip(width, 2, _LONG_RUN))


def count_codes(slots: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows of a table of `size` that the slots use, in order and without Unknown, and how often."""
    if size > 4 * slots.size:
        return np.unique(slots[slots > UNKNOWN], return_counts=True)
    counts = np.bincount(np.maximum(slots, UNKNOWN, dtype=np.intp).reshape(-1), minlength=1)
    used = 1 + np.flatnonzero(counts[1:])
    return used.astype(np.int32), counts[used]
