"""Adagrad with exact L2 for the replicated parameters, and their running average."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

from distrec.workers import Workers

FIRST_SQUARES = 1e-8
# The average leans on about the last ninth of the steps so far, whatever the length of the run.
AVERAGE_LEAN = 8
# L2 shrinks an unused weight for ever. Below this it is zero, before it slows the CPU as a denormal.
NEGLIGIBLE = 1e-12


class DenseOptimiser:
    """All parameters become views of one vector, so a step is one collective and a few operations."""

    def __init__(self, model: nn.Module, learning_rate: float, l2: float, workers: Workers) -> None:
        self._learning_rate, self._l2, self._workers = learning_rate, l2, workers
        parameters = list(model.parameters())
        self.values = nn.utils.parameters_to_vector(parameters).detach()
        self.average = self.values.clone()
        self._gradient, self._squares = (
            torch.zeros_like(self.values),
            torch.full_like(self.values, FIRST_SQUARES),
        )
        sizes = [parameter.numel() for parameter in parameters]
        views = zip(parameters, self.values.split(sizes), self._gradient.split(sizes), strict=True)
        for parameter, values, gradient in views:
            parameter.data, parameter.grad = values.view_as(parameter), gradient.view_as(parameter)

    def step(self, step: int) -> None:
        gradient = self._workers.add_up(self._gradient).add_(self.values, alpha=2 * self._l2)
        self._squares.addcmul_(gradient, gradient)
        self.values.addcmul_(gradient, self._squares.rsqrt(), value=-self._learning_rate)
        torch.hardshrink(self.values, NEGLIGIBLE, out=self.values)
        self.average.lerp_(self.values, (AVERAGE_LEAN + 1) / (step + AVERAGE_LEAN + 1))
        gradient.zero_()

    @contextmanager
    def using(self, values: torch.Tensor) -> Iterator[None]:
        """Put other values, such as the average, into the model for a while."""
        kept = self.values.clone()
        self.values.copy_(values)
        try:
            yield
        finally:
            self.values.copy_(kept)
