"""Laying sets of any length into a fixed number of slots."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distrec.features.keys import MISSING
from distrec.features.layout import EMPTY, UNKNOWN
from distrec.features.vocabulary import Vocabulary


def members(sets: pa.LargeListArray, max_length: int) -> tuple[np.ndarray, np.ndarray]:
    """The row and the key of each row's first `max_length` members. A null member is none."""
    rows = np.repeat(np.arange(len(sets)), pc.list_value_length(sets).fill_null(0))
    keys = sets.flatten().to_numpy()
    rows, keys = rows[keys != MISSING], keys[keys != MISSING]
    wanted = _places(rows) < max_length
    return rows[wanted], keys[wanted]


def set_codes(sets: pa.LargeListArray, vocabulary: Vocabulary, max_length: int, width: int) -> np.ndarray:
    """Codes [rows, width], each once and in order. With no known member, a set is Unknown."""
    rows, keys = members(sets, max_length)
    codes = np.full((len(sets), width), EMPTY, np.int32)
    codes[rows, 0] = codes[sets.is_null().to_numpy(zero_copy_only=False), 0] = UNKNOWN
    pairs = np.sort(rows << 32 | vocabulary.codes(keys))
    pairs = pairs[(np.diff(pairs, prepend=-1) != 0) & (pairs & 0xFFFFFFFF != UNKNOWN)]
    rows, known = pairs >> 32, pairs & 0xFFFFFFFF
    places = _places(rows)
    fits = places < width
    codes[rows[fits], places[fits]] = known[fits]
    return codes


def _places(rows: np.ndarray) -> np.ndarray:
    """Each entry's place within its row, given the entries' rows in order."""
    lengths = np.bincount(rows)
    return np.arange(len(rows)) - (np.cumsum(lengths) - lengths)[rows]
