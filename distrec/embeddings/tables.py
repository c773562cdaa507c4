"""What all large tables have in common: their interface, their first values and their optimiser."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import torch

from distrec.errors import InputError
from distrec.features.layout import Field
from distrec.hashing import seed_of

INITIAL_DEVIATION = 0.01
_ROWS_PER_SEED = 1 << 14


@dataclass(frozen=True)
class TableSpec:
    """A large field's table. Each row is a vector, then a linear weight, then unused columns."""

    field: Field
    dim: int

    @property
    def width(self) -> int:
        return (self.dim + 4) // 4 * 4  # FBGEMM needs a multiple of 4.

    @property
    def weight_unit(self) -> float:
        """The linear weight is its column times this.

        A row has one step size. At full scale the weight's gradient would set it, and hold the vector still.
        """
        return 0.1 if self.dim else 1.0


@dataclass(frozen=True)
class RowWiseAdagrad:
    learning_rate: float
    epsilon: float
    """Added to the root of a row's summed squares. It keeps slight evidence from taking a full-sized step."""


@dataclass(frozen=True)
class LocalShard:
    """The consecutive rows of a table that this worker holds. Writing to them changes the table."""

    spec: TableSpec
    start: int
    rows: torch.Tensor
    accumulator: torch.Tensor
    """Adagrad's sum for each row."""


class Tables(Protocol):
    """Tables that train themselves by row-wise Adagrad. All workers call each method together."""

    specs: list[TableSpec]

    def fetch(self, codes: list[torch.Tensor]) -> list[torch.Tensor]:
        """For each table, the rows [n, width] of its codes [n]."""

    def update(self, gradients: list[torch.Tensor]) -> None:
        """Take one step, given the gradients of the rows that were fetched last."""

    def local_shards(self) -> Iterator[LocalShard]: ...


def initialise(tables: Tables, seed: int) -> None:
    """Give each row a first value that does not depend on how its table is sharded."""
    for shard in tables.local_shards():
        dim, stop = shard.spec.dim, shard.start + len(shard.rows)
        shard.rows.zero_()
        for first in range(shard.start - shard.start % _ROWS_PER_SEED, stop, _ROWS_PER_SEED):
            random = torch.Generator().manual_seed(seed_of("table", seed, shard.spec.field.index, first))
            count = min(_ROWS_PER_SEED, shard.spec.field.size - first)
            values = torch.randn(count, dim, generator=random) * INITIAL_DEVIATION
            low, high = max(first, shard.start), min(first + count, stop)
            shard.rows[low - shard.start : high - shard.start, :dim] = values[low - first : high - first]


def start_from(tables: Tables, field: Field, codes: torch.Tensor, vectors: torch.Tensor) -> None:
    """Give some rows of a field's table pre-trained vectors."""
    dims = [spec.dim for spec in tables.specs if spec.field == field]
    if dims != [vectors.shape[1]]:
        raise InputError(
            f"{field.side}.vectors has vectors of {vectors.shape[1]} numbers. Set model.dim to that."
        )
    for shard in tables.local_shards():
        if shard.spec.field == field:
            local = (codes >= shard.start) & (codes < shard.start + len(shard.rows))
            shard.rows[codes[local].long() - shard.start, : dims[0]] = vectors[local].to(shard.rows.device)
