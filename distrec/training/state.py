"""All that training must remember to go on exactly as if it had not stopped."""

from dataclasses import dataclass, field
from typing import Any

import safetensors.torch
import torch

from distrec import storage
from distrec.embeddings.files import restore_parts, restore_rows, save_parts, save_rows
from distrec.embeddings.tables import Tables
from distrec.sampling.sampler import Sampler
from distrec.workers import Workers

REPLICATED, BUFFER = "replicated.safetensors", "buffer {}"


@dataclass
class Position:
    """How far a run has come. Rows, masks and dropout all follow from the seed and the step."""

    epoch: int = 1
    step: int = 0
    """The steps of this epoch that are done."""
    loss: float = 0.0
    """Their sum."""
    rows: int = 0
    """The rows that all steps so far have trained on, as counted in their batches."""
    seconds: float = 0.0
    waited: float = 0.0
    history: list[dict[str, Any]] = field(default_factory=list)
    best_epoch: int = 0
    best_figure: float | None = None
    """The lowest validation loss so far."""
    kept_figure: float | None = None
    """That of the best epoch, which can be a later one that is almost as low."""
    best: str | None = None
    """The name of the folder that has the best epoch's state."""
    done: bool = False


@dataclass(frozen=True)
class State:
    """Live tensors by name. Restoring writes into them."""

    replicated: dict[str, torch.Tensor] = field(default_factory=dict)
    tables: dict[str, Tables] = field(default_factory=dict)
    factors: dict[str, torch.Tensor] = field(default_factory=dict)
    """Large matrices that every worker has whole, and saves a share of."""
    samplers: dict[str, Sampler] = field(default_factory=dict)

    def under(self, prefix: str) -> "State":
        return State(
            *({f"{prefix}-{name}": it for name, it in group.items()} for group in vars(self).values())
        )

    def __or__(self, other: "State") -> "State":
        return State(*(own | getattr(other, kind) for kind, own in vars(self).items()))

    def save(self, folder: str, workers: Workers) -> bool:
        """Write this worker's part. Returns whether it is all finite."""
        finite = all(bool(it.isfinite().all()) for it in self.replicated.values())
        for name, tables in self.tables.items():
            finite &= save_parts(tables, f"{folder}/{name}")
        for name, matrix in self.factors.items():
            if share := workers.share_of(range(len(matrix))):
                finite &= save_rows(matrix[share.start : share.stop], share.start, f"{folder}/{name}")
        if workers.rank == 0:
            tensors = {name: it.detach().cpu().clone() for name, it in self.replicated.items()}
            storage.write_bytes(f"{folder}/{REPLICATED}", safetensors.torch.save(tensors))
            storage.write_json(
                f"{folder}/samplers.json", {name: it.stage for name, it in self.samplers.items()}
            )
        return finite

    def restore(self, folder: str) -> None:
        saved = safetensors.torch.load(storage.read_bytes(f"{folder}/{REPLICATED}"))
        for name, tensor in self.replicated.items():
            if name not in saved and BUFFER.format("") in name:
                continue  # The checkpoint is older than the buffer, which keeps its first value.
            if saved[name].shape != tensor.shape:
                raise ValueError(f"its {name} has another shape than the model's")
            tensor.copy_(saved[name])
        for name, tables in self.tables.items():
            restore_parts(tables, f"{folder}/{name}")
        for name, matrix in self.factors.items():
            restore_rows(matrix, 0, len(matrix), f"{folder}/{name}")
        for name, stage in storage.read_json(f"{folder}/samplers.json").items():
            self.samplers[name].return_to(*stage)
