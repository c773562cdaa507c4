"""How a run's tables are shared out, and the memory that each worker will need."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from torch import nn

from distrec.config import Config
from distrec.embeddings.tables import TableSpec
from distrec.errors import InputError

GB = 1e9
# Python, torch, TorchRec and Ray, before there is any model.
LIBRARIES = 0.7 * GB
# A parameter, its gradient, Adam's two moments, its average, its L2 weight and a step's temporaries.
BYTES_PER_PARAMETER = 32
MAX_TABLES_NAMED = 6


@dataclass(frozen=True)
class MemoryPlan:
    workers: int
    on_gpus: bool
    tables: dict[str, TableSpec]
    on_device: float
    """Bytes beside the tables: the layers, their optimiser and a batch."""
    on_host: float

    @classmethod
    def of(
        cls,
        config: Config,
        models: list[nn.Module],
        tables: dict[str, TableSpec],
        batch: float,
        on_host: float,
    ) -> "MemoryPlan":
        """`batch` and `on_host` are one worker's bytes."""
        parameters = sum(parameter.numel() for model in models for parameter in model.parameters())
        on_device = BYTES_PER_PARAMETER * parameters + batch
        return cls(config.workers, config.on_gpus, tables, on_device, on_host + LIBRARIES)

    @property
    def table_bytes(self) -> float:
        """A worker's share of the rows, each with one number of optimiser state."""
        specs = self.tables.values()
        return sum(4.0 * -(-spec.field.size // self.workers) * (spec.width + 1) for spec in specs)

    @property
    def gpu_bytes(self) -> float:
        return (self.table_bytes + self.on_device) * self.on_gpus

    @property
    def host_bytes(self) -> float:
        return self.on_host + (self.table_bytes + self.on_device) * (not self.on_gpus)

    def __str__(self) -> str:
        largest = sorted(self.tables.items(), key=lambda table: -table[1].field.size * table[1].width)
        named = [f"{name} {spec.field.size:,} x {spec.width}" for name, spec in largest]
        if len(named) > MAX_TABLES_NAMED:
            named[MAX_TABLES_NAMED:] = [f"{len(named) - MAX_TABLES_NAMED} more"]
        split = f"split by rows across {self.workers} workers. Each"
        where = split if self.workers > 1 else "whole in one process, which"
        on_gpu = f", and {self.gpu_bytes / GB:.1f} GB of its GPU" if self.on_gpus else ""
        need = f"{self.host_bytes / GB:.1f} GB{on_gpu}"
        return f"Plan: large tables ({', '.join(named) or 'none'}) {where} needs about {need}."

    def refusal(self, needed: float, room: str) -> InputError:
        return InputError(
            f"A worker needs about {needed / GB:.1f} GB, but {room}. Give cluster.workers more machines, "
            "lower model.dim, or cap the IDs with max_size or min_count."
        )

    def check_this_machine(self) -> None:
        limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
        for container_limit in ("memory.max", "memory/memory.limit_in_bytes"):
            with suppress(OSError, ValueError):
                limits.append(int(Path("/sys/fs/cgroup", container_limit).read_text()))
        if self.host_bytes > min(limits):
            raise self.refusal(self.host_bytes, f"this machine has {min(limits) / GB:.1f} GB")
