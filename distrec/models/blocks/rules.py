"""The operations that layer-wise relevance propagation has a rule for.

A field's relevance is its input times the gradient that reaches it. Through linear layers and ReLU that
is LRP's z-rule. Products, gates and normalisation would make or lose relevance, so while explaining they
pass a gradient that conserves it. Their values are the same either way.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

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
    return product(one, other).sum(-1)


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
