"""What the alternating loop and scoring ask of a ranking model.

A ranking model is a prior on each side's factors: it gives the solver a precision and each row's pull,
and it places an entity that has no pairs.
"""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import torch
from torch import nn

from distrec.config import Config, ModelSettings
from distrec.embeddings.tables import TableSpec
from distrec.features.layout import Field
from distrec.models.base import Configurable
from distrec.models.blocks.batch import to_device
from distrec.tasks.ranking.models.batch import INPUT, OUTPUT, AutoencoderBatch
from distrec.tasks.ranking.models.regression import AllReduce
from distrec.tasks.ranking.models.sources import Entities, SideSpec, Source

Loss = Callable[[AutoencoderBatch], torch.Tensor]
"""Gives each entity's loss."""


class FactorPrior(nn.Module):
    """The plainest prior: a ridge. An entity with no pairs and no features is the mean of the others."""

    is_factorised = True
    """False if the network gives both sides' factors itself, and the solver has no part."""
    mean: torch.Tensor
    blank_at_mean: torch.Tensor
    """False in a model of format 1, which asks its sources even where they are empty."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.settings = settings
        self.sources: list[Source] = []
        self.specs: list[TableSpec] = []
        self.register_buffer("mean", torch.zeros(settings.dim))
        self.register_buffer("blank_at_mean", torch.tensor(False))

    @property
    def input_specs(self) -> list[TableSpec]:
        """The tables that encoding needs."""
        return self.specs[::2]

    def precision(self) -> torch.Tensor:
        return self.plain_precision()

    def plain_precision(self) -> torch.Tensor:
        return (self.settings.ridge + self.settings.pull) * torch.eye(self.settings.dim)

    def prior_terms(self, batch: AutoencoderBatch) -> torch.Tensor:
        """[entities, dim]. Only a side with sources is asked."""
        raise NotImplementedError

    def place(self, batch: AutoencoderBatch) -> torch.Tensor:
        """The factors [entities, dim] of entities that the solver has not met."""
        factors, blank = self.suggest(batch), np.ones(len(batch.entities), bool)
        for entries in batch.entities.entries.values():
            blank &= np.diff(entries.indptr) == 0
        if not (self.blank_at_mean and blank.any()):
            return factors
        return torch.where(to_device(blank, factors.device)[:, None], self.mean.to(factors.device), factors)

    def suggest(self, batch: AutoencoderBatch) -> torch.Tensor:
        """The factors that the sources alone suggest."""
        return self.mean.expand(len(batch.entities), -1)

    def update_closed_form(self, entities: Entities, factors: torch.Tensor, all_reduce: AllReduce) -> None:
        """At the start of an epoch, learn what has a closed form. Each worker brings its own entities."""

    def fit_cold_start(self, entities: Entities, factors: torch.Tensor, all_reduce: AllReduce) -> None:
        """The same, just before new entities are placed. Training does not depend on it."""
        self.mean.copy_(_mean(factors, all_reduce))
        self.blank_at_mean.fill_(True)


class AutoencoderPrior(FactorPrior):
    """A prior whose mean is an autoencoder's code, and which learns by gradient steps."""

    scale: torch.Tensor
    """The size of a typical factor. The network works in this unit, so one step size suits any data."""

    def __init__(self, spec: SideSpec, settings: ModelSettings) -> None:
        super().__init__(settings)
        self.cold_share = spec.cold_share
        self.register_buffer("scale", torch.ones(()))

    def add_source(self, source: Source, input_width: int, output_width: int) -> None:
        """A source's first and last layers have a row for each of its columns, so they are large tables."""
        self.sources.append(source)
        for name, width in ((INPUT, input_width), (OUTPUT, output_width)):
            field = Field(name.format(source.name), "", "source", source.size, True, len(self.specs), 0)
            self.specs.append(TableSpec(field, width))

    def prior_terms(self, batch: AutoencoderBatch) -> torch.Tensor:
        """Towards the mean of what training shows it: the code with the entity's pairs, and that without."""
        centre, of_pairs = self.encode(batch), [source.name for source in self.sources if source.of_pairs]
        if of_pairs and self.cold_share:
            centre = centre.lerp(self.encode(batch.without(of_pairs)), self.cold_share)
        return self.settings.pull * self.scale * centre

    def update_closed_form(self, entities: Entities, factors: torch.Tensor, all_reduce: AllReduce) -> None:
        self.scale.copy_((_mean(factors.norm(dim=1) ** 2, all_reduce) / factors.shape[1]).sqrt() + 1e-12)

    def suggest(self, batch: AutoencoderBatch) -> torch.Tensor:
        return self.scale * self.encode(batch)

    def encode(self, batch: AutoencoderBatch) -> torch.Tensor:
        """The paper's phi, in units of `scale`."""
        raise NotImplementedError

    def reconstruct(self, batch: AutoencoderBatch) -> tuple[torch.Tensor, torch.Tensor]:
        """Phi, and each entity's reconstruction loss."""
        raise NotImplementedError

    def pretraining(self) -> list[Loss]:
        """The losses of the stages before the joint training."""
        return [lambda batch: self.reconstruct(batch)[1]]

    def joint_loss(self, batch: AutoencoderBatch, factors: torch.Tensor) -> torch.Tensor:
        code, reconstruction = self.reconstruct(batch)
        return (code - factors / self.scale).square().mean(1) + self.settings.reconstruction * reconstruction


class RankerSpec(Configurable):
    pull_share: ClassVar[float] = 0.0
    """The part of the default regularisation that pulls factors to the prior's mean, and not to zero."""

    @staticmethod
    def side(spec: SideSpec, settings: Any) -> FactorPrior:
        raise NotImplementedError

    @staticmethod
    def defaults_from_columns(config: Config) -> dict[str, Any]:
        """More defaults. It may also refuse settings that the config's columns cannot serve."""
        return {}


class ALS(RankerSpec):
    """Implicit-feedback ALS (Hu, Koren and Volinsky, 2008): the shared solver, with no side information."""

    unsearched = ("model.dropout", "model.reconstruction", "train.learning_rate", "train.l2")

    @staticmethod
    def side(spec: SideSpec, settings: ModelSettings) -> FactorPrior:
        return FactorPrior(settings)


def _mean(rows: torch.Tensor, all_reduce: AllReduce) -> torch.Tensor:
    return all_reduce(rows.sum(0)) / all_reduce(torch.tensor(len(rows)))
