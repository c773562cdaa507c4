"""Laying sets, words and sequences of any length into a fixed number of slots."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distrec.config import Feature
from distrec.features.keys import MISSING
from distrec.features.layout import EMPTY, UNKNOWN
from distrec.features.vocabulary import Vocabulary

LIST_KINDS = ("set", "text", "sequence")


def members(lists: pa.LargeListArray, feature: Feature) -> tuple[np.ndarray, np.ndarray]:
    """The row and the key of each row's first members; of a sequence, the last, from the latest back."""
    rows = np.repeat(np.arange(len(lists)), pc.list_value_length(lists).fill_null(0))
    keys = lists.flatten().to_numpy()
    if not (given := keys != MISSING).all():
        rows, keys = rows[given], keys[given]
    lengths = np.bincount(rows, minlength=len(lists))
    ends = np.cumsum(lengths)
    if feature.kind == "sequence":
        keys = keys[np.repeat(2 * ends - lengths - 1, lengths) - np.arange(len(keys))]
    if lengths.max(initial=0) <= feature.max_length:
        return rows, keys
    wanted = np.arange(len(keys)) < np.repeat(ends - lengths + feature.max_length, lengths)
    return rows[wanted], keys[wanted]


def list_codes(lists: pa.LargeListArray, feature: Feature, vocabulary: Vocabulary, width: int) -> np.ndarray:
    """Codes [rows, width]. New members are left out, and a list with none but those is Unknown."""
    rows, keys = members(lists, feature)
    codes = vocabulary.codes(keys)
    given, known = np.bincount(rows, minlength=len(lists)) > 0, codes != UNKNOWN
    rows, codes = (rows, codes) if known.all() else (rows[known], codes[known])
    lengths = np.bincount(rows, minlength=len(lists))
    slots = np.full((len(lists), max(width, lengths.max(initial=0))), EMPTY, np.int32)
    slots[np.arange(slots.shape[1]) < lengths[:, None]] = codes
    if feature.kind != "sequence":  # Neither order nor repetition counts. Without a sign, EMPTY sorts last.
        slots.view(np.uint32).sort()
        slots[:, 1:][slots[:, 1:] == slots[:, :-1]] = EMPTY
        slots.view(np.uint32).sort()
    slots[(given & (lengths == 0)) | lists.is_null().to_numpy(zero_copy_only=False), 0] = UNKNOWN
    return slots[:, :width]


def count_codes(slots: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows of a table of `size` that the slots use, in order and without Unknown, and how often."""
    if size > 4 * slots.size:
        return np.unique(slots[slots > UNKNOWN], return_counts=True)
    counts = np.bincount(np.maximum(slots, UNKNOWN, dtype=np.intp).reshape(-1), minlength=1)
    used = 1 + np.flatnonzero(counts[1:])
    return used.astype(np.int32), counts[used]
