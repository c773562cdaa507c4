"""The operations that layer-wise relevance propagation has a rule for.

A field's relevance is its input times the gradient that reaches it. Through linear layers and ReLU that
is LRP's z-rule. Products, gates and normalisation would make or lose relevance, so while explaining they
pass a gradient that conserves it. Their values are the same either way.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import compress
from typing import Any

import torch
from torch import nn

_explaining = ContextVar("explaining", default=False)


@contextmanager
def explaining() -> Iterator[None]:
    token = _explaining.set(True)
    try:
        yield
    finally:
        _explaining.reset(token)


def product(one: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    """An element-wise product, whose factors share its relevance equally."""
    result = one * other
    return torch.lerp(result, result.detach(), 0.5) if _explaining.get() else result


def dot(one: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    return product(one, other).sum(-1, dtype=torch.float32)


def squared_sum_less_squares(
    first: torch.Tensor, others: list[torch.Tensor], less: list[bool]
) -> torch.Tensor:
    """The square of the terms' sum, less the squares of those others that `less` marks."""
    return _SquaredSum.apply(less, 1 if _explaining.get() else 2, first, *others)


def gate(weights: torch.Tensor) -> torch.Tensor:
    """Weights that steer a signal. All of the relevance follows the signal."""
    return weights.detach() if _explaining.get() else weights


class LayerNorm(nn.LayerNorm):
    """Its divisor counts as a gate, which leaves a linear layer."""

    def __init__(self, width: int) -> None:
        super().__init__(width, eps=1e-3)

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        if not _explaining.get():
            return super().forward(values)
        centred = values - values.mean(-1, keepdim=True)
        scale = (centred.detach().square().mean(-1, keepdim=True) + self.eps).rsqrt()
        return torch.addcmul(self.bias, centred * scale, self.weight)


class _SquaredSum(torch.autograd.Function):
    """Written out with products, this takes three times as many passes over the batch."""

    @staticmethod
    def forward(
        ctx: Any, less: list[bool], slope: int, first: torch.Tensor, *others: torch.Tensor
    ) -> torch.Tensor:
        total = sum(others, first)
        result = total * total
        for term in compress(others, less):
            result.addcmul_(term, term, value=-1)
        ctx.less, ctx.slope = less, slope
        ctx.save_for_backward(total, *others)
        return result

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        total, *others = ctx.saved_tensors
        shared = torch.addcmul(total.new_zeros(()), gradient, total, value=ctx.slope)
        by_term = (
            torch.addcmul(shared, gradient, term, value=-ctx.slope) if less else shared
            for term, less in zip(others, ctx.less, strict=True)
        )
        return None, None, shared, *by_term
