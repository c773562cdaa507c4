"""A batch as models see it: its codes, and the rows that it needs from the large tables."""

from dataclasses import dataclass

import numpy as np
import torch

from distrec.embeddings.tables import Tables
from distrec.features.layout import UNKNOWN
from distrec.models.blocks.noise import Noise


@dataclass(frozen=True)
class Fetched:
    """Rows of one large table: one for each row of the batch or, for a set, for each member."""

    codes: torch.Tensor
    rows: torch.Tensor
    owners: torch.Tensor | None
    """For a set, the row of the batch that each member is in."""


@dataclass(frozen=True)
class Batch:
    codes: torch.Tensor
    """[rows, slots], after sampling has hidden what it hides."""
    fetched: dict[str, Fetched]
    """By field. Hidden values are fetched too, for their L2 penalty; models never see those."""
    noise: Noise | None = None
    """Given in training only."""
    presence: torch.Tensor | None = None
    """When explaining: ones [rows, fields] that scale each field, so their gradient is its relevance."""

    def __len__(self) -> int:
        return len(self.codes)

    def dropout(self, values: torch.Tensor, rate: float) -> torch.Tensor:
        return values * self.noise.dropout_mask(values, rate) if self.noise and rate else values


def fetch(tables: Tables, codes: np.ndarray, device: torch.device) -> dict[str, Fetched]:
    """The large tables' rows for codes [rows, slots] that nothing has hidden yet."""
    wanted: list[torch.Tensor] = []
    owners: list[torch.Tensor | None] = []
    for spec in tables.specs:
        slots = codes[:, spec.field.slots]
        if spec.field.width == 1:
            wanted.append(to_device(np.maximum(slots[:, 0], UNKNOWN), device))
            owners.append(None)
        else:
            filled = np.nonzero(slots > UNKNOWN)
            wanted.append(to_device(slots[filled], device))
            owners.append(to_device(filled[0], device))
    found = zip(tables.specs, wanted, tables.fetch(wanted), owners, strict=True)
    return {spec.field.name: Fetched(own, rows, owner) for spec, own, rows, owner in found}


def to_device(array: np.ndarray, device: torch.device) -> torch.Tensor:
    return torch.from_numpy(np.require(array, requirements=["C", "W"])).to(device, non_blocking=True)
