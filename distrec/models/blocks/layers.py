"""A folded linear layer, over field vectors and their bi-interaction; and the MLP that follows it.

With e_f the vector of field f, S their sum, and q = (S^2 - sum_f e_f^2) / 2 the bi-interaction,

    [e_1; ...; e_F; q] W  =  sum_f (e_f W_f - e_f^2 W_q / 2)  +  S^2 W_q / 2.

The bracket depends on one value alone. For a small field it is computed for the whole table, once a step,
and the batch takes one pooled look-up in the result. The vectors are never concatenated.
"""

from itertools import pairwise

import torch
from torch import nn

from distrec.embeddings.tables import INITIAL_DEVIATION
from distrec.models.blocks.batch import Batch
from distrec.models.blocks.fields import Fields, Lookup
from distrec.models.blocks.lrp import LayerNorm, squared_sum_less_squares
from distrec.models.blocks.precision import lowered


class FoldedLinear(nn.Module):
    """Reads the fields' own vectors if `singles`, and their bi-interaction if `pairs`."""

    def __init__(self, fields: Fields, width: int, singles: bool = True, pairs: bool = True) -> None:
        super().__init__()
        self.field_weights = _weights(len(fields.fields), fields.dim, width) if singles else None
        self.pair_weights = _weights(fields.dim, width) if pairs else None
        self.bias = _weights(width)

    def forward(self, lookup: Lookup) -> torch.Tensor:
        output = lookup.pool(self._fold(lookup.source)).add_(self.bias)
        direct = list(lookup.direct.values())
        if self.field_weights is not None and direct:
            weights = self.field_weights.index_select(0, lookup.source.added_places[: len(direct)])
            for values, matrix in zip(direct, lowered(weights).unbind(), strict=True):
                output.addmm_(values.vector, matrix)
        if self.pair_weights is not None:
            pooled = lookup.pool(lookup.source.vectors)
            vectors, less = [values.vector for values in direct], [not values.members for values in direct]
            squares = squared_sum_less_squares(pooled, vectors, less)
            for values in direct:
                squares = squares - values.members() if values.members else squares
            output.addmm_(squares, lowered(self.pair_weights / 2))
        return output

    def _fold(self, fields: Fields) -> torch.Tensor:
        if self.field_weights is not None and fields.blocks:
            sizes = [count * rows for count, rows in fields.blocks]
            *vectors, unused = fields.vectors.split([*sizes, len(fields.vectors) - sum(sizes)])
            weights = self.field_weights.split([count for count, _ in fields.blocks])
            blocks = zip(vectors, weights, strict=True)
            parts = [e.view(len(w), -1, fields.dim).bmm(w).flatten(0, 1) for e, w in blocks]
            folded = torch.cat([*parts, unused.new_zeros(len(unused), len(self.bias))])
        else:
            folded = fields.vectors.new_zeros(len(fields.vectors), len(self.bias))
        if self.pair_weights is None:
            return folded
        return torch.addmm(folded, fields.vectors.square(), self.pair_weights / -2)


class MLP(nn.Module):
    """From the first of the widths to the last, each time through normalisation, ReLU and dropout."""

    def __init__(self, widths: list[int], dropout: float) -> None:
        super().__init__()
        self.dropout = dropout
        self.norms = nn.ModuleList(LayerNorm(width) for width in widths[:-1])
        self.layers = nn.ModuleList(nn.Linear(before, after) for before, after in pairwise(widths))

    def forward(self, values: torch.Tensor, batch: Batch) -> torch.Tensor:
        for norm, layer in zip(self.norms, self.layers, strict=True):
            values = layer(batch.dropout(norm(values).relu(), self.dropout))
        return values


def _weights(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.randn(shape) * INITIAL_DEVIATION)
