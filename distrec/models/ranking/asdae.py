"""The additional stacked denoising autoencoder (Dong et al., 2017): side features enter every layer."""

from itertools import pairwise
from typing import ClassVar

import torch
from torch import nn

from distrec.config import ModelSettings
from distrec.models.ranking.base import Network, Ranker, Side
from distrec.models.ranking.feeding import Feed
from distrec.models.ranking.sources import INTERACTIONS, Shape
from distrec.models.ranking.stacked import squared_error


class Additional(Network):
    def __init__(self, shape: Shape, settings: ModelSettings) -> None:
        super().__init__(shape, settings)
        outer = settings.hidden or [settings.dim]
        self.widths, self.middle = [*outer, settings.dim, *reversed(outer)], len(outer)
        self.add_source(shape.pairs(), outer[0], outer[0])
        for content in shape.content():  # One table holds its weights into all the layers.
            self.add_source(content, sum(self.widths), outer[0])
        self.bias = nn.Parameter(torch.zeros(outer[0]))
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(self.widths))

    def encode(self, feed: Feed) -> torch.Tensor:
        return self._hidden(feed)[self.middle]

    def reconstruct(self, feed: Feed) -> tuple[torch.Tensor, torch.Tensor]:
        hidden = self._hidden(feed)
        errors = [squared_error(reading, hidden[-1]) for reading in feed.readings.values()]
        return hidden[self.middle], torch.stack(errors).sum(0)

    def _hidden(self, feed: Feed) -> list[torch.Tensor]:
        pairs, content = feed.readings[INTERACTIONS], feed.readings.get("content")
        side = [0.0] * len(self.widths)
        if content:
            side = content.times_table(content.noisy)[:, : sum(self.widths)].split(self.widths, 1)
        hidden = [torch.tanh(pairs.times_table(pairs.noisy)[:, : self.widths[0]] + self.bias + side[0])]
        for number, layer in enumerate(self.layers, 1):
            total = layer(hidden[-1]) + side[number]
            hidden.append(total if number == self.middle else torch.tanh(total))
        return hidden


class ASDAE(Ranker):
    defaults: ClassVar = {"model.hidden": [128]}
    pull_share = 0.9

    @staticmethod
    def side(shape: Shape, settings: ModelSettings) -> Side:
        return Additional(shape, settings)
