"""The vectors and linear weights of fields, and the look-ups that models make in them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import torch
from torch import nn

from distrec.embeddings.tables import INITIAL_DEVIATION
from distrec.features.layout import UNKNOWN, Field
from distrec.models.blocks.batch import Batch
from distrec.models.blocks.field_embeddings import FieldEmbedding, LargeField, VectorField
from distrec.models.blocks.pooling import sum_pool
from distrec.models.blocks.precision import in_bfloat16, lowered

MAX_ROWS_PER_SLOT = 256


class Fields(nn.Module):
    """A vector of width `dim` and a linear weight for every value of some fields.

    Small fields share one replicated table. A large field keeps only its Unknown row there, which most
    batches use many times, and the rest in a table of its own.
    """

    slots: torch.Tensor
    field_of_slot: torch.Tensor
    first_row: torch.Tensor
    last_code: torch.Tensor
    added_places: torch.Tensor

    def __init__(self, fields: Iterable[Field], dim: int) -> None:
        super().__init__()
        self.dim = dim
        self.fields = sorted(fields, key=lambda field: field.rank)
        self._places = {field.index: place for place, field in enumerate(self.fields)}
        # Fields of about one size are padded to the same, so that each block folds in one product.
        by_size = groupby(self.fields, lambda field: (_replicated_rows(field) - 1).bit_length())
        alike = [list(block) for _, block in by_size]
        self.blocks = [(len(block), max(map(_replicated_rows, block))) for block in alike]
        """How many fields each block has, and how many rows each of them."""

        # Every field's first slot comes first, in order, and then the further slots of small sets.
        firsts: list[tuple[int, ...]] = []
        further: list[tuple[int, ...]] = []
        row = 0
        self.further_slots: dict[int, slice] = {}
        padded_rows = (rows for count, rows in self.blocks for _ in range(count))
        for place, (field, rows) in enumerate(zip(self.fields, padded_rows, strict=True)):
            slots = range(field.start, field.start + 1 if field.large else field.code_slots.stop)
            first, *others = ((slot, field.index, row, _replicated_rows(field) - 1) for slot in slots)
            if others:
                start = len(self.fields) + len(further)
                self.further_slots[place] = slice(start, start + len(others))
            firsts.append(first)
            further += others
            row += rows
        columns = torch.tensor(firsts + further, dtype=torch.int32).reshape(-1, 4).T.contiguous()
        for name, column in zip(("slots", "field_of_slot", "first_row", "last_code"), columns, strict=True):
            self.register_buffer(name, column, persistent=False)

        row += -row % 8  # Matrix units need aligned rows.
        self.vectors = nn.Parameter(torch.randn(row, dim) * INITIAL_DEVIATION)
        self.weights = nn.Parameter(torch.zeros(row, 1))
        self.direct = nn.ModuleDict()
        for place, field in enumerate(self.fields):
            if field.large or field.is_vector:
                self.direct[str(place)] = (LargeField if field.large else VectorField)(field, dim)
        added = torch.tensor([*map(int, self.direct), *self.further_slots], dtype=torch.int32)
        self.register_buffer("added_places", added, persistent=False)

    def rows_of(self, field: Field) -> slice:
        """Where a field's rows are in the replicated table."""
        place = self._places[field.index]
        first = int(self.first_row[place])
        return slice(first, first + _replicated_rows(self.fields[place]))

    def forward(self, batch: Batch) -> "Lookup":
        codes = batch.codes.gather(1, self.slots.long().expand(len(batch), -1))
        within = torch.minimum(codes.clamp(min=UNKNOWN), self.last_code)
        counted = (within == codes).float()  # Not an empty slot, nor a row of a large table.
        if batch.presence is not None:
            counted = counted * batch.presence.index_select(1, self.field_of_slot)
        direct = {int(place): field(batch) for place, field in self.direct.items()}
        return Lookup(self, within.add_(self.first_row), counted, direct, {})


def _remembered(compute: Callable[["Lookup"], torch.Tensor]) -> Any:
    """Before Python 3.12, `cached_property` lets only one thread compute at a time, whatever the instance."""

    def get(lookup: "Lookup") -> torch.Tensor:
        if compute not in lookup.cache:
            lookup.cache[compute] = compute(lookup)
        return lookup.cache[compute]

    return property(get, doc=compute.__doc__)


@dataclass(frozen=True)
class Lookup:
    """Some fields' values in one batch."""

    source: Fields
    rows: torch.Tensor
    counted: torch.Tensor
    direct: dict[int, FieldEmbedding]
    """By the field's place in `source.fields`."""
    cache: dict[Callable, torch.Tensor]

    def pool(self, table: torch.Tensor) -> torch.Tensor:
        """The sum of the batch's rows in any table that is laid out as the replicated one is."""
        small = len(table) <= MAX_ROWS_PER_SLOT * self.rows.shape[1]
        dense = small and table.is_cuda and in_bfloat16(table.device)
        return self._counts @ table if dense else lowered(sum_pool(table, self.rows, self.counted))

    @_remembered
    def _counts(self) -> torch.Tensor:
        """[B, rows of the table]. A GPU multiplies by this faster than it sorts a look-up's gradients."""
        counts = self.counted.new_zeros(len(self.rows), len(self.source.vectors), dtype=torch.bfloat16)
        return counts.scatter_add_(1, self.rows.long(), self.counted.bfloat16())

    @_remembered
    def linear(self) -> torch.Tensor:
        """The sum of the linear weights, [B]."""
        pooled = self.pool(self.source.weights)[:, 0].float()
        return sum((values.weight for values in self.direct.values()), pooled)

    @_remembered
    def total(self) -> torch.Tensor:
        """The sum of the vectors, [B, dim]."""
        total = self.pool(self.source.vectors)
        for values in self.direct.values():
            total += values.vector
        return total

    @_remembered
    def each(self) -> torch.Tensor:
        """Each field's vector, [B, fields, dim], in the order of `source.fields`."""
        table, count = self.source.vectors, len(self.source.fields)
        rows, counted = (by_slot[:, :count].reshape(-1, 1) for by_slot in (self.rows, self.counted))
        vectors = sum_pool(table, rows, counted).view(len(self.rows), count, self.source.dim)
        more = [values.vector for values in self.direct.values()]
        for slots in self.source.further_slots.values():
            more.append(sum_pool(table, self.rows[:, slots], self.counted[:, slots]))
        if not more:
            return vectors
        return vectors.index_add(1, self.source.added_places, torch.stack(more, dim=1).float())


def _replicated_rows(field: Field) -> int:
    return 1 if field.large else field.size
