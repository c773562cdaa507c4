"""Which rows of a list or a text hold which members."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from distrec.inspection.cell_keys import member_rows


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
