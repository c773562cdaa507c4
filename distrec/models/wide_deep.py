"""Wide&Deep (Cheng et al., "Wide & Deep Learning for Recommender Systems"), and NFM as a variant of it."""

from typing import Any, ClassVar

import torch

from distrec.config import ModelSettings
from distrec.features.layout import Layout
from distrec.models.base import Model
from distrec.models.blocks.batch import Batch
from distrec.models.blocks.fields import Fields
from distrec.models.blocks.layers import MLP, FoldedLinear


class WideDeep(Model):
    """A linear model of all fields and crosses, plus a network on the fields' vectors side by side."""

    defaults: ClassVar[dict[str, Any]] = {"model.hidden": [64]}
    unsearched = ("model.gamma",)
    reads_pairs: ClassVar[bool] = False

    def __init__(self, layout: Layout, settings: ModelSettings) -> None:
        super().__init__()
        self.fields = Fields(layout.inputs, settings.dim)
        self.crosses = Fields(layout.features("cross"), dim=0)
        widths, pairs = [*settings.hidden, 1], self.reads_pairs
        self.first_layer = FoldedLinear(self.fields, widths[0], singles=not pairs, pairs=pairs)
        self.later_layers = MLP(widths, settings.dropout)

    def forward(self, batch: Batch) -> torch.Tensor:
        fields = self.fields(batch)
        deep = self.later_layers(self.first_layer(fields), batch)[:, 0]
        return fields.linear + self.crosses(batch).linear + deep


class NFM(WideDeep):
    """He and Chua, "Neural Factorization Machines for Sparse Predictive Analytics".

    As Wide&Deep, but the network reads the bi-interaction of all fields in place of their vectors.
    """

    reads_pairs = True
