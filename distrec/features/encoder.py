"""The one encoder, for training and for scoring."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from distrec.config import Config
from distrec.features.crosses import cross_codes
from distrec.features.layout import Field, Layout
from distrec.features.lists import LIST_KINDS, Fillers, list_codes
from distrec.features.parsing.columns import naming
from distrec.features.values import SideTable, Values, read_values

LeftOut = Callable[[Field, np.ndarray], np.ndarray]
"""For training rows: from a target encoding's field and keys, the part of it that each row must not see."""


@dataclass(frozen=True)
class Encoder:
    config: Config
    layout: Layout
    transforms: dict[str, Any]
    """For each field but the crosses, its fitted Vocabulary, Buckets, Standardiser or TargetEncoding."""
    side_tables: dict[str, SideTable]

    def __post_init__(self) -> None:
        # Built now, the indexes travel with the encoder and are not built again by every task.
        for indexed in (*self.transforms.values(), *self.side_tables.values()):
            getattr(indexed, "index", None)

    @property
    def stored_columns(self) -> set[str]:
        """The features that rows need not bring, because a side table has them."""
        return {name for side in self.side_tables.values() for name in side.table.column_names[1:]}

    @property
    def fillers(self) -> Fillers:
        return {name: fit.fillers for name, fit in self.transforms.items() if getattr(fit, "fillers", None)}

    def of_side(self, side: str) -> "Encoder":
        """An encoder of one side's ID and features alone."""
        tables = {side: self.side_tables[side]} if side in self.side_tables else {}
        return replace(self, layout=self.layout.of_side(side), side_tables=tables)

    def read(self, rows: pa.Table) -> dict[str, Values]:
        return read_values(self.config, self.side_tables, rows, {field.name for field in self.layout.fields})

    def encode(self, values: dict[str, Values], left_out: LeftOut | None = None) -> np.ndarray:
        """The int32 codes [rows, slots] of what `read` gave."""
        features, rows = self.config.features, len(values[self.config.id_fields["user"]])
        # Filled field by field, so each field's slots are kept adjacent in memory.
        codes = np.empty((self.layout.width, rows), np.int32).T
        for field in self.layout.fields:
            name = field.name
            transform: Any = self.transforms.get(name)
            if field.kind in ("counter", "calendar"):  # `CounterEncoder` fills these in.
                codes[:, field.slots] = self.layout.blank_row[field.slots]
            elif field.parents:
                codes[:, field.slots] = self.derived(field, codes, left_out)
            elif field.kind in LIST_KINDS:
                codes[:, field.slots] = list_codes(values[name], features[name], transform, field.width)
            else:
                slots = field.slots if field.is_vector else field.start
                with naming(f"column {name!r}"):
                    codes[:, slots] = transform.codes(values[name])
        return codes

    def for_scoring(self, codes: np.ndarray, scored: np.ndarray | bool = True) -> np.ndarray:
        """The codes with the training_only features hidden in the rows that are `scored`."""
        if not (names := self.config.training_only):
            return codes
        hidden = np.zeros((len(codes), len(self.layout.fields)), bool)
        hidden[:, [self.layout.named(name).index for name in names]] = np.reshape(scored, (-1, 1))
        return self.layout.hide(codes, hidden)

    def derived(self, field: Field, codes: np.ndarray, left_out: LeftOut | None = None) -> np.ndarray:
        """The slots of a cross or a target encoding, from its parents' codes."""
        if field.kind == "cross":
            return cross_codes(field.size, self.layout.parents(field), codes, self.transforms)
        encoding = self.transforms[field.name]
        keys = cross_codes(len(encoding.totals), self.layout.parents(field), codes, self.transforms)[:, 0]
        return encoding.slots(keys, left_out(field, keys) if left_out else 0.0)
