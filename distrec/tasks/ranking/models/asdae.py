"""The additional stacked denoising autoencoder (Dong et al., 2017): side features enter every layer."""

from itertools import pairwise
from typing import ClassVar

import torch
from torch import nn

from distrec.config import ModelSettings
from distrec.tasks.ranking.models.autoencoders import squared_error
from distrec.tasks.ranking.models.base import AutoencoderPrior, FactorPrior, RankerSpec
from distrec.tasks.ranking.models.batch import AutoencoderBatch
from distrec.tasks.ranking.models.sources import INTERACTIONS, SideSpec


class ASDAENetwork(AutoencoderPrior):
    def __init__(self, spec: SideSpec, settings: ModelSettings) -> None:
        super().__init__(spec, settings)
        outer = settings.hidden or [settings.dim]
        self.widths, self.middle = [*outer, settings.dim, *reversed(outer)], len(outer)
        self.add_source(spec.pairs(), outer[0], outer[0])
        for content in spec.content():  # One table holds its weights into all the layers.
            self.add_source(content, sum(self.widths), outer[0])
        self.bias = nn.Parameter(torch.zeros(outer[0]))
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(self.widths))

    def encode(self, batch: AutoencoderBatch) -> torch.Tensor:
        return self._hidden(batch)[self.middle]

    def reconstruct(self, batch: AutoencoderBatch) -> tuple[torch.Tensor, torch.Tensor]:
        hidden = self._hidden(batch)
        errors = [squared_error(sparse, hidden[-1]) for sparse in batch.inputs.values()]
        return hidden[self.middle], torch.stack(errors).sum(0)

    def _hidden(self, batch: AutoencoderBatch) -> list[torch.Tensor]:
        pairs, content = batch.inputs[INTERACTIONS], batch.inputs.get("content")
        side = [0.0] * len(self.widths)
        if content:
            side = content.times_table(content.noisy)[:, : sum(self.widths)].split(self.widths, 1)
        hidden = [torch.tanh(pairs.times_table(pairs.noisy)[:, : self.widths[0]] + self.bias + side[0])]
        for number, layer in enumerate(self.layers, 1):
            total = layer(hidden[-1]) + side[number]
            hidden.append(total if number == self.middle else torch.tanh(total))
        return hidden


class ASDAE(RankerSpec):
    defaults: ClassVar = {"model.hidden": [128]}
    pull_share = 0.9

    @staticmethod
    def side(spec: SideSpec, settings: ModelSettings) -> FactorPrior:
        return ASDAENetwork(spec, settings)
