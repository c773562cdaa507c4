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
    bounds = torch.arange(0, rows.numel() + 1, rows.shape[1], dtype=rows.dtype, device=rows.device)
    return sum_bags(table.float(), rows.reshape(-1), weights.reshape(-1), bounds)


def sum_bags(
    table: torch.Tensor, rows: torch.Tensor, weights: torch.Tensor, bounds: torch.Tensor
) -> torch.Tensor:
    """The same for bags of any length: sum b is over `rows` from bounds[b] to bounds[b + 1]."""
    if table.is_cpu and table.requires_grad and not weights.requires_grad:
        return _SumBagsOnCpu.apply(table, rows, weights, bounds)
    return F.embedding_bag(
        rows, table, bounds, mode="sum", per_sample_weights=weights, include_last_offset=True
    )


class _SumBagsOnCpu(torch.autograd.Function):
    """torch's own backward pass sorts the rows first, which costs more than the rest of a step."""

    @staticmethod
    def forward(ctx: Any, table: torch.Tensor, *bags: torch.Tensor) -> torch.Tensor:
        ctx.bags, ctx.shape = bags, table.shape
        return sum_bags(table.detach(), *bags)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None, None]:
        sums = gradient.new_zeros(ctx.shape)
        _scatter(*(tensor.contiguous().numpy() for tensor in (*ctx.bags, gradient, sums)))
        return sums, None, None, None


@numba.njit(cache=True, nogil=True, fastmath={"contract"})
def _scatter(
    rows: np.ndarray, weights: np.ndarray, bounds: np.ndarray, gradient: np.ndarray, sums: np.ndarray
) -> None:
    for sample in range(len(gradient)):
        for at in range(np.uint64(bounds[sample]), np.uint64(bounds[sample + 1])):
            row, weight = np.uint32(rows[at]), weights[at]
            if gradient.shape[1] == 1:  # A loop of one turn would cost more than the sum.
                sums[row, 0] += weight * gradient[sample, 0]
            elif weight != 0:
                for column in range(gradient.shape[1]):
                    sums[row, column] += weight * gradient[sample, column]
