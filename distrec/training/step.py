"""One step of gradient descent, on whichever device its inputs are."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from distrec.embeddings.tables import Tables, TableSpec
from distrec.models.base import Model
from distrec.models.blocks.batch import Batch, Fetched, fetch_wanted
from distrec.models.blocks.noise import NoiseBank
from distrec.threads import Crew
from distrec.training.optimiser import DenseOptimiser
from distrec.training.sparse_l2 import SparseL2
from distrec.workers import Workers


@dataclass(frozen=True)
class GradientStep:
    """Each of the crew takes a slice of the batch through the model, as each worker takes one of its own."""

    model: Model
    tables: Tables
    optimiser: DenseOptimiser
    penalty: SparseL2
    loss: Callable[[torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]
    """Each head's, from the outputs, the labels and the rows' weights."""
    head_weights: torch.Tensor
    noise: NoiseBank
    first_position: int
    in_bfloat16: bool
    workers: Workers
    crew: Crew

    def __call__(self, inputs: list[torch.Tensor]) -> torch.Tensor:
        """`inputs` are the step's schedule and lot, then what the feeder gives."""
        (rate, share, lot), codes, labels, weights, *wanted = inputs
        fetched, size = fetch_wanted(self.tables, wanted), -(-len(codes) // self.crew.size)
        batches = [
            Batch(
                codes[start : start + size],
                {name: it.to_learn_from(slice(start, start + size)) for name, it in fetched.items()},
                self.noise.at(lot, self.first_position + start),
            )
            for start in range(0, len(codes), size)
        ]
        outputs = self.crew.map(self._forward, batches)
        joined = torch.cat([it.detach() for it in outputs], 1).requires_grad_()
        losses = self.loss(joined, labels, weights)
        upstream = torch.autograd.grad(losses, joined, self.head_weights)[0].split(size, 1)
        slices = self.crew.map(self._backward, zip(batches, outputs, upstream, strict=True))

        # The layers' update is the one collective among these jobs, so their order is free.
        jobs = [partial(self._update_layers, [it[len(fetched) :] for it in slices], rate, share)]
        for spec, table, *own in zip(self.tables.specs, fetched.values(), *slices, strict=False):
            jobs.append(partial(self._table_gradient, spec, table, own))
        self.tables.update(self.crew.map(operator.call, jobs)[1:])
        return losses[0].detach()

    def _update_layers(
        self, slices: list[tuple[torch.Tensor, ...]], rate: torch.Tensor, share: torch.Tensor
    ) -> Any:
        for gradients in slices:
            self.optimiser.add(gradients)
        self.optimiser.update(rate, share)

    def _table_gradient(self, spec: TableSpec, table: Fetched, slices: list[torch.Tensor]) -> torch.Tensor:
        return self.penalty.added_to(table.joined(slices), spec, table)

    def _forward(self, batch: Batch) -> torch.Tensor:
        with torch.autocast(self.workers.device.type, torch.bfloat16, self.in_bfloat16, cache_enabled=False):
            return self.model.heads(batch).float()

    def _backward(self, job: tuple[Batch, torch.Tensor, torch.Tensor]) -> tuple[torch.Tensor, ...]:
        """The gradients of each table's rows, then those of the parameters."""
        batch, outputs, upstream = job
        leaves = [*(it.rows for it in batch.fetched.values()), *self.optimiser.trained]
        return torch.autograd.grad(outputs, leaves, upstream, materialize_grads=True)
