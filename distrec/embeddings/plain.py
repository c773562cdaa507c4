"""Large tables held whole by one process. They score, and they are the sharded tables' reference."""

from collections.abc import Iterator
from typing import Self

import numba
import numpy as np
import torch
from torch import Tensor

from distrec.embeddings.tables import LocalShard, RowWiseAdagrad, TableSpec


class PlainTables:
    _optimiser: RowWiseAdagrad
    _squares: list[Tensor]

    def __init__(self, specs: list[TableSpec], weights: list[Tensor]) -> None:
        self.specs, self._weights = specs, weights

    @classmethod
    def for_training(cls, specs: list[TableSpec], optimiser: RowWiseAdagrad, device: torch.device) -> Self:
        weights = [torch.empty(spec.field.size, spec.width, device=device) for spec in specs]
        tables = cls(specs, weights)
        tables._optimiser = optimiser
        tables._squares = [torch.zeros(spec.field.size, device=device) for spec in specs]
        return tables

    def fetch(self, codes: list[Tensor]) -> list[Tensor]:
        self._codes = codes
        return [weights.index_select(0, rows) for weights, rows in zip(self._weights, codes, strict=True)]

    def update(self, gradients: list[Tensor]) -> None:
        for tensors in zip(self._weights, self._squares, self._codes, gradients, strict=True):
            step = step_on_cpu if tensors[0].is_cpu else step_on_any_device
            step(*tensors, self._optimiser.learning_rate, self._optimiser.epsilon)

    def local_shards(self) -> Iterator[LocalShard]:
        tables = zip(self.specs, self._weights, self._squares, strict=True)
        return (LocalShard(spec, 0, weights, squares) for spec, weights, squares in tables)


def step_on_any_device(
    weights: Tensor, squares: Tensor, codes: Tensor, gradients: Tensor, rate: float, epsilon: float
) -> None:
    """Row-wise Adagrad as FBGEMM does it: a repeated row's gradients are summed before the step."""
    # No size here depends on the data, as that of `unique` would: a GPU need not wait for the host.
    codes, order = codes.sort()
    first = torch.searchsorted(codes, codes)
    summed = torch.zeros_like(gradients).index_add_(0, first, gradients[order])
    squares.index_add_(0, codes, summed.square().mean(1))
    weights.index_add_(0, codes, summed * (-rate / (squares[codes].sqrt() + epsilon))[:, None])


def step_on_cpu(
    weights: Tensor, squares: Tensor, codes: Tensor, gradients: Tensor, rate: float, epsilon: float
) -> None:
    """The same step in one pass over the rows, which on a CPU is several times as fast."""
    pairs = np.sort(codes.numpy().astype(np.int64) << 32 | np.arange(len(codes)))
    _step(weights.numpy(), squares.numpy(), pairs, gradients.contiguous().numpy(), rate, epsilon)


@numba.njit(cache=True, nogil=True, fastmath={"reassoc", "contract"}, error_model="numpy")
def _step(
    weights: np.ndarray,
    squares: np.ndarray,
    pairs: np.ndarray,
    gradients: np.ndarray,
    rate: float,
    epsilon: float,
) -> None:
    width = weights.shape[1]
    summed = np.zeros(width, np.float32)
    for at in range(len(pairs)):
        row, source = np.uint32(pairs[at] >> 32), np.uint32(pairs[at])
        for column in range(width):
            summed[column] += gradients[source, column]
        if at + 1 == len(pairs) or pairs[at + 1] >> 32 != row:
            square = np.float32(0)
            for column in range(width):
                square += summed[column] * summed[column]
            squares[row] += square / np.float32(width)
            size = np.float32(rate) / (np.sqrt(squares[row]) + np.float32(epsilon))
            for column in range(width):
                weights[row, column] -= size * summed[column]
            summed[:] = 0
