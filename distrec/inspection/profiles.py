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
from distrec.inspection.kinds import FEW_VALUES, guess_kind, is_written_date, times_in
from distrec.inspection.leaks import Leak
from distrec.inspection.sample import Sample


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
        return cls(name, guess.feature, guess.doubt, values, keys, distinct, times, is_written_date(column))

    @property
    def given(self) -> int:
        return int((self.keys != MISSING).sum())

    def line(self, unfit: str = "") -> Line:
        """`unfit` is a reason to leave it out that the column alone does not show."""
        line = Line(self.name, self.feature, active=False)
        if self.leak and self.leak.sure:
            return replace(line, remark=f"leak: {self.leak.evidence}.")
        if reason := self._useless() or unfit:
            return replace(line, remark=f"left out: {reason}.")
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
        if self.written_date and self.distinct > FEW_VALUES:
            return "dates as text. As timestamps or numbers, they could be a `number`"
        if self.distinct >= max(0.99 * self.given, 100) and self._is_code():
            return "different in every row"
        return ""

    def _is_code(self) -> bool:
        if self.feature.kind != "number":
            return self.feature.kind == "category" and not self.doubt
        whole = not (self.values[self.keys != MISSING] % 1).any()
        return whole and self.times is None and not names.suggests(self.name, names.QUANTITY)
