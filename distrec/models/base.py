"""What the training loop, sampling and scoring ask of a model."""

import torch
from torch import nn

from distrec.embeddings.tables import TableSpec
from distrec.models.blocks.batch import Batch
from distrec.models.blocks.fields import LargeField


class Model(nn.Module):
    """Built as `Model(layout, settings)`. Its outputs are relative to the training labels' mean."""

    head_weights: tuple[float, ...] = (1.0,)
    """Each head's weight in the loss."""

    def forward(self, batch: Batch) -> torch.Tensor:
        """Outputs [heads, B]. The first head is the prediction; outside training, no other is needed."""
        raise NotImplementedError

    def table_specs(self) -> list[TableSpec]:
        return [module.spec for module in self.modules() if isinstance(module, LargeField)]
