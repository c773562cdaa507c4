"""Deep collaborative filtering (Li, Kawale and Fu, 2015), with one marginalised denoising layer.

For each side's features X [features, entities] and factors U, it adds to the factorisation's loss

    E |X - M noisy X|^2  +  lambda |P U' - M X|^2

whose expectation over the noise is exact, so that M and P have closed forms.
"""

from typing import ClassVar

import torch

from distrec.config import ModelSettings
from distrec.models.ranking.base import Ranker, Side
from distrec.models.ranking.feeding import Feed
from distrec.models.ranking.regression import AddUp, Regressors
from distrec.models.ranking.solver import gram_of
from distrec.models.ranking.sources import Entities, Shape

_STEADYING = 1e-3


class Marginalised(Side):
    denoising: torch.Tensor
    projection: torch.Tensor
    mean_pulls: torch.Tensor
    """[fields, dim]: each feature's mean pull, which stands in where a new entity lacks the feature."""

    def __init__(self, shape: Shape, settings: ModelSettings) -> None:
        super().__init__(settings)
        self.sources = shape.content()
        self.features = Regressors(self.sources[0])
        self.register_buffer("denoising", torch.zeros(self.features.count, self.features.count))
        self.register_buffer("projection", torch.zeros(self.features.count, settings.dim))
        self.register_buffer("mean_pulls", torch.zeros(len(self.sources[0].fields), settings.dim))

    def precision(self) -> torch.Tensor:
        tie = self.projection.T @ self.projection
        return self.settings.ridge * torch.eye(len(tie)) + self.settings.pull * tie.cpu()

    def pulls(self, feed: Feed) -> torch.Tensor:
        return self.settings.pull * self.features.times(feed.entities, self.denoising.T @ self.projection)

    def suggest(self, feed: Feed) -> torch.Tensor:
        lacking = self.mean_pulls.sum(0).cpu() - self.features.known_times(feed.entities, self.mean_pulls)
        return _divided(self.pulls(feed) + lacking, self.precision())

    def learn_to_place(self, entities: Entities, factors: torch.Tensor, add_up: AddUp) -> None:
        super().learn_to_place(entities, factors, add_up)
        pulls = self.settings.pull * (self.denoising.T @ self.projection).cpu()
        self.mean_pulls.copy_(self.features.by_field(self.features.means(entities, add_up)[:, None] * pulls))

    def follow(self, entities: Entities, factors: torch.Tensor, add_up: AddUp) -> None:
        """Update M, then P."""
        scatter, cross = self.features.sums(entities, factors, add_up)
        gram, kept, tie = add_up(gram_of(factors)), 1 - self.settings.dropout, self.settings.reconstruction
        noisy = kept**2 * scatter + kept * (1 - kept) * scatter.diag().diag()
        wanted = tie * kept * scatter + self.projection.cpu().double() @ cross.T
        denoising = _divided(wanted, tie * noisy + scatter)
        self.denoising.copy_(denoising)
        self.projection.copy_(_divided(denoising @ cross, gram))


class DCF(Ranker):
    defaults: ClassVar = {"model.reconstruction": 1}
    pull_share = 0.1

    @staticmethod
    def side(shape: Shape, settings: ModelSettings) -> Side:
        return Marginalised(shape, settings) if shape.features else Side(settings)


def _divided(numerator: torch.Tensor, symmetric: torch.Tensor) -> torch.Tensor:
    steady = symmetric + _STEADYING * torch.eye(len(symmetric), dtype=symmetric.dtype)
    return torch.linalg.solve(steady, numerator, left=False)
