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
    rows, keys = rows[keys != MISSING], keys[keys != MISSING]
    places = _places(rows)
    if feature.kind == "sequence":
        keys = keys[np.arange(len(keys)) + np.bincount(rows)[rows] - 1 - 2 * places]
    wanted = places < feature.max_length
    return rows[wanted], keys[wanted]


def list_codes(lists: pa.LargeListArray, feature: Feature, vocabulary: Vocabulary, width: int) -> np.ndarray:
    """Codes [rows, width]. New members are left out, and a list with none but those is Unknown."""
    rows, keys = members(lists, feature)
    slots = np.full((len(lists), width), EMPTY, np.int32)
    slots[rows, 0] = slots[lists.is_null().to_numpy(zero_copy_only=False), 0] = UNKNOWN
    codes = vocabulary.codes(keys)
    rows, codes = rows[codes != UNKNOWN], codes[codes != UNKNOWN]
    if feature.kind != "sequence":  # Neither order nor repetition counts.
        pairs = np.sort(rows << 32 | codes)
        pairs = pairs[np.diff(pairs, prepend=-1) != 0]
        rows, codes = pairs >> 32, pairs & 0xFFFFFFFF
    places = _places(rows)
    fits = places < width
    slots[rows[fits], places[fits]] = codes[fits]
    return slots


def _places(rows: np.ndarray) -> np.ndarray:
    """Each entry's place within its row, given the entries' rows in order."""
    lengths = np.bincount(rows)
    return np.arange(len(rows)) - (np.cumsum(lengths) - lengths)[rows]
