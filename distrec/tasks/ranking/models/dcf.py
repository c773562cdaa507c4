"""Deep collaborative filtering (Li, Kawale and Fu, 2015), with one marginalised denoising layer.

For each side's features X [features, entities] and factors U, it adds to the factorisation's loss

    E |X - M noisy X|^2  +  lambda |P U' - M X|^2

whose expectation over the noise is exact, so that M and P have closed forms.
"""

from typing import ClassVar

import torch

from distrec.config import ModelSettings
from distrec.tasks.ranking.models.base import FactorPrior, RankerSpec
from distrec.tasks.ranking.models.batch import AutoencoderBatch
from distrec.tasks.ranking.models.regression import AllReduce, Regressors
from distrec.tasks.ranking.models.sources import Entities, SideSpec
from distrec.tasks.ranking.solver import gram_of

_STEADYING = 1e-3


class DCFPrior(FactorPrior):
    denoising: torch.Tensor
    projection: torch.Tensor
    mean_pulls: torch.Tensor
    """[fields, dim]: each feature's mean pull, which stands in where a new entity lacks the feature."""

    def __init__(self, spec: SideSpec, settings: ModelSettings) -> None:
        super().__init__(settings)
        self.sources = spec.content()
        self.features = Regressors(self.sources[0])
        self.register_buffer("denoising", torch.zeros(self.features.count, self.features.count))
        self.register_buffer("projection", torch.zeros(self.features.count, settings.dim))
        self.register_buffer("mean_pulls", torch.zeros(len(self.sources[0].fields), settings.dim))

    def precision(self) -> torch.Tensor:
        tie = self.projection.T @ self.projection
        return self.settings.ridge * torch.eye(len(tie)) + self.settings.pull * tie.cpu()

    def prior_terms(self, batch: AutoencoderBatch) -> torch.Tensor:
        return self.settings.pull * self.features.times(batch.entities, self.denoising.T @ self.projection)

    def suggest(self, batch: AutoencoderBatch) -> torch.Tensor:
        lacking = self.mean_pulls.sum(0).cpu() - self.features.known_times(batch.entities, self.mean_pulls)
        return _divided(self.prior_terms(batch) + lacking, self.precision())

    def fit_cold_start(self, entities: Entities, factors: torch.Tensor, all_reduce: AllReduce) -> None:
        super().fit_cold_start(entities, factors, all_reduce)
        prior_terms = self.settings.pull * (self.denoising.T @ self.projection).cpu()
        means = self.features.means(entities, all_reduce)
        self.mean_pulls.copy_(self.features.by_field(means[:, None] * prior_terms))

    def update_closed_form(self, entities: Entities, factors: torch.Tensor, all_reduce: AllReduce) -> None:
        """Update M, then P."""
        scatter, cross = self.features.sums(entities, factors, all_reduce)
        gram = all_reduce(gram_of(factors))
        kept, tie = 1 - self.settings.dropout, self.settings.reconstruction
        noisy = kept**2 * scatter + kept * (1 - kept) * scatter.diag().diag()
        wanted = tie * kept * scatter + self.projection.cpu().double() @ cross.T
        denoising = _divided(wanted, tie * noisy + scatter)
        self.denoising.copy_(denoising)
        self.projection.copy_(_divided(denoising @ cross, gram))


class DCF(RankerSpec):
    unsearched = ("train.learning_rate", "train.l2")
    defaults: ClassVar = {"model.reconstruction": 1}
    pull_share = 0.1

    @staticmethod
    def side(spec: SideSpec, settings: ModelSettings) -> FactorPrior:
        return DCFPrior(spec, settings) if spec.features else FactorPrior(settings)


def _divided(numerator: torch.Tensor, symmetric: torch.Tensor) -> torch.Tensor:
    steady = symmetric + _STEADYING * torch.eye(len(symmetric), dtype=symmetric.dtype)
    return torch.linalg.solve(steady, numerator, left=False)
