"""DCN-v2: Wang et al., "DCN V2: Improved Deep & Cross Network", in its parallel, low-rank form."""

from typing import Any, ClassVar

import torch
from torch import nn

from distrec.config import ModelSettings
from distrec.features.layout import Layout
from distrec.models.base import Model
from distrec.models.blocks.batch import Batch
from distrec.models.blocks.fields import Fields
from distrec.models.blocks.layers import MLP
from distrec.models.blocks.lrp import product

CROSS_LAYERS, RANK = 2, 32


class DCNv2(Model):
    defaults: ClassVar[dict[str, Any]] = {"model.dim": 16, "model.hidden": [64]}
    unsearched = ("model.gamma",)

    def __init__(self, layout: Layout, settings: ModelSettings) -> None:
        super().__init__()
        self.fields = Fields(layout.inputs, settings.dim)
        self.crosses = Fields(layout.features("cross"), dim=0)
        width, widths = len(layout.inputs) * settings.dim, [*settings.hidden, 1]
        self.cross_layers = nn.ModuleList(
            nn.Sequential(nn.Linear(width, RANK, bias=False), nn.Linear(RANK, width))
            for _ in range(CROSS_LAYERS)
        )
        self.cross_output = nn.Linear(width, 1, bias=False)
        self.first_layer = nn.Linear(width, widths[0])
        self.later_layers = MLP(widths, settings.dropout)

    def forward(self, batch: Batch) -> torch.Tensor:
        crossed = inputs = self.fields(batch).each.flatten(1)
        for layer in self.cross_layers:
            crossed = product(inputs, layer(crossed)) + crossed
        deep = self.later_layers(self.first_layer(inputs), batch)
        return (self.cross_output(crossed) + deep)[:, 0] + self.crosses(batch).linear
