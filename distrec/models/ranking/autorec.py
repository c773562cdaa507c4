"""I-AutoRec (Sedhain et al., 2015): an autoencoder of each item's column, and no factorisation.

Its score is an item's hidden layer times a user's output weights, so those serve as the factors. With
no ratings every observed value is 1, so the loss is over all users and not only the observed ones.
"""

from typing import ClassVar

import torch
from torch import nn

from distrec.config import ModelSettings
from distrec.errors import InputError
from distrec.models.ranking.base import Network, Ranker, Side
from distrec.models.ranking.feeding import Feed
from distrec.models.ranking.sources import INTERACTIONS, Shape
from distrec.models.ranking.stacked import squared_error

# An item's users are added up, so at full scale a popular item would saturate the hidden layer.
INPUT_GAIN = 0.25


class Columns(Network):
    def __init__(self, shape: Shape, settings: ModelSettings) -> None:
        super().__init__(shape, settings)
        self.width, self.users = settings.dim - 1, shape.others  # The last factor carries the user's bias.
        self.add_source(shape.pairs(unit_length=False), self.width, self.width)
        self.bias = nn.Parameter(torch.zeros(self.width))

    def suggest(self, feed: Feed) -> torch.Tensor:
        return nn.functional.pad(self.encode(feed) * self.width**-0.5, (0, 1), value=1.0)

    def encode(self, feed: Feed) -> torch.Tensor:
        reading = feed.readings[INTERACTIONS]
        return torch.tanh(reading.times_table(reading.noisy)[:, : self.width] * INPUT_GAIN + self.bias)

    def pretraining(self) -> list:
        return []

    def joint_loss(self, feed: Feed, factors: torch.Tensor) -> torch.Tensor:
        return squared_error(feed.readings[INTERACTIONS], self.encode(feed))


class AutoRec(Ranker):
    defaults: ClassVar = {"sampling.cold_ratio": 0, "train.epochs": 12, "train.l2": 0.6}

    @staticmethod
    def side(shape: Shape, settings: ModelSettings) -> Side:
        if settings.dim < 2:
            raise InputError("model.dim must be at least 2 for autorec.")
        return Columns(shape, settings) if shape.side == "item" else Side(settings)
