"""A column's cells in the one form that all kinds share, the members of lists, and stand-ins for no ID."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from distrec.features.keys import MISSING
from distrec.features.values import Values, id_keys
from distrec.hashing import random_bits
from distrec.inspection.sample import Sample

MAX_CELLS = 5000  # The form of a column's cells is told from this many.
MIN_SHARE, MIN_SHARE_BY_COUNT = 0.01, 0.05
MIN_IDS, MAX_PLACEHOLDERS = 10, 5
_NOBODY = r"(?i)\W*(n/?a|none|null|nil|nan|unknown|undefined|missing|not set|guest|anonymous|anon)?\W*"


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


@dataclass(frozen=True)
class Members:
    holds: csr_array
    """[rows, distinct members], of ones and zeros."""

    @classmethod
    def of(cls, lists: pa.LargeListArray) -> "Members":
        coded = pc.dictionary_encode(lists.flatten())
        places = member_rows(lists), coded.indices.to_numpy()
        holds = csr_array((np.ones(len(coded), bool), places), shape=(len(lists), len(coded.dictionary)))
        return cls(holds.astype(np.int32))

    def counts(self, rows: np.ndarray) -> np.ndarray:
        """For each member, how many of the marked rows hold it."""
        return rows.astype(np.int64) @ self.holds

    def rows_with(self, member: int) -> np.ndarray:
        return self.holds @ (np.arange(self.holds.shape[1]) == member) > 0

    def log_odds(self, high: np.ndarray, learnt: np.ndarray) -> np.ndarray:
        """Naive Bayes's score for each row, from the `learnt` rows. A member unseen there adds nothing."""
        usual = high.mean()
        odds = (self.counts(learnt & high) / usual + 1) / (self.counts(learnt & ~high) / (1 - usual) + 1)
        return self.holds @ np.log(odds)


@dataclass(frozen=True)
class Placeholders:
    """Values such as `NA` or -1 that stand for no ID, which training would take for one busy user or item."""

    keys: list[int]
    spellings: list[str]
    share: float

    def __str__(self) -> str:
        return (
            f"{self.share:.0%} of rows have {' or '.join(map(repr, self.spellings))}, which is learnt as one "
            "known ID. If it stands for no ID, write those cells empty or as nulls."
        )


def find_placeholders(name: str, sample: Sample) -> Placeholders | None:
    """IDs that lead the others in rows: by a little if they are odd in form too, or else by far."""
    # Files may differ in the ID's type, and a type that they all fit could round it.
    keys = np.concatenate([id_keys(name, slice_.rows[name]) for slice_ in sample.slices])
    column = sample.column(name)
    distinct, counts = distinct_keys(keys)
    order = np.argsort(-counts, kind="stable")
    distinct, shares = distinct[order], counts[order] / len(keys)
    rest = distinct[MAX_PLACEHOLDERS:]
    # A whole number is its own key, and the keys of other text are spread over 64 bits.
    numbered = bool(((rest >= 0) & (rest < 2**56)).all())
    cells: dict[int, str] = {}
    next_share = shares[MAX_PLACEHOLDERS] if len(distinct) >= MIN_IDS else np.inf
    for place in np.flatnonzero(shares[:MAX_PLACEHOLDERS] >= MIN_SHARE)[::-1]:
        cell, share = str(column[int(np.argmax(keys == distinct[place]))]).removesuffix(".0"), shares[place]
        odd = (numbered and not cell.isdigit()) or cell == "-1"
        lead = 4 if re.fullmatch(r"[0-]+|9{3,}", cell) else 10
        outnumbers = share >= max(lead * next_share, MIN_SHARE_BY_COUNT)
        if re.fullmatch(_NOBODY, cell) or outnumbers or (odd and share >= 2 * next_share):
            cells = {place: cell} | cells
        else:
            next_share = max(next_share, share)
    places, spellings = list(cells), list(cells.values())
    return Placeholders(distinct[places].tolist(), spellings, shares[places].sum()) if cells else None
