"""What all large tables have in common: their interface, their first values and their optimiser."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import torch

from distrec.features.layout import Field
from distrec.hashing import seed_of

INITIAL_DEVIATION = 0.01
# Row-wise Adagrad divides by this plus the root of a row's summed gradients. At this size it also keeps
# the first step on a row from being a full-sized one, however slight the evidence.
ADAGRAD_EPSILON = 1e-3
_ROWS_PER_SEED = 1 << 14


@dataclass(frozen=True)
class TableSpec:
    """A large field's table. Each row is a vector, then a linear weight, then unused columns."""

    field: Field
    dim: int

    @property
    def width(self) -> int:
        return (self.dim + 4) // 4 * 4  # FBGEMM needs a multiple of 4.


@dataclass(frozen=True)
class Part:
    """The consecutive rows of a table that this worker holds. Writing to them changes the table."""

    spec: TableSpec
    start: int
    rows: torch.Tensor


class Tables(Protocol):
    """Tables that train themselves by row-wise Adagrad. All workers call each method together."""

    specs: list[TableSpec]

    def fetch(self, codes: list[torch.Tensor]) -> list[torch.Tensor]:
        """For each table, the rows [n, width] of its codes [n]."""

    def update(self, gradients: list[torch.Tensor]) -> None:
        """Take one step, given the gradients of the rows that were fetched last."""

    def parts(self) -> Iterator[Part]: ...


def initialise(tables: Tables, seed: int) -> None:
    """Give each row a first value that does not depend on how its table is sharded."""
    for part in tables.parts():
        dim, stop = part.spec.dim, part.start + len(part.rows)
        part.rows.zero_()
        for first in range(part.start - part.start % _ROWS_PER_SEED, stop, _ROWS_PER_SEED):
            random = torch.Generator().manual_seed(seed_of("table", seed, part.spec.field.index, first))
            count = min(_ROWS_PER_SEED, part.spec.field.size - first)
            values = torch.randn(count, dim, generator=random) * INITIAL_DEVIATION
            low, high = max(first, part.start), min(first + count, stop)
            part.rows[low - part.start : high - part.start, :dim] = values[low - first : high - first]
