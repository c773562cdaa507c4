"""What the training loop, sampling and scoring ask of a model."""

from typing import Any, ClassVar

import torch
from torch import nn

from distrec.embeddings.tables import TableSpec
from distrec.models.blocks.batch import Batch
from distrec.models.blocks.direct import LargeField
from distrec.models.blocks.fields import Fields


class Model(nn.Module):
    """Built as `Model(layout, settings)`. Its outputs are relative to the training labels' mean."""

    defaults: ClassVar[dict[str, Any]] = {}
    """Its own defaults for keys of the config, such as {"model.dim": 16}."""
    prior: ClassVar[float] = 10.0
    """The default L2 weight times the training rows: a prior of fixed strength, however many there are."""
    layers_share_of_l2: ClassVar[float] = 0.05
    """For all but the fields' tables. In full, L2 can silence layers before the vectors say anything."""
    head_weights: tuple[float, ...] = (1.0,)
    """Each head's weight in the loss."""

    def forward(self, batch: Batch) -> torch.Tensor:
        """Outputs [B] or [heads, B]. The first head is the prediction; only training needs others."""
        raise NotImplementedError

    def heads(self, batch: Batch) -> torch.Tensor:
        return self(batch).reshape(-1, len(batch))

    def l2_shares(self) -> list[float]:
        """For each of `parameters()`."""
        tables = {
            id(it)
            for module in self.modules()
            if isinstance(module, Fields)
            for it in module.parameters(False)
        }
        return [
            1.0 if id(parameter) in tables else self.layers_share_of_l2 for parameter in self.parameters()
        ]

    def table_specs(self) -> list[TableSpec]:
        return [module.spec for module in self.modules() if isinstance(module, LargeField)]
