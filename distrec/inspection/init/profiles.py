"""What a sample says about one column, and the line of the draft that follows from it."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from distrec.config import Feature
from distrec.errors import InputError
from distrec.features.keys import MISSING
from distrec.features.parsing.columns import as_lists, as_numbers, as_vectors, as_words, naming
from distrec.features.parsing.lists import is_list, is_spark_vector
from distrec.features.values import Values, feature_values
from distrec.inspection import names
from distrec.inspection.cells import MAX_CELLS, cell_keys, distinct_keys, is_text, share_matching
from distrec.inspection.init.draft import Line
from distrec.inspection.leaks import Leak
from distrec.inspection.sample import Sample
from distrec.inspection.value_forms import (
    CATEGORY,
    DECIMAL_HINT,
    FEW_VALUES,
    NUMBER,
    Guess,
    is_date_text,
    may_be_decimal_commas,
    number_kind,
    times_in,
    why_not_numbers,
)

SEPARATORS = ("|", ";", "^", "\x02", "\x03", ",", " ")


@dataclass(frozen=True)
class Profile:
    name: str
    feature: Feature
    doubt: str
    values: Values
    keys: np.ndarray
    distinct: int
    times: np.ndarray | None
    written_date: bool
    """Dates in a form that training cannot read."""
    owner: str | None = None
    leak: Leak | None = None

    @classmethod
    def of(cls, name: str, sample: Sample, item_keys: np.ndarray) -> "Profile":
        with naming("it"):
            column = sample.column(name)
            guess = _guess_kind(name, column, item_keys)
        values = feature_values(name, guess.feature, column)
        keys, times = cell_keys(values), times_in(name, column)
        distinct = len(distinct_keys(keys)[0])
        written_date = times is None and is_date_text(column)
        return cls(name, guess.feature, guess.doubt, values, keys, distinct, times, written_date)

    @property
    def given(self) -> int:
        return int((self.keys != MISSING).sum())

    @property
    def may_be_codes(self) -> bool:
        """Whole numbers that were taken for a quantity, though nothing in the name says so."""
        if self.feature.kind != "number" or self.times is not None:
            return False
        whole = not (self.values[self.keys != MISSING] % 1).any()
        return whole and not names.suggests(self.name, names.QUANTITY)

    def line(self, unfit: str = "") -> Line:
        """`unfit` is a reason to leave it out that the column alone does not show."""
        line = Line(self.name, self.feature, active=False)
        if self.leak and self.leak.sure:
            return replace(line, remark=f"leak: {self.leak.evidence}.")
        if reason := self._useless() or unfit:
            return replace(line, remark=f"left out: {reason}.")
        if self.written_date and self.distinct > FEW_VALUES:
            hint = "Written as ISO times, such as 2027-01-31, they could be a `number`."
            return replace(line, remark=f"doubtful: dates as text. {hint}")
        if self.leak:
            hint = "Bring it in only if it is known before the item is shown."
            return replace(line, remark=f"doubtful: {self.leak.evidence}. {hint}")
        return Line(self.name, self.feature, f"doubtful: {self.doubt}" if self.doubt else "")

    def _useless(self) -> str:
        if not self.given:
            return "always missing"
        if self.distinct == 1 and self.given > 0.99 * len(self.keys):
            return "constant"
        if re.fullmatch(r"|Unnamed: \d+|__index_level_\d+__", self.name):
            return "it has no name, like the row numbers that pandas and R write"
        if self.distinct >= max(0.99 * self.given, 100) and self._is_code():
            return "different in every row"
        return ""

    def _is_code(self) -> bool:
        if self.feature.kind == "category":
            return not (self.doubt or self.written_date)
        return self.may_be_codes


def _guess_kind(name: str, column: pa.Array, item_keys: np.ndarray) -> Guess:
    given = column.drop_null()
    if is_list(given.type):
        if is_list(given.type.value_type):
            raise InputError("holds lists of lists, which no kind reads. Flatten each into one list.")
        return Guess(_list_kind(name, given[:MAX_CELLS], None, item_keys))
    if is_spark_vector(given.type):
        return Guess(Feature(kind="vector"))
    if types.is_nested(given.type):
        raise InputError(f"holds {given.type}, which no kind reads.")
    cells, dates = given.unique(), is_date_text(given)
    if not (is_text(cells) and share_matching(cells, r"^0\d+$")):  # Leading zeros mark a code.
        with suppress(InputError):
            numbers = as_numbers(given)
            is_time = types.is_temporal(given.type) or (dates and len(cells) > FEW_VALUES)
            return Guess(NUMBER) if is_time else number_kind(name, numbers)
    if dates or not is_text(cells):
        return Guess(CATEGORY)
    # One odd cell is enough to stop a `number`, so none is passed over here.
    if doubt := why_not_numbers(name, cells):
        return Guess(CATEGORY, doubt)
    cells = cells[:: 1 + len(cells) // MAX_CELLS]
    doubt = f"perhaps numbers with a decimal comma. {DECIMAL_HINT}" if may_be_decimal_commas(cells) else ""
    if not names.suggests(name, names.TEXT) and (separator := _separator(cells)):
        return Guess(_list_kind(name, cells, separator, item_keys), doubt)
    return Guess(Feature(kind="text") if _is_prose(name, cells) else CATEGORY, doubt)


def _list_kind(name: str, cells: pa.Array, separator: str | None, item_keys: np.ndarray) -> Feature:
    lists = as_lists(cells, separator)
    lengths, keys = pc.list_value_length(lists).fill_null(0).to_numpy(), lists.flatten().to_numpy()
    distinct = np.unique(keys)
    with suppress(InputError):
        numbers = as_vectors(cells, separator).flatten().drop_null().to_numpy()
        measured = (numbers % 1 > 0).any() or names.suggests(name, names.VECTOR)
        flags = len(distinct) == 2 and lengths.max() > 2
        if (measured or flags) and len(set(lengths) - {0}) == 1:
            return Feature(kind="vector", separator=separator)
    rows = np.repeat(np.arange(len(lengths)), lengths)
    repeating = len(np.unique(rows * len(distinct) + np.searchsorted(distinct, keys))) < 0.98 * len(keys)
    # Small codes are among the items' IDs by chance, but they do not reach many of them.
    of_items = np.isin(distinct, item_keys).sum() > max(len(distinct) / 2, len(item_keys) / 4, 100)
    ordered = names.suggests(name, names.SEQUENCE) or of_items or (repeating and lengths.mean() > 5)
    return Feature(kind="sequence" if ordered else "set", separator=separator)


def _separator(cells: pa.Array) -> str | None:
    """What splits the cells into numbers, or into short members that come again in other cells."""
    bracketed = share_matching(cells, r"(?s)^\[.*\]$") == 1
    for separator in SEPARATORS:
        if pc.mean(pc.match_substring(cells, separator)).as_py() < 0.02:
            continue
        with suppress(InputError):
            as_vectors(cells, separator)
            return separator
        members = pc.utf8_trim_whitespace(pc.split_pattern(cells, separator).flatten())
        reuse = len(members) / len(members.unique())
        if separator == " ":
            listed = reuse >= 2 and share_matching(members, r"^\pL[\pL_-]*\d+$") > 0.9
        else:  # Pairs such as "Lyon, France" stay below a reuse of 2.
            min_reuse = 2 if separator == "," else 1.2
            listed = reuse >= min_reuse and share_matching(members, r"\S+ \S+ \S+") < 0.2
        if listed or bracketed:
            return separator
    return "," if bracketed else None


def _is_prose(name: str, cells: pa.Array) -> bool:
    spaced = share_matching(cells, r"\pL\S* +\S*\pL|[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]{6}")
    if names.suggests(name, names.TEXT):
        return spaced > 0.1
    words = pc.mean(pc.list_value_length(as_words(cells))).as_py() or 0
    return spaced > 0.5 and words >= 3 and len(cells) > FEW_VALUES
