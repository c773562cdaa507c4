"""distrec's default model: CC-CC's CF and content vectors, added rather than weighed, meeting the context."""

from itertools import pairwise
from typing import Any, ClassVar

import torch
from torch import nn

from distrec.config import ModelSettings
from distrec.features.layout import Layout
from distrec.models.base import Model
from distrec.models.blocks.batch import Batch
from distrec.models.blocks.direct import LargeField
from distrec.models.blocks.fields import Fields
from distrec.models.blocks.rules import product

# The products start with a say in the output, so that they learn from the first step of a single epoch.
FIRST_PRODUCT_WEIGHT = 0.1


class CCCCPlus(Model):
    defaults: ClassVar[dict[str, Any]] = {
        "model.dim": 32,
        "model.hidden": [128],
        "model.dropout": 0.3,
        "model.gamma": 0,
        "model.track_records": True,
        "train.table_learning_rate": 0.03,
    }

    def __init__(self, layout: Layout, settings: ModelSettings) -> None:
        super().__init__()
        dim, self.dropout = settings.dim, settings.dropout
        self.ids = nn.ModuleList(LargeField(field, dim) for field in layout.ids)
        self.contents = nn.ModuleList(
            Fields(layout.features(side), dim) for side in ("user", "item", "context")
        )
        self.crosses = Fields(layout.features("cross"), dim=0)
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in pairwise([6 * dim, *settings.hidden, 1]))
        self.shortcut = nn.Parameter(torch.tensor([0, FIRST_PRODUCT_WEIGHT]).repeat_interleave(3 * dim))
        self.head_weights = (1.0, settings.gamma, settings.gamma) if settings.gamma else (1.0,)

    def forward(self, batch: Batch) -> torch.Tensor:
        # An ID's vector is a correction to what the features say, so a cold ID needs no vector at all.
        user_cf, item_cf = (batch.dropout(field(batch).vector, self.dropout) for field in self.ids)
        user, item, context = (fields(batch).total for fields in self.contents)
        sides = [(user + user_cf, item + item_cf)]
        if self.training and len(self.head_weights) > 1:  # CC-CC's CF-only and content-only scores.
            sides += [(user_cf, item_cf), (user, item)]
        return torch.stack([self._meet(*pair, context) for pair in sides]) + self.crosses(batch).linear

    def _meet(self, user: torch.Tensor, item: torch.Tensor, context: torch.Tensor) -> torch.Tensor:
        products = product(user, item), product(user, context), product(item, context)
        values = inputs = torch.cat([user, item, context, *products], dim=1)
        for place, layer in enumerate(self.layers):
            values = layer(values.relu_() if place else values)
        return values[:, 0] + inputs @ self.shortcut
