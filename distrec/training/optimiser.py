"""Adagrad or Adam with exact L2 for the replicated parameters, and their running average."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

from distrec.config import Train
from distrec.distributed import Workers

ADAGRAD_FLOOR = 1e-8
ADAM_FLOOR, ADAM_MOMENTUM, ADAM_MEMORY = 1e-16, 0.9, 0.999
# The average leans on about the last quarter of the steps so far, whatever the length of the run.
AVERAGE_LEAN = 3
# L2 shrinks an unused weight for ever. Below this it is zero, before it slows the CPU as a denormal.
NEGLIGIBLE = 1e-12
STATE_KINDS = ("values", "average", "momentum", "squares")


class DenseOptimiser:
    """All parameters become views of one vector, so a step is one collective and a few operations."""

    def __init__(self, model: nn.Module, l2_shares: list[float], settings: Train, workers: Workers) -> None:
        """Each of the model's parameters takes its share of the L2 weight."""
        self._settings, self._workers = settings, workers
        parameters = list(model.parameters())
        self._shapes = {name: parameter.shape for name, parameter in model.named_parameters()}
        self.values = nn.utils.parameters_to_vector(parameters).detach()
        self.average = self.values.clone()
        self._gradient, self._momentum, self._squares = (torch.zeros_like(self.values) for _ in range(3))
        sizes = [parameter.numel() for parameter in parameters]
        shares = torch.tensor(l2_shares).repeat_interleave(torch.tensor(sizes))
        self._l2 = 2 * settings.l2 * shares.to(self.values.device)
        views = zip(parameters, self.values.split(sizes), self._gradient.split(sizes), strict=True)
        for parameter, values, gradient in views:
            parameter.data, parameter.grad = values.view_as(parameter), gradient.view_as(parameter)

    def step(self, step: int, penalised: bool = True) -> None:
        """Step 0 starts afresh from the parameters as they are."""
        if step == 0:
            self._momentum.zero_()
            self._squares.zero_()
        self.update(*self.schedule(step, step), penalised)

    def schedule(self, step: int, averaged: int) -> tuple[float, float]:
        """A step's size, and its share in an average that counts as one of `averaged` steps so far."""
        rate = self._settings.learning_rate
        if self._settings.optimizer == "adam":
            rate *= (1 - ADAM_MEMORY ** (step + 1)) ** 0.5 / (1 - ADAM_MOMENTUM ** (step + 1))
        return rate, (AVERAGE_LEAN + 1) / (averaged + AVERAGE_LEAN + 1)

    def update(self, rate: torch.Tensor | float, share: torch.Tensor | float, penalised: bool = True) -> None:
        gradient = self._workers.all_reduce(self._gradient).addcmul_(self.values, self._l2, value=penalised)
        if self._settings.optimizer == "adam":
            direction, floor = self._momentum.lerp_(gradient, 1 - ADAM_MOMENTUM), ADAM_FLOOR
            self._squares.mul_(ADAM_MEMORY).addcmul_(gradient, gradient, value=1 - ADAM_MEMORY)
        else:
            direction, floor = gradient, ADAGRAD_FLOOR
            self._squares.addcmul_(gradient, gradient)
        self.values.addcmul_(direction, (self._squares + floor).rsqrt_().mul_(rate), value=-1)
        torch.hardshrink(self.values, NEGLIGIBLE, out=self.values)
        self.average.lerp_(self.values, share)
        gradient.zero_()

    def tensors(self) -> dict[str, torch.Tensor]:
        """Views of all the state, under names such as "momentum layers.0.bias"."""
        sizes = [shape.numel() for shape in self._shapes.values()]
        vectors = (self.values, self.average, self._momentum, self._squares)
        return {
            f"{kind} {name}": part.view(shape)
            for kind, flat in zip(STATE_KINDS, vectors, strict=True)
            for (name, shape), part in zip(self._shapes.items(), flat.split(sizes), strict=True)
        }

    @contextmanager
    def using(self, values: torch.Tensor) -> Iterator[None]:
        """Put other values, such as the average, into the model for a while."""
        kept = self.values.clone()
        self.values.copy_(values)
        try:
            yield
        finally:
            self.values.copy_(kept)
