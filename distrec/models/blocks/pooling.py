"""A weighted sum of table rows for each row of a batch."""

from typing import Any

import numba
import numpy as np
import torch
import torch.nn.functional as F


def sum_pool(table: torch.Tensor, rows: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    """From a table [R, D], rows [B, S] and their weights [B, S], the sums [B, D]."""
    if rows.shape[1] == 0:
        return table.new_zeros(len(rows), table.shape[1])
    if table.is_cpu and table.requires_grad and not weights.requires_grad:
        return _SumPoolOnCpu.apply(table, rows, weights)
    return F.embedding_bag(rows, table, mode="sum", per_sample_weights=weights)


class _SumPoolOnCpu(torch.autograd.Function):
    """torch's own backward pass sorts the rows first, which costs more than the rest of a step."""

    @staticmethod
    def forward(ctx: Any, table: torch.Tensor, rows: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        ctx.rows, ctx.weights, ctx.shape = rows, weights, table.shape
        return F.embedding_bag(rows, table.detach(), mode="sum", per_sample_weights=weights)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        sums = gradient.new_zeros(ctx.shape)
        _scatter(ctx.rows.numpy(), ctx.weights.numpy(), gradient.contiguous().numpy(), sums.numpy())
        return sums, None, None


@numba.njit(cache=True, nogil=True, fastmath={"contract"})
def _scatter(rows: np.ndarray, weights: np.ndarray, gradient: np.ndarray, sums: np.ndarray) -> None:
    for sample in range(rows.shape[0]):
        for slot in range(rows.shape[1]):
            row, weight = np.uint32(rows[sample, slot]), weights[sample, slot]
            if weight != 0:
                for column in range(gradient.shape[1]):
                    sums[row, column] += weight * gradient[sample, column]
