"""Least-squares fits on a side's features, from sums that are added up over all workers."""

from collections.abc import Callable

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import nn

from distrec.csr import row_of_entries
from distrec.tasks.ranking.models.sources import Entities, Source

# A fit takes the cube of this, so only the most frequent columns are used.
MAX_COLUMNS = 2048
_DENSE_FROM, _ROW_BATCH_SIZE = 0.03, 1 << 12

AllReduce = Callable[[torch.Tensor], torch.Tensor]


class Regressors(nn.Module):
    columns: torch.Tensor

    def __init__(self, source: Source) -> None:
        super().__init__()
        self.source, self.count = source, min(source.size, MAX_COLUMNS)
        self.register_buffer("columns", torch.arange(self.count))
        self._scatter: torch.Tensor | None = None

    def times(self, entities: Entities, weights: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(self.of(entities) @ weights.cpu().numpy())

    def sums(
        self, entities: Entities, targets: torch.Tensor, all_reduce: AllReduce
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """X'X and X'targets. Each worker brings its own entities, the same ones every time."""
        if self._scatter is None:
            entries = entities.entries[self.source.name]
            counts = all_reduce(torch.from_numpy(np.bincount(entries.indices, minlength=entries.shape[1])))
            self.columns.copy_(counts.argsort(descending=True, stable=True)[: self.count])
            features = self.of(entities)
            self._scatter = all_reduce(_products(features, features))
        return self._scatter, all_reduce(torch.from_numpy(self.of(entities).T @ targets.double().numpy()))

    def known(self, entities: Entities) -> csr_array:
        """[entities, fields]: one where the entity has the feature."""
        entries = entities.entries[self.source.name]
        parts = (np.ones(entries.nnz, bool), (row_of_entries(entries), self._fields_of(entries.indices)))
        return csr_array(parts, (len(entities), len(self.source.fields))).astype(np.float32)

    @property
    def fields(self) -> torch.Tensor:
        """The place of each column's field in the source."""
        return torch.from_numpy(self._fields_of(self.columns.cpu().numpy()))

    def means(self, entities: Entities, all_reduce: AllReduce) -> torch.Tensor:
        """Of each column, among the entities that have its feature. It comes after `sums`."""
        totals = all_reduce(torch.from_numpy(self.of(entities).sum(0, np.float64)))
        counts = all_reduce(torch.from_numpy(self.known(entities).sum(0, np.float64)))
        return totals / counts[self.fields].clamp(min=1)

    def by_field(self, rows: torch.Tensor) -> torch.Tensor:
        """From a row for each column, the sum for each field."""
        return rows.new_zeros(len(self.source.fields), rows.shape[1]).index_add_(0, self.fields, rows)

    def known_times(self, entities: Entities, by_field: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(self.known(entities) @ by_field.cpu().numpy())

    def of(self, entities: Entities) -> csr_array:
        return entities.entries[self.source.name][:, self.columns.cpu().numpy()]

    def _fields_of(self, columns: np.ndarray) -> np.ndarray:
        return np.searchsorted(np.cumsum(self.source.sizes), columns, side="right")


class Ridge(nn.Module):
    """From features to factors. A feature that an entity lacks counts as its mean among those that have it.

    Zeros in its place would stand for the mean of its values, in which a rare one weighs as much as any.
    """

    weights: torch.Tensor
    intercept: torch.Tensor
    centres: torch.Tensor
    """[fields, dim]: what each feature adds on average, which is taken off where it is known."""

    def __init__(self, source: Source, dim: int, strength: float) -> None:
        super().__init__()
        self.regressors, self._strength = Regressors(source), strength
        self.register_buffer("weights", torch.zeros(self.regressors.count, dim))
        self.register_buffer("intercept", torch.zeros(dim))
        self.register_buffer("centres", torch.zeros(len(source.fields), dim))
        self._moments: tuple[torch.Tensor, torch.Tensor] | None = None

    def forward(self, entities: Entities) -> torch.Tensor:
        regressors = self.regressors
        moves = regressors.times(entities, self.weights) - regressors.known_times(entities, self.centres)
        return moves.to(self.intercept.device) + self.intercept

    def fit(self, entities: Entities, factors: torch.Tensor, all_reduce: AllReduce) -> None:
        regressors = self.regressors
        scatter, cross = regressors.sums(entities, factors, all_reduce)
        if self._moments is None:  # The entities are the same every time.
            self._moments = self._centred(entities, scatter, all_reduce)
        means, centred = self._moments
        known_cross = all_reduce(torch.from_numpy(regressors.known(entities).T @ factors.double().numpy()))
        penalised = centred + self._strength * torch.eye(len(centred))
        weights = torch.linalg.solve(penalised, cross - means[:, None] * known_cross[regressors.fields])
        self.weights.copy_(weights)
        total = all_reduce(factors.sum(0, dtype=torch.float64))
        self.intercept.copy_(total / all_reduce(torch.tensor(len(factors))))
        self.centres.copy_(regressors.by_field(means[:, None] * weights))

    def _centred(
        self, entities: Entities, scatter: torch.Tensor, all_reduce: AllReduce
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The means, and Z'Z, where Z is X less the means of the features that each row has. Z is dense."""
        means = self.regressors.means(entities, all_reduce)
        used, places = self.regressors.fields.unique(return_inverse=True)
        known = self.regressors.known(entities)[:, used.numpy()]
        mixed = all_reduce(_products(self.regressors.of(entities), known))[:, places] * means
        both = all_reduce(_products(known, known))[places][:, places]
        return means, scatter - mixed - mixed.T + both * means.outer(means)


def _products(left: csr_array, right: csr_array) -> torch.Tensor:
    """left' right, stored by row either way, since workers add theirs up in the order of memory."""
    if left.nnz <= _DENSE_FROM * np.prod(left.shape):
        return torch.from_numpy((left.T.astype(np.float64) @ right).toarray("C"))
    products = torch.zeros(left.shape[1], right.shape[1], dtype=torch.float64)
    for start in range(0, left.shape[0], _ROW_BATCH_SIZE):
        rows = slice(start, start + _ROW_BATCH_SIZE)
        products += torch.from_numpy(left[rows].toarray()).T @ torch.from_numpy(right[rows].toarray())
    return products
