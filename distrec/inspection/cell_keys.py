"""Looking at a column's cells: as text, and in the one form that all kinds share, a key for each row."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distrec.features.keys import MISSING
from distrec.features.values import Values
from distrec.hashing import random_bits

CELLS_JUDGED = 5000


def cell_keys(values: Values) -> np.ndarray:
    """Equal where the cells are. Zero and an empty list have the key 0."""
    if isinstance(values, np.ndarray):
        if values.dtype.kind != "f":
            return values
        return np.where(np.isfinite(values), (values + 0.0).view(np.int64), MISSING)
    members = values.flatten().to_numpy(zero_copy_only=False)
    bits = random_bits(members.view(np.int32) if members.dtype.kind == "f" else members, "cell")
    sums = np.zeros(len(values), np.int64)
    np.add.at(sums, member_rows(values), bits.view(np.int64))
    return np.where(values.is_null().to_numpy(zero_copy_only=False), MISSING, sums)


def member_rows(lists: pa.LargeListArray) -> np.ndarray:
    return np.repeat(np.arange(len(lists)), pc.list_value_length(lists).fill_null(0))


def distinct_keys(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The keys but the missing one, and how often each occurs."""
    counted = pc.value_counts(pa.array(keys[keys != MISSING]))
    return counted.field("values").to_numpy(), counted.field("counts").to_numpy()


def is_numbers(values: Values) -> bool:
    return isinstance(values, np.ndarray) and values.dtype.kind == "f"


def is_members(values: Values) -> bool:
    """Of a set, a sequence or a text."""
    return isinstance(values, pa.Array) and pa.types.is_integer(values.type.value_type)


def is_text(column: pa.Array) -> bool:
    return pa.types.is_string(column.type) or pa.types.is_large_string(column.type)


def share_matching(cells: pa.Array, pattern: str) -> float:
    return pc.mean(pc.match_substring_regex(cells, pattern)).as_py() or 0.0
