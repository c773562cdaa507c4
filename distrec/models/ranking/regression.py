"""The sums behind a least-squares fit on a side's features, added up over all workers."""

from collections.abc import Callable

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import nn

from distrec.models.ranking.sources import Entities, Source

# A fit takes the cube of this, so only the most frequent columns are used.
MOST_COLUMNS = 2048
_DENSE_FROM, _ROWS_AT_ONCE = 0.03, 1 << 12

AddUp = Callable[[torch.Tensor], torch.Tensor]


class Regressors(nn.Module):
    columns: torch.Tensor

    def __init__(self, source: Source) -> None:
        super().__init__()
        self.name, self.count = source.name, min(source.size, MOST_COLUMNS)
        self.register_buffer("columns", torch.arange(self.count))
        self._scatter: torch.Tensor | None = None

    def times(self, entities: Entities, weights: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(self._of(entities) @ weights.cpu().numpy())

    def sums(
        self, entities: Entities, targets: torch.Tensor, add_up: AddUp
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """X'X and X'targets. Each worker brings its own entities, the same ones every time."""
        if self._scatter is None:
            entries = entities.entries[self.name]
            counts = add_up(torch.from_numpy(np.bincount(entries.indices, minlength=entries.shape[1])))
            self.columns.copy_(counts.argsort(descending=True, stable=True)[: self.count])
            self._scatter = add_up(_scatter_of(self._of(entities)))
        return self._scatter, add_up(torch.from_numpy(self._of(entities).T @ targets.double().numpy()))

    def _of(self, entities: Entities) -> csr_array:
        return entities.entries[self.name][:, self.columns.cpu().numpy()]


def _scatter_of(features: csr_array) -> torch.Tensor:
    if features.nnz <= _DENSE_FROM * np.prod(features.shape):
        return torch.from_numpy((features.T.astype(np.float64) @ features).toarray())
    scatter = torch.zeros(features.shape[1], features.shape[1], dtype=torch.float64)
    for start in range(0, features.shape[0], _ROWS_AT_ONCE):
        rows = torch.from_numpy(features[start : start + _ROWS_AT_ONCE].toarray())
        scatter += rows.T @ rows
    return scatter


class Ridge(nn.Module):
    """From features to factors, with an intercept that is not penalised."""

    weights: torch.Tensor
    intercept: torch.Tensor

    def __init__(self, source: Source, dim: int, strength: float) -> None:
        super().__init__()
        self.regressors, self._strength = Regressors(source), strength
        self.register_buffer("weights", torch.zeros(self.regressors.count, dim))
        self.register_buffer("intercept", torch.zeros(dim))

    def forward(self, entities: Entities) -> torch.Tensor:
        return self.regressors.times(entities, self.weights).to(self.intercept.device) + self.intercept

    def fit(self, entities: Entities, factors: torch.Tensor, add_up: AddUp) -> None:
        targets = nn.functional.pad(factors, (0, 1), value=1.0)
        scatter, cross = self.regressors.sums(entities, targets, add_up)
        totals = add_up(targets.sum(0, dtype=torch.float64))
        means, mean_factors = cross[:, -1] / totals[-1], totals[:-1] / totals[-1]
        centred = scatter - cross[:, -1].outer(means) + self._strength * torch.eye(len(scatter))
        weights = torch.linalg.solve(centred, cross[:, :-1] - cross[:, -1].outer(mean_factors))
        self.weights.copy_(weights)
        self.intercept.copy_(mean_factors - means @ weights)
