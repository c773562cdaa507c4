"""I-AutoRec (Sedhain et al., 2015): an autoencoder of each item's column, and no factorisation.

Its score is an item's hidden layer times a user's output weights, so those serve as the factors. With
no ratings every observed value is 1, so the loss is over all users and not only the observed ones.
"""

from typing import ClassVar

import torch
from torch import nn

from distrec.config import ModelSettings
from distrec.errors import InputError
from distrec.tasks.ranking.models.autoencoders import squared_error
from distrec.tasks.ranking.models.base import AutoencoderPrior, FactorPrior, RankerSpec
from distrec.tasks.ranking.models.batch import AutoencoderBatch
from distrec.tasks.ranking.models.sources import INTERACTIONS, SideSpec

# An item's users are added up, so at full scale a popular item would saturate the hidden layer.
INPUT_GAIN = 0.25


class AutoRecNetwork(AutoencoderPrior):
    is_factorised = False

    def __init__(self, spec: SideSpec, settings: ModelSettings) -> None:
        super().__init__(spec, settings)
        self.width, self.users = settings.dim - 1, spec.others  # The last factor carries the user's bias.
        self.add_source(spec.pairs(unit_length=False), self.width, self.width)
        self.bias = nn.Parameter(torch.zeros(self.width))

    def suggest(self, batch: AutoencoderBatch) -> torch.Tensor:
        return nn.functional.pad(self.encode(batch) * self.width**-0.5, (0, 1), value=1.0)

    def encode(self, batch: AutoencoderBatch) -> torch.Tensor:
        sparse = batch.inputs[INTERACTIONS]
        return torch.tanh(sparse.times_table(sparse.noisy)[:, : self.width] * INPUT_GAIN + self.bias)

    def pretraining(self) -> list:
        return []

    def joint_loss(self, batch: AutoencoderBatch, factors: torch.Tensor) -> torch.Tensor:
        return squared_error(batch.inputs[INTERACTIONS], self.encode(batch))


class AutoRec(RankerSpec):
    defaults: ClassVar = {"sampling.cold_ratio": 0, "train.epochs": 12, "train.l2": 0.6}
    unsearched = ("model.confidence", "model.ridge", "model.pull", "model.half_life", "model.reconstruction")

    @staticmethod
    def side(spec: SideSpec, settings: ModelSettings) -> FactorPrior:
        if settings.dim < 2:
            raise InputError("model.dim must be at least 2 for autorec.")
        return AutoRecNetwork(spec, settings) if spec.side == "item" else FactorPrior(settings)
