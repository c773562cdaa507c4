"""What the alternating loop and scoring ask of a ranking model.

A ranking model is a prior on each side's factors: it gives the solver a precision and each row's pull,
and it places an entity that has no pairs.
"""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import torch
from torch import nn

from distrec.config import ModelSettings
from distrec.embeddings.tables import TableSpec
from distrec.features.layout import Field
from distrec.models.blocks.batch import to_device
from distrec.models.ranking.feeding import INPUT, OUTPUT, Feed
from distrec.models.ranking.regression import AddUp
from distrec.models.ranking.sources import Entities, Shape, Source

Loss = Callable[[Feed], torch.Tensor]
"""Gives each entity's loss."""


class Side(nn.Module):
    """The plainest prior: a ridge. An entity with no pairs and no features is the mean of the others."""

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

    def pulls(self, feed: Feed) -> torch.Tensor:
        """[entities, dim]. Only a side with sources is asked."""
        raise NotImplementedError

    def place(self, feed: Feed) -> torch.Tensor:
        """The factors [entities, dim] of entities that the solver has not met."""
        factors, blank = self.suggest(feed), np.ones(len(feed.entities), bool)
        for entries in feed.entities.entries.values():
            blank &= np.diff(entries.indptr) == 0
        if not (self.blank_at_mean and blank.any()):
            return factors
        return torch.where(to_device(blank, factors.device)[:, None], self.mean.to(factors.device), factors)

    def suggest(self, feed: Feed) -> torch.Tensor:
        """The factors that the sources alone suggest."""
        return self.mean.expand(len(feed.entities), -1)

    def follow(self, entities: Entities, factors: torch.Tensor, add_up: AddUp) -> None:
        """At the start of an epoch, learn what has a closed form. Each worker brings its own entities."""

    def learn_to_place(self, entities: Entities, factors: torch.Tensor, add_up: AddUp) -> None:
        """The same, just before new entities are placed. Training does not depend on it."""
        self.mean.copy_(_mean(factors, add_up))
        self.blank_at_mean.fill_(True)


class Network(Side):
    """A prior whose mean is an autoencoder's code, and which learns by gradient steps."""

    scale: torch.Tensor
    """The size of a typical factor. The network works in this unit, so one step size suits any data."""

    def __init__(self, shape: Shape, settings: ModelSettings) -> None:
        super().__init__(settings)
        self.cold_share = shape.cold_share
        self.register_buffer("scale", torch.ones(()))

    def add_source(self, source: Source, input_width: int, output_width: int) -> None:
        """A source's first and last layers have a row for each of its columns, so they are large tables."""
        self.sources.append(source)
        for name, width in ((INPUT, input_width), (OUTPUT, output_width)):
            field = Field(name.format(source.name), "", "source", source.size, True, len(self.specs), 0)
            self.specs.append(TableSpec(field, width))

    def pulls(self, feed: Feed) -> torch.Tensor:
        """Towards the mean of what training shows it: the code with the entity's pairs, and that without."""
        centre, of_pairs = self.encode(feed), [source.name for source in self.sources if source.of_pairs]
        if of_pairs and self.cold_share:
            centre = centre.lerp(self.encode(feed.without(of_pairs)), self.cold_share)
        return self.settings.pull * self.scale * centre

    def follow(self, entities: Entities, factors: torch.Tensor, add_up: AddUp) -> None:
        self.scale.copy_((_mean(factors.norm(dim=1) ** 2, add_up) / factors.shape[1]).sqrt() + 1e-12)

    def suggest(self, feed: Feed) -> torch.Tensor:
        return self.scale * self.encode(feed)

    def encode(self, feed: Feed) -> torch.Tensor:
        """The paper's phi, in units of `scale`."""
        raise NotImplementedError

    def reconstruct(self, feed: Feed) -> tuple[torch.Tensor, torch.Tensor]:
        """Phi, and each entity's reconstruction loss."""
        raise NotImplementedError

    def pretraining(self) -> list[Loss]:
        """The losses of the stages before the joint training."""
        return [lambda feed: self.reconstruct(feed)[1]]

    def joint_loss(self, feed: Feed, factors: torch.Tensor) -> torch.Tensor:
        code, reconstruction = self.reconstruct(feed)
        return (code - factors / self.scale).square().mean(1) + self.settings.reconstruction * reconstruction


class Ranker:
    defaults: ClassVar[dict[str, Any]] = {}
    """Its own defaults for keys of the config."""
    pull_share: ClassVar[float] = 0.0
    """The part of the default regularisation that pulls factors to the prior's mean, and not to zero."""

    @staticmethod
    def side(shape: Shape, settings: ModelSettings) -> Side:
        raise NotImplementedError


def _mean(rows: torch.Tensor, add_up: AddUp) -> torch.Tensor:
    return add_up(rows.sum(0)) / add_up(torch.tensor(len(rows)))
