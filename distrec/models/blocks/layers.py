"""The fully connected layers that follow a folded first one."""

from itertools import pairwise

import torch
from torch import nn

from distrec.models.blocks.batch import Batch
from distrec.models.blocks.rules import LayerNorm


class LaterLayers(nn.Module):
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
