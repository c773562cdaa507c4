"""Deep collaborative filtering (Li, Kawale and Fu, 2015), with one marginalised denoising layer.

For each side's features X [features, entities] and factors U, it adds to the factorisation's loss

    E |X - M noisy X|^2  +  lambda |P U' - M X|^2

whose expectation over the noise is exact, so that M and P have closed forms.
"""

from collections.abc import Callable
from typing import ClassVar

import numpy as np
import torch
from scipy.sparse import csr_array

from distrec.config import ModelSettings
from distrec.models.ranking.base import Ranker, Side
from distrec.models.ranking.feeding import Feed
from distrec.models.ranking.solver import gram_of
from distrec.models.ranking.sources import Entities, Shape

# Solving for M takes the cube of this, so only the most frequent columns are used.
MOST_COLUMNS = 2048
_STEADYING = 1e-3


class Marginalised(Side):
    columns: torch.Tensor
    denoising: torch.Tensor
    projection: torch.Tensor

    def __init__(self, shape: Shape, settings: ModelSettings) -> None:
        super().__init__(settings)
        self.sources = shape.content()
        count = min(self.sources[0].size, MOST_COLUMNS)
        self.register_buffer("columns", torch.arange(count))
        self.register_buffer("denoising", torch.zeros(count, count))
        self.register_buffer("projection", torch.zeros(count, settings.dim))

    def precision(self) -> torch.Tensor:
        tie = self.projection.T @ self.projection
        return self.settings.ridge * torch.eye(len(tie)) + self.settings.pull * tie.cpu()

    def pulls(self, feed: Feed) -> torch.Tensor:
        weights = (self.denoising.T @ self.projection).cpu().numpy()
        return self.settings.pull * torch.from_numpy(self._features(feed.entities) @ weights)

    def place(self, feed: Feed) -> torch.Tensor:
        return _divided(self.pulls(feed), self.precision())

    def refit(
        self, entities: Entities, factors: torch.Tensor, add_up: Callable[[torch.Tensor], torch.Tensor]
    ) -> None:
        """Update M, then P. Each worker brings its own entities and their factors."""
        entries = entities.entries["content"]
        counts = add_up(torch.from_numpy(np.bincount(entries.indices, minlength=entries.shape[1])))
        self.columns.copy_(counts.argsort(descending=True, stable=True)[: len(self.columns)])
        features, kept, tie = (
            self._features(entities),
            1 - self.settings.dropout,
            self.settings.reconstruction,
        )
        scatter = add_up(torch.from_numpy((features.T @ features).toarray()).double())
        cross = add_up(torch.from_numpy(features.T @ factors.numpy()).double())
        gram = add_up(gram_of(factors))

        noisy = kept**2 * scatter + kept * (1 - kept) * scatter.diag().diag()
        wanted = tie * kept * scatter + self.projection.cpu().double() @ cross.T
        denoising = _divided(wanted, tie * noisy + scatter)
        self.denoising.copy_(denoising)
        self.projection.copy_(_divided(denoising @ cross, gram))

    def _features(self, entities: Entities) -> csr_array:
        return entities.entries["content"][:, self.columns.cpu().numpy()]


class DCF(Ranker):
    defaults: ClassVar = {"model.reconstruction": 1}
    pull_share = 0.1

    @staticmethod
    def side(shape: Shape, settings: ModelSettings) -> Side:
        return Marginalised(shape, settings) if shape.features else Side(settings)


def _divided(numerator: torch.Tensor, symmetric: torch.Tensor) -> torch.Tensor:
    steady = symmetric + _STEADYING * torch.eye(len(symmetric), dtype=symmetric.dtype)
    return torch.linalg.solve(steady, numerator, left=False)
