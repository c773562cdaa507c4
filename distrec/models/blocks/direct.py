"""Fields whose vectors are worked out row by row, because no small table holds them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from distrec.embeddings.tables import INITIAL_DEVIATION, TableSpec
from distrec.features.layout import UNKNOWN, Field
from distrec.models.blocks.batch import Batch
from distrec.models.blocks.pooling import sum_pool
from distrec.models.blocks.precision import lowered


@dataclass(frozen=True)
class Direct:
    """One field of a batch. All is zero in the rows where its value is Unknown."""

    vector: torch.Tensor
    """[B, dim]"""
    weigh: Callable[[], torch.Tensor]
    members: Callable[[], torch.Tensor] | None = None
    """For a set, whose members are each a term of a bi-interaction: the sum of their squares."""

    @property
    def weight(self) -> torch.Tensor:
        """[B]"""
        return self.weigh()


class LargeField(nn.Module):
    """Asks for a large table, and reads the rows fetched from it. It has no parameters of its own."""

    def __init__(self, field: Field, dim: int) -> None:
        super().__init__()
        self.spec = TableSpec(field, dim)

    def forward(self, batch: Batch) -> Direct:
        field, dim = self.spec.field, self.spec.dim
        fetched, shown = batch.fetched[field.name], (batch.codes[:, field.slots] > UNKNOWN).float()
        if field.kind == "sequence":
            # The latest event is first, and counts most. The sum's size is the same at any length.
            shown = shown * torch.arange(1, field.width + 1, device=shown.device).rsqrt()
            shown = shown / shown.norm(dim=1, keepdim=True).clamp(min=1)
        shown, places = _explained(shown, field, batch), fetched.places
        if places is None:
            vector, weight = _Shown.apply(fetched.rows, shown, dim)
        else:
            rows = sum_pool(fetched.rows, places, shown)
            vector, weight = rows[:, :dim], rows[:, dim]
        members = (
            (lambda: sum_pool(fetched.rows[:, :dim].square(), places, shown))
            if places is not None and field.kind != "sequence"
            else None
        )
        return Direct(
            lowered(vector), lambda: weight * self.spec.weight_unit, members and (lambda: lowered(members()))
        )


class _Shown(torch.autograd.Function):
    """The rows' vectors and weights, times `shown` [B, 1], with one pass over them each way."""

    @staticmethod
    def forward(
        ctx: Any, rows: torch.Tensor, shown: torch.Tensor, dim: int
    ) -> tuple[torch.Tensor, torch.Tensor]:
        ctx.save_for_backward(rows, shown)
        return rows[:, :dim] * shown, rows[:, dim] * shown[:, 0]

    @staticmethod
    def backward(
        ctx: Any, of_vectors: torch.Tensor, of_weights: torch.Tensor
    ) -> tuple[torch.Tensor | None, ...]:
        (rows, shown), dim = ctx.saved_tensors, of_vectors.shape[1]
        of_rows = of_shown = None
        if ctx.needs_input_grad[0]:
            of_rows = torch.empty_like(rows)
            torch.mul(of_vectors, shown, out=of_rows[:, :dim])
            of_rows[:, dim], of_rows[:, dim + 1 :] = of_weights * shown[:, 0], 0
        if ctx.needs_input_grad[1]:
            of_shown = ((of_vectors * rows[:, :dim]).sum(1) + of_weights * rows[:, dim])[:, None]
        return of_rows, of_shown, None


class VectorField(nn.Module):
    """Projects a feature that is a vector already, such as an image's embedding."""

    def __init__(self, field: Field, dim: int) -> None:
        super().__init__()
        self.field, self.dim = field, dim
        self.projection = nn.Parameter(torch.randn(field.width - 1, dim + 1) * INITIAL_DEVIATION)

    def forward(self, batch: Batch) -> Direct:
        numbers = batch.codes[:, self.field.slots][:, 1:].view(torch.float32)
        numbers, projection = _explained(numbers, self.field, batch).contiguous(), self.projection
        return Direct(numbers @ projection[:, : self.dim], lambda: numbers @ projection[:, self.dim])


def _explained(values: torch.Tensor, field: Field, batch: Batch) -> torch.Tensor:
    return values if batch.presence is None else values * batch.presence[:, field.index, None]
