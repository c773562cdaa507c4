"""How a run's tables are shared out, and the memory that each worker will need."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from torch import nn

from distrec.config import Config
from distrec.data.batches import LANES
from distrec.data.prepared import Prepared, Size
from distrec.embeddings.tables import TableSpec
from distrec.errors import InputError
from distrec.features.layout import Layout
from distrec.models import build_model
from distrec.models.ranking import OTHER_SIDE, build_side

GB = 1e9
# Python, torch, TorchRec and Ray, before there is any model.
LIBRARIES = 0.7 * GB
# A parameter, its gradient, Adam's two moments, its average, its L2 weight and a step's temporaries.
BYTES_PER_PARAMETER = 32
MOST_TABLES_NAMED = 6


@dataclass(frozen=True)
class MemoryPlan:
    workers: int
    on_gpus: bool
    tables: dict[str, TableSpec]
    on_device: float
    """Bytes beside the tables: the layers, their optimiser and a batch."""
    on_host: float

    @classmethod
    def of(cls, config: Config, prepared: Prepared) -> "MemoryPlan":
        sides = config.entities if config.task == "ranking" else ()
        listed = {side: len(prepared.directory.catalogue(side)) for side in sides}
        return cls.for_size(config, prepared.final.layout, prepared.final.size, listed)

    @classmethod
    def for_size(cls, config: Config, layout: Layout, size: Size, listed: dict[str, int]) -> "MemoryPlan":
        """`listed` is, for ranking, each side's entities with or without training rows."""
        workers = config.cluster.workers if config.cluster else 1
        models: list[nn.Module] = []
        tables: dict[str, TableSpec] = {}
        if config.task == "ranking":
            counts = {"user": size.users, "item": size.items}
            on_host = (
                40.0 * size.rows / workers
            )  # Both sides' rows, as the solver and the encoders read them.
            for side, other in OTHER_SIDE.items():
                models.append(prior := build_side(config, layout, side, counts[other]))
                tables |= {f"{side} {spec.field.name}": spec for spec in prior.specs}
                on_host += listed[side] * (16 * config.model.dim + 8 * layout.of_side(side).width / workers)
            batch = 64.0 * config.train.batch_size * 1024 / workers
        else:
            models.append(model := build_model(layout, config.model))
            tables = {spec.field.name: spec for spec in model.table_specs()}
            on_host = LANES * 2**22 / workers + 12.0 * sum(spec.field.size for spec in tables.values())
            numbers = sum(it.field.width * it.width for it in tables.values()) + 8 * config.model.dim
            batch = (
                32.0 * config.train.batch_size * (numbers + layout.width + sum(config.model.hidden)) / workers
            )
        parameters = sum(parameter.numel() for it in models for parameter in it.parameters())
        return cls(
            workers, config.on_gpus, tables, BYTES_PER_PARAMETER * parameters + batch, on_host + LIBRARIES
        )

    @property
    def table_bytes(self) -> float:
        """A worker's share of the rows, each with one number of optimiser state."""
        return sum(4.0 * -(-it.field.size // self.workers) * (it.width + 1) for it in self.tables.values())

    @property
    def gpu_bytes(self) -> float:
        return (self.table_bytes + self.on_device) * self.on_gpus

    @property
    def host_bytes(self) -> float:
        return self.on_host + (self.table_bytes + self.on_device) * (not self.on_gpus)

    def __str__(self) -> str:
        largest = sorted(
            self.tables, key=lambda name: -self.tables[name].field.size * self.tables[name].width
        )
        named = [f"{it} {self.tables[it].field.size:,} x {self.tables[it].width}" for it in largest]
        if len(named) > MOST_TABLES_NAMED:
            named[MOST_TABLES_NAMED:] = [f"{len(named) - MOST_TABLES_NAMED} more"]
        split = f"split by rows across {self.workers} workers. Each"
        where = split if self.workers > 1 else "whole in one process, which"
        need = (
            f"{self.host_bytes / GB:.1f} GB" + f", and {self.gpu_bytes / GB:.1f} GB of its GPU" * self.on_gpus
        )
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
