"""One process's place among those that train together."""

from dataclasses import dataclass, field

import torch
import torch.distributed as dist


@dataclass(frozen=True)
class Workers:
    """The default is a process on its own. With more, torch's process group must be set up."""

    rank: int = 0
    count: int = 1
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))

    def add_up(self, values: torch.Tensor) -> torch.Tensor:
        """Replace the values by their sum over all workers. Every worker must call this."""
        if self.count > 1:
            reachable = values.to(self.device)  # NCCL moves only what is on the GPU.
            dist.all_reduce(reachable)
            values.copy_(reachable)
        return values
