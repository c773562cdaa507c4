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
    def __init__(self, fields: Fields, width: int) -> None:
        super().__init__()
        self.field_weights = nn.Parameter(
            torch.randn(len(fields.fields), fields.dim, width) * INITIAL_DEVIATION
        )
        self.pair_weights = nn.Parameter(torch.randn(fields.dim, width) * INITIAL_DEVIATION)
        self.bias = nn.Parameter(torch.randn(width) * INITIAL_DEVIATION)

    def forward(self, lookup: Lookup) -> torch.Tensor:
        half_pair_weights = self.pair_weights / 2
        output = lookup.pool(self._fold(lookup.source, half_pair_weights)) + self.bias
        squares = product(lookup.total, lookup.total)
        for place, values in lookup.large.items():
            output = torch.addmm(output, values.vector, self.field_weights[place])
            squares = squares - values.squares()
        return torch.addmm(output, squares, half_pair_weights)

    def _fold(self, fields: Fields, half_pair_weights: torch.Tensor) -> torch.Tensor:
        folded = -fields.vectors.square() @ half_pair_weights
        if not fields.blocks:
            return folded
        vectors = fields.vectors.split([count * rows for count, rows in fields.blocks])
        weights = self.field_weights.split([count for count, _ in fields.blocks])
        products = [
            e.view(len(w), -1, fields.dim).bmm(w).flatten(0, 1) for e, w in zip(vectors, weights, strict=True)
        ]
        return folded + torch.cat(products)
