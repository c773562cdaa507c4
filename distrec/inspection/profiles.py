"""What a sample says about one column, and the line of the draft that follows from it."""

import re
from dataclasses import dataclass, replace

import numpy as np

from distrec.config import Feature
from distrec.features.columns import naming
from distrec.features.keys import MISSING
from distrec.features.values import Values, feature_values
from distrec.inspection import names
from distrec.inspection.cell_keys import cell_keys, distinct_keys
from distrec.inspection.draft import Line
from distrec.inspection.kinds import guess_kind
from distrec.inspection.leaks import Leak
from distrec.inspection.number_forms import FEW_VALUES
from distrec.inspection.sample import Sample
from distrec.inspection.time_forms import is_date_text, times_in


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
            guess = guess_kind(name, column, item_keys)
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
            cure = "Written as ISO times, such as 2027-01-31, they could be a `number`."
            return replace(line, remark=f"doubtful: dates as text. {cure}")
        if self.leak:
            cure = "Bring it in only if it is known before the item is shown."
            return replace(line, remark=f"doubtful: {self.leak.evidence}. {cure}")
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
