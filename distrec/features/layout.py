"""Where each field's codes lie in an encoded row.

An encoded row is a fixed number of int32 slots. A field takes one slot, or several for a list or a vector.
A field whose value is missing or hidden has UNKNOWN in its first slot and EMPTY in the others.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numba
import numpy as np

from distrec.errors import InputError

UNKNOWN = 0
EMPTY = -1
# Folding a table costs as much as a batch of its size would, so only smaller ones are folded.
LARGEST_SMALL_TABLE = 2048


@dataclass(frozen=True)
class Field:
    name: str
    side: str
    """user, item, context or cross."""
    kind: str
    """id, cross, record (a target encoding), counter, calendar, or the feature's kind."""
    size: int
    """Rows of its table, Unknown included."""
    large: bool
    """Whether the table is sharded and updated sparsely, rather than replicated and folded."""
    index: int
    start: int
    width: int = 1
    parents: tuple[int, ...] = ()
    """The fields that it is made of. Hiding any of them hides it."""
    rank: int = 0
    """Models sort fields by this: the replicated rows that it had when it was first trained."""

    @property
    def slots(self) -> slice:
        return slice(self.start, self.start + self.width)

    @property
    def is_vector(self) -> bool:
        return self.kind in ("vector", "record", "counter")

    @property
    def is_column(self) -> bool:
        """Whether it is a column of the data, rather than made from other fields or from the time."""
        return not self.parents and self.kind not in ("counter", "calendar")

    @property
    def code_slots(self) -> slice:
        """A vector has one code, for whether it is known, and then its numbers as float32 bits."""
        return slice(self.start, self.start + 1) if self.is_vector else self.slots


class NewField(NamedTuple):
    """A field that has no place in a layout yet."""

    name: str
    side: str
    kind: str
    size: int
    width: int = 1
    parents: Sequence[Field] = ()


@dataclass(frozen=True)
class Layout:
    fields: tuple[Field, ...]

    @cached_property
    def _by_name(self) -> dict[str, Field]:
        return {field.name: field for field in self.fields}

    @cached_property
    def field_of_slot(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.fields)), [field.width for field in self.fields])

    @cached_property
    def _derived(self) -> np.ndarray:
        """Pairs of a derived field and one of its parents."""
        pairs = [(field.index, parent) for field in self.fields for parent in field.parents]
        return np.array(pairs, np.uint32).reshape(-1, 2)

    @cached_property
    def blank_row(self) -> np.ndarray:
        """The codes of a row about which nothing is known."""
        row = np.full(self.width, EMPTY, np.int32)
        for field in self.fields:
            row[field.code_slots.stop : field.slots.stop] = 0
            row[field.start] = UNKNOWN
        return row

    @property
    def width(self) -> int:
        return len(self.field_of_slot)

    @property
    def ids(self) -> list[Field]:
        """The user's ID, then the item's."""
        return [field for field in self.fields if field.kind == "id"]

    @property
    def logged_ids(self) -> list[Field]:
        """Without an ID that training never saw, as in a log that has none. That one is always Unknown."""
        return [field for field in self.ids if field.size > 1]

    @property
    def content(self) -> list[Field]:
        """What sampling and the scenarios hide: the user's and item's features, or else the context's."""
        return self.given("user", "item") or self.given("context")

    @property
    def inputs(self) -> list[Field]:
        """The IDs and all features: every field but the crosses."""
        return [field for field in self.fields if field.side != "cross"]

    def features(self, *sides: str) -> list[Field]:
        """The fields of these sides, without their IDs."""
        return [field for field in self.fields if field.side in sides and field.kind != "id"]

    def given(self, *sides: str) -> list[Field]:
        """Their features that are columns of the data, rather than made from other fields."""
        return [field for field in self.features(*sides) if field.is_column]

    def named(self, name: str) -> Field:
        return self._by_name[name]

    def parents(self, field: Field) -> list[Field]:
        return [self.fields[index] for index in field.parents]

    def plus(
        self, name: str, side: str, kind: str, size: int, width: int = 1, parents: Sequence[Field] = ()
    ) -> "Layout":
        """This layout with one more field."""
        return self.extended([NewField(name, side, kind, size, width, parents)])

    def extended(self, added: Iterable[NewField]) -> "Layout":
        """This layout with more fields."""
        fields, start = dict(self._by_name), self.fields[-1].slots.stop if self.fields else 0
        for name, side, kind, size, width, parents in added:
            if name in fields:
                raise InputError(
                    f"distrec needs the name {name!r} for a field of its own. Rename that column."
                )
            large = kind in ("id", "sequence") or size > LARGEST_SMALL_TABLE
            made_of, rank = tuple(parent.index for parent in parents), 1 if large else size
            fields[name] = Field(name, side, kind, size, large, len(fields), start, width, made_of, rank)
            start += width
        return Layout(tuple(fields.values()))

    def following(self, earlier: "Layout") -> "Layout":
        """This layout, such that a model's layers meet its fields as they met the earlier one's."""
        pairs = zip(self.fields, earlier.fields, strict=True)
        return Layout(tuple(replace(new, large=new.large or old.large, rank=old.rank) for new, old in pairs))

    def of_side(self, side: str) -> "Layout":
        """A layout of one side's ID and columns alone."""
        kept = (field for field in self.fields if field.side == side and not field.parents)
        return Layout(()).extended(NewField(old.name, side, old.kind, old.size, old.width) for old in kept)

    def hide(self, codes: np.ndarray, hidden: np.ndarray) -> np.ndarray:
        """The codes [rows, slots] as they would be if the `hidden` [rows, fields] were missing."""
        shown = np.array(codes, order="C")
        _hide(shown, np.ascontiguousarray(hidden), self._derived, self.field_of_slot, self.blank_row)
        return shown


@numba.njit(cache=True, nogil=True)
def _hide(
    codes: np.ndarray, hidden: np.ndarray, derived: np.ndarray, field_of_slot: np.ndarray, blank: np.ndarray
) -> None:
    masks = np.empty(hidden.shape[1], np.int32)
    for row in range(len(codes)):
        for field in range(len(masks)):
            masks[field] = -np.int32(hidden[row, field])
        for pair in range(len(derived)):
            masks[derived[pair, 0]] |= masks[derived[pair, 1]]
        # Masking bits is several times as fast as a branch, which cannot be predicted.
        for slot in range(len(blank)):
            codes[row, slot] ^= (codes[row, slot] ^ blank[slot]) & masks[np.uint32(field_of_slot[slot])]
