"""One step of gradient descent, on whichever device its inputs are."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from distrec.embeddings.tables import Tables
from distrec.models.base import Model
from distrec.models.blocks.batch import Batch, fetch_wanted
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

        def update_tables() -> None:
            parts = zip(
                self.tables.specs, fetched.values(), *(it[: len(fetched)] for it in slices), strict=True
            )
            self.tables.update(self.crew_gradients(parts))

        def update_layers() -> None:
            for gradients in slices:
                self.optimiser.add(gradients[len(fetched) :])
            self.optimiser.update(rate, share)

        # Collectives must come in the same order in every worker.
        (self.crew if self.workers.count == 1 else Crew()).map(
            lambda it: it(), (update_tables, update_layers)
        )
        return losses[0].detach()

    def crew_gradients(self, parts):
        return [self.penalty.added_to(table.joined(own), spec, table) for spec, table, *own in parts]

    def _forward(self, batch: Batch) -> torch.Tensor:
        with torch.autocast("cuda", torch.bfloat16, self.in_bfloat16, cache_enabled=False):
            return self.model.heads(batch).float()

    def _backward(self, job: tuple[Batch, torch.Tensor, torch.Tensor]) -> tuple[torch.Tensor, ...]:
        """The gradients of each table's rows, then those of the parameters."""
        batch, outputs, upstream = job
        leaves = [*(it.rows for it in batch.fetched.values()), *self.optimiser.trained]
        return torch.autograd.grad(outputs, leaves, upstream, materialize_grads=True)
