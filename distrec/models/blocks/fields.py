"""The vectors and linear weights of fields, and the look-ups that models make in them."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import torch
from torch import nn

from distrec.embeddings.tables import INITIAL_DEVIATION, TableSpec
from distrec.features.layout import UNKNOWN, Field
from distrec.models.blocks.batch import Batch
from distrec.models.blocks.pooling import sum_pool
from distrec.models.blocks.rules import product


@dataclass(frozen=True)
class LargeValues:
    """One large field of a batch. All is zero in the rows where the value is Unknown."""

    vector: torch.Tensor
    """[B, dim]; a set's members are summed."""
    weight: torch.Tensor
    """[B]"""
    members: torch.Tensor
    owners: torch.Tensor | None

    def squares(self) -> torch.Tensor:
        """The sum of each member's squared vector, [B, dim]."""
        return _by_owner(product(self.members, self.members), self.owners, len(self.vector))


class LargeField(nn.Module):
    """Asks for a large table, and reads the rows fetched from it. It has no parameters of its own."""

    def __init__(self, field: Field, dim: int) -> None:
        super().__init__()
        self.spec = TableSpec(field, dim)

    def known(self, batch: Batch) -> torch.Tensor:
        """[B, 1]: one where the value is neither missing nor hidden, else zero."""
        return (batch.codes[:, self.spec.field.start, None] > UNKNOWN).float()

    def forward(self, batch: Batch) -> LargeValues:
        field, dim = self.spec.field, self.spec.dim
        fetched, shown = batch.fetched[field.name], self.known(batch)
        if batch.presence is not None:
            shown = shown * batch.presence[:, field.index, None]
        shown = shown if fetched.owners is None else shown[fetched.owners]
        members, weights, _ = (fetched.rows * shown).split([dim, 1, self.spec.width - dim - 1], dim=1)
        vector, weight = (_by_owner(it, fetched.owners, len(batch)) for it in (members, weights[:, 0]))
        return LargeValues(vector, weight, members, fetched.owners)


class Fields(nn.Module):
    """A vector of width `dim` and a linear weight for every value of some fields.

    Small fields share one replicated table. A large field keeps only its Unknown row there, which most
    batches use many times, and the rest in a table of its own.
    """

    slots: torch.Tensor
    field_of_slot: torch.Tensor
    first_row: torch.Tensor
    last_code: torch.Tensor

    def __init__(self, fields: Iterable[Field], dim: int) -> None:
        super().__init__()
        self.dim = dim
        self.fields = sorted(fields, key=_replicated_rows)
        # Fields of about one size are padded to the same, so that each block folds in one product.
        alike = [list(it) for _, it in groupby(self.fields, lambda f: (_replicated_rows(f) - 1).bit_length())]
        self.blocks = [(len(block), _replicated_rows(block[-1])) for block in alike]
        """How many fields each block has, and how many rows each of them."""

        by_slot, row = [], 0
        for field, rows in zip(
            self.fields, (rows for count, rows in self.blocks for _ in range(count)), strict=True
        ):
            for slot in range(field.start, field.start + (1 if field.large else field.width)):
                by_slot.append((slot, field.index, row, _replicated_rows(field) - 1))
            row += rows
        columns = torch.tensor(by_slot, dtype=torch.int32).reshape(-1, 4).T.contiguous()
        for name, column in zip(("slots", "field_of_slot", "first_row", "last_code"), columns, strict=True):
            self.register_buffer(name, column, persistent=False)

        self.vectors = nn.Parameter(torch.randn(row, dim) * INITIAL_DEVIATION)
        self.weights = nn.Parameter(torch.zeros(row, 1))
        self.large = nn.ModuleDict(
            {str(place): LargeField(field, dim) for place, field in enumerate(self.fields) if field.large}
        )

    def forward(self, batch: Batch) -> "Lookup":
        codes = batch.codes.index_select(1, self.slots)
        within = torch.minimum(codes.clamp(min=UNKNOWN), self.last_code)
        counted = (within == codes).float()  # Not an empty slot, nor a row of a large table.
        if batch.presence is not None:
            counted = counted * batch.presence.index_select(1, self.field_of_slot)
        large = {int(place): field(batch) for place, field in self.large.items()}
        return Lookup(self, within + self.first_row, counted, large)


@dataclass(frozen=True)
class Lookup:
    """Some fields' values in one batch."""

    source: Fields
    rows: torch.Tensor
    counted: torch.Tensor
    large: dict[int, LargeValues]
    """By the field's place in `source.fields`."""

    def pool(self, table: torch.Tensor) -> torch.Tensor:
        """The sum of the batch's rows in any table that is laid out as the replicated one is."""
        return sum_pool(table, self.rows, self.counted)

    @cached_property
    def linear(self) -> torch.Tensor:
        """The sum of the linear weights, [B]."""
        return sum((values.weight for values in self.large.values()), self.pool(self.source.weights)[:, 0])

    @cached_property
    def total(self) -> torch.Tensor:
        """The sum of the vectors, [B, dim]."""
        return sum((values.vector for values in self.large.values()), self.pool(self.source.vectors))


def _replicated_rows(field: Field) -> int:
    return 1 if field.large else field.size


def _by_owner(values: torch.Tensor, owners: torch.Tensor | None, rows: int) -> torch.Tensor:
    return (
        values if owners is None else values.new_zeros(rows, *values.shape[1:]).index_add(0, owners, values)
    )
