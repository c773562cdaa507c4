"""A batch as models see it: its codes, and the rows that it needs from the large tables."""

from dataclasses import dataclass

import numpy as np
import torch

from distrec.embeddings.tables import Tables
from distrec.features.layout import UNKNOWN
from distrec.models.blocks.noise import Noise


@dataclass(frozen=True)
class Fetched:
    """Rows of one large table: one for each row of the batch or, for a list, for each distinct member."""

    codes: torch.Tensor
    rows: torch.Tensor
    places: torch.Tensor | None = None
    """For a list: which of `rows` each slot holds, [B, slots]."""
    uses: torch.Tensor | None = None
    """For a list: how many slots hold each of `rows`."""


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
    wanted = [[to_device(it, device) for it in _wanted(codes[:, spec.field.slots])] for spec in tables.specs]
    found = zip(tables.specs, wanted, tables.fetch([own[0] for own in wanted]), strict=True)
    return {spec.field.name: Fetched(own[0], rows, *own[1:]) for spec, own, rows in found}


def _wanted(slots: np.ndarray) -> list[np.ndarray]:
    if slots.shape[1] == 1:
        return [np.maximum(slots[:, 0], UNKNOWN)]
    filled, places = slots > UNKNOWN, np.zeros(slots.shape, np.int32)
    # Row 0 is always fetched, for the empty slots to point at.
    distinct, inverse, uses = np.unique(np.append(slots[filled], np.int32(UNKNOWN)), False, True, True)
    places[filled] = inverse[:-1]
    return [distinct, places, uses.astype(np.float32)]


def to_device(array: np.ndarray, device: torch.device) -> torch.Tensor:
    return torch.from_numpy(np.require(array, requirements=["C", "W"])).to(device, non_blocking=True)
