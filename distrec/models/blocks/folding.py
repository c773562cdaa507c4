"""A linear layer over field vectors and their bi-interaction, without ever concatenating them.

With e_f the vector of field f, S their sum, and q = (S^2 - sum_f e_f^2) / 2 the bi-interaction,

    [e_1; ...; e_F; q] W  =  sum_f (e_f W_f - e_f^2 W_q / 2)  +  S^2 W_q / 2.

The bracket depends on one value alone. For a small field it is computed for the whole table, once a step,
and the batch takes one pooled look-up in the result. No [batch, fields, dim] tensor exists.
"""

import torch
from torch import nn

from distrec.embeddings.tables import INITIAL_DEVIATION
from distrec.models.blocks.fields import Fields, Lookup
from distrec.models.blocks.rules import product


class FoldedLinear(nn.Module):
    """Reads the fields' own vectors if `singles`, and their bi-interaction if `pairs`."""

    def __init__(self, fields: Fields, width: int, singles: bool = True, pairs: bool = True) -> None:
        super().__init__()
        self.field_weights = _weights(len(fields.fields), fields.dim, width) if singles else None
        self.pair_weights = _weights(fields.dim, width) if pairs else None
        self.bias = _weights(width)

    def forward(self, lookup: Lookup) -> torch.Tensor:
        output = lookup.pool(self._fold(lookup.source)) + self.bias
        if self.field_weights is not None:
            for place, values in lookup.direct.items():
                output = torch.addmm(output, values.vector, self.field_weights[place])
        if self.pair_weights is not None:
            squares = product(lookup.total, lookup.total)
            for values in lookup.direct.values():
                squares = squares - values.squares()
            output = torch.addmm(output, squares, self.pair_weights / 2)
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


def _weights(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.randn(shape) * INITIAL_DEVIATION)
