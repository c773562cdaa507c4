"""One process's place among those that train together."""

import os
from contextlib import suppress
from dataclasses import dataclass, field

import torch
import torch.distributed as dist


def yield_to_senders() -> None:
    """Call this before joining a process group, whose threads inherit it.

    Gloo's network thread would otherwise take the sender's core, and then spin on the sender's lock.
    """
    with suppress(AttributeError, OSError):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


@dataclass(frozen=True)
class Workers:
    """The default is a process on its own. With more, torch's process group must be set up."""

    rank: int = 0
    count: int = 1
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))

    def all_reduce(self, values: torch.Tensor) -> torch.Tensor:
        """Replace the values by their sum over all workers. Every worker must call this."""
        if self.count > 1:
            reachable = values.to(self.device)  # NCCL moves only what is on the GPU.
            dist.all_reduce(reachable)
            values.copy_(reachable)
        return values

    def devices(self) -> list[torch.device]:
        """Each worker's device, as that worker numbers it. Every worker must call this."""
        if self.device.index is None:
            return [self.device] * self.count
        indices = torch.zeros(self.count, dtype=torch.int64)
        indices[self.rank] = self.device.index
        return [torch.device(self.device.type, index) for index in self.all_reduce(indices).tolist()]

    def shard_of(self, rows: range, rank: int | None = None) -> range:
        """This worker's, or another's, slice of some rows."""
        rank = self.rank if rank is None else rank
        return rows[len(rows) * rank // self.count : len(rows) * (rank + 1) // self.count]

    def all_gather_rows(self, matrix: torch.Tensor, rows: range) -> None:
        """Give every worker the others' shards of these rows of the matrix. Every worker must call this."""
        for rank in range(self.count if self.count > 1 else 0):
            if shard := self.shard_of(rows, rank):
                block = matrix[shard.start : shard.stop]
                reachable = block.to(self.device)
                dist.broadcast(reachable, rank)
                block.copy_(reachable)
