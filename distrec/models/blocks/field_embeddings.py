"""Fields whose vectors are worked out row by row, because no small table holds them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import nn

from distrec.embeddings.tables import INITIAL_DEVIATION, TableSpec
from distrec.features.counters import NUMBERS, SINCE_THE_START
from distrec.features.decayed_sums import LIVES
from distrec.features.layout import UNKNOWN, Field
from distrec.models.blocks.batch import Batch
from distrec.models.blocks.pooling import sum_pool
from distrec.models.blocks.precision import lowered


@dataclass(frozen=True)
class FieldEmbedding:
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

    def forward(self, batch: Batch) -> FieldEmbedding:
        field, dim = self.spec.field, self.spec.dim
        fetched, shown = batch.fetched[field.name], (batch.codes[:, field.slots] > UNKNOWN).float()
        if field.kind == "sequence":
            # The latest event is first, and counts most. The sum's size is the same at any length.
            shown = shown * torch.arange(1, field.width + 1, device=shown.device).rsqrt()
            shown = shown / shown.norm(dim=1, keepdim=True).clamp(min=1)
        shown, table, places = _explained(shown, field, batch), fetched.rows, fetched.places
        rows = table * shown if places is None else sum_pool(table, places, shown)
        vector, weight, _ = rows.split([dim, 1, self.spec.width - dim - 1], dim=1)
        embedding = FieldEmbedding(lowered(vector), lambda: weight[:, 0] * self.spec.weight_unit)
        if places is None or field.kind == "sequence":
            return embedding
        return replace(embedding, members=lambda: lowered(sum_pool(table[:, :dim].square(), places, shown)))


class VectorField(nn.Module):
    """Projects a feature that is a vector already, such as an image's embedding."""

    def __init__(self, field: Field, dim: int) -> None:
        super().__init__()
        self.field, self.dim = field, dim
        self.counter = CounterNumbers([field]) if field.kind == "counter" else None
        length = NUMBERS if self.counter else field.width - 1
        self.projection = nn.Parameter(torch.randn(length, dim + 1) * INITIAL_DEVIATION)

    def forward(self, batch: Batch) -> FieldEmbedding:
        if self.counter:
            numbers = self.counter(batch)
        else:
            numbers = batch.codes[:, self.field.slots][:, 1:].view(torch.float32)
            numbers = _explained(numbers, self.field, batch).contiguous()
        projection = self.projection
        return FieldEmbedding(numbers @ projection[:, : self.dim], lambda: numbers @ projection[:, self.dim])


# Of log counts, labels and log ages. They keep a number that hardly varies from being blown up.
_LEAST_DEVIATIONS = torch.tensor([0.15] * LIVES + [0.05] * LIVES + [0.3] * 3)


class CounterNumbers(nn.Module):
    """The numbers of counters that lie side by side, standardised: [B, counters * NUMBERS]."""

    means: torch.Tensor
    factors: torch.Tensor

    def __init__(self, fields: list[Field]) -> None:
        super().__init__()
        self.fields, self.width = fields, len(fields) * NUMBERS
        self.register_buffer("means", torch.zeros(len(fields), NUMBERS))
        self.register_buffer("factors", torch.ones(len(fields), NUMBERS))

    def fit(self, codes: torch.Tensor) -> None:
        """On a sample of the training rows. The first number says whether a counter is known, and stays."""
        numbers = self._stored(codes)
        known = numbers[:, :, :1]
        count = known.sum(0).clamp(min=1)
        means = numbers.sum(0) / count
        deviations = (((numbers - means) * known).square().sum(0) / count).sqrt()
        self.means[:, 1:], self.factors[:, 1:] = (
            means[:, 1:],
            1 / (deviations[:, 1:] + _LEAST_DEVIATIONS.to(known)),
        )
        if not self.fields[-1].parents:  # Over all rows, these only tell the date, and no date comes again.
            self.factors[-1, SINCE_THE_START] = 0

    def forward(self, batch: Batch) -> torch.Tensor:
        numbers = self._stored(batch.codes)
        numbers = torch.addcmul(numbers, numbers[:, :, :1], self.means, value=-1).mul_(self.factors)
        if batch.presence is not None:
            numbers = numbers * batch.presence[:, self.fields[0].index : self.fields[-1].index + 1, None]
        return numbers.flatten(1)

    def _stored(self, codes: torch.Tensor) -> torch.Tensor:
        slots = codes[:, self.fields[0].start : self.fields[-1].slots.stop].unflatten(
            1, (len(self.fields), -1)
        )
        return slots[:, :, 1:].contiguous().view(torch.float16).float()


def _explained(values: torch.Tensor, field: Field, batch: Batch) -> torch.Tensor:
    return values if batch.presence is None else values * batch.presence[:, field.index, None]
