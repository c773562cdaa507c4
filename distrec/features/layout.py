"""Where each field's codes lie in an encoded row.

An encoded row is a fixed number of int32 slots. A field takes one slot, or several for a set.
A field whose value is missing or hidden has UNKNOWN in its first slot and EMPTY in the others.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

UNKNOWN = 0
EMPTY = -1


@dataclass(frozen=True)
class Field:
    name: str
    side: str
    """user, item, context or cross."""
    kind: str
    """id, cross, or the feature's kind."""
    size: int
    """Rows of its table, Unknown included."""
    large: bool
    """Whether the table is sharded and updated sparsely, rather than replicated and folded."""
    index: int
    start: int
    width: int = 1
    parents: tuple[int, ...] = ()
    """The fields that it is made of. Hiding any of them hides it."""

    @property
    def slots(self) -> slice:
        return slice(self.start, self.start + self.width)


@dataclass(frozen=True)
class Layout:
    fields: tuple[Field, ...]

    @cached_property
    def field_of_slot(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.fields)), [field.width for field in self.fields])

    @cached_property
    def blank_row(self) -> np.ndarray:
        """The codes of a row about which nothing is known."""
        row = np.full(self.width, EMPTY, np.int32)
        row[[field.start for field in self.fields]] = UNKNOWN
        return row

    @property
    def width(self) -> int:
        return len(self.field_of_slot)

    @property
    def ids(self) -> list[Field]:
        """The user's ID, then the item's."""
        return [field for field in self.fields if field.kind == "id"]

    def features(self, *sides: str) -> list[Field]:
        """The fields of these sides, without their IDs."""
        return [field for field in self.fields if field.side in sides and field.kind != "id"]

    def hide(self, codes: np.ndarray, hidden: np.ndarray) -> np.ndarray:
        """The codes [rows, slots] as they would be if the `hidden` [rows, fields] were missing."""
        hidden = hidden.copy()
        for field in self.fields:
            if field.parents:
                hidden[:, field.index] |= hidden[:, field.parents].any(axis=1)
        return np.where(hidden.take(self.field_of_slot, axis=1), self.blank_row, codes)
