"""The users or the items that a model knows of, with their IDs as they came."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from distrec.features.keys import KeyIndex
from distrec.features.values import id_keys


@dataclass(frozen=True)
class Catalogue:
    """An entity's number is its place here. Those with training rows come first."""

    table: pa.Table
    """The keys, the raw IDs, and the features that are columns of the log, as `read_values` gives them."""
    trained: int
    foreseen: int
    """Past this many come entities that only held-out rows have. To know of them is to know those rows."""
    listed: int
    """Past this many come entities that only held-out files have. They are no part of the model."""

    def __len__(self) -> int:
        return self.table.num_rows

    @property
    def rows(self) -> pa.Table:
        """The entities as rows that the encoder can read."""
        return self.table.remove_column(0)

    @property
    def keys(self) -> np.ndarray:
        return self.table.column(0).to_numpy()

    @cached_property
    def index(self) -> KeyIndex:
        return KeyIndex(self.keys)

    def numbers_of(self, rows: pa.Table) -> np.ndarray:
        """Each row's entity, or -1."""
        name = self.table.column_names[1]
        return self.index.find(id_keys(name, rows[name]))

    def completed(self, rows: pa.Table) -> pa.Table:
        """The rows, with the stored values of the features that they have no column for."""
        given = set(rows.column_names)
        lacking = [name for name in self.table.column_names[2:] if name not in given]
        if lacking:
            numbers = self.numbers_of(rows)
            stored = self.table.select(lacking).take(pa.array(numbers, mask=numbers < 0))
            return pa.table(rows.columns + stored.columns, rows.column_names + lacking)
        return rows

    def only_listed(self) -> "Catalogue":
        return Catalogue(self.table.slice(0, self.listed), self.trained, self.foreseen, self.listed)
