"""distrec's default model: CC-CC's CF and content vectors, added rather than weighed, meeting the context."""

import math
from itertools import combinations, pairwise, starmap
from typing import Any, ClassVar

import torch
from torch import nn

from distrec.config import ModelSettings
from distrec.features.layout import Layout
from distrec.models.base import Model
from distrec.models.blocks.batch import Batch
from distrec.models.blocks.field_embeddings import CounterNumbers, LargeField
from distrec.models.blocks.fields import Fields
from distrec.models.blocks.lrp import product

# The products start with a say in the output, so that they learn from the first step of a single epoch.
FIRST_PRODUCT_WEIGHT = 0.1
COUNTER_WIDTH = 64


class CCCCPlus(Model):
    defaults: ClassVar[dict[str, Any]] = {
        "model.dim": 32,
        "model.hidden": [128],
        "model.dropout": 0.3,
        "model.gamma": 0,
        "model.track_records": True,
        "train.table_learning_rate": 0.03,
    }
    counts_by_default = True

    def __init__(self, layout: Layout, settings: ModelSettings) -> None:
        super().__init__()
        dim, self.dropout = settings.dim, settings.dropout
        self.ids = nn.ModuleList(LargeField(field, dim) for field in layout.ids)
        sides = ("user", "item", "context") if layout.features("context") else ("user", "item")
        self.contents = nn.ModuleList(
            Fields([field for field in layout.features(side) if field.kind != "counter"], dim)
            for side in sides
        )
        self.crosses = Fields(layout.features("cross"), dim=0)
        widths = [(len(sides) + math.comb(len(sides), 2)) * dim, *settings.hidden, 1]
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(widths))
        self.shortcut = nn.Parameter((torch.arange(widths[0]) >= len(sides) * dim) * FIRST_PRODUCT_WEIGHT)
        counters = [field for field in layout.fields if field.kind == "counter"]
        self.counters = CounterNumbers(counters) if counters else None
        if self.counters:  # What one count means depends on the others, so they share a network.
            self.counted = nn.Linear(self.counters.width, COUNTER_WIDTH)
            self.from_counted = nn.Linear(COUNTER_WIDTH, 1 + widths[1], bias=False)
        self.head_weights = (1.0, settings.gamma, settings.gamma) if settings.gamma else (1.0,)

    def forward(self, batch: Batch) -> torch.Tensor:
        # An ID's vector is a correction to what the features say, so a cold ID needs no vector at all.
        user_cf, item_cf = (batch.dropout(field(batch).vector, self.dropout) for field in self.ids)
        user, item, *context = (fields(batch).total for fields in self.contents)
        sides = [(user + user_cf, item + item_cf)]
        if self.training and len(self.head_weights) > 1:  # CC-CC's CF-only and content-only scores.
            sides += [(user_cf, item_cf), (user, item)]
        counted = self.counted(self.counters(batch)).relu_() if self.counters else None
        heads = torch.stack([self._meet(counted, *pair, *context) for pair in sides])
        return heads + self.crosses(batch).linear if self.crosses.fields else heads

    def _meet(self, counted: torch.Tensor | None, *sides: torch.Tensor) -> torch.Tensor:
        values = inputs = torch.cat([*sides, *starmap(product, combinations(sides, 2))], dim=1)
        for place, layer in enumerate(self.layers):
            values = layer(values.relu_() if place else values)
            if counted is not None and not place:
                values = torch.addmm(values, counted, self.from_counted.weight[1:].T)
        output = values[:, 0] + inputs @ self.shortcut
        return output if counted is None else output + counted @ self.from_counted.weight[0]
