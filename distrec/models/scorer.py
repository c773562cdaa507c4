"""A model with all else that turns codes into scores."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from distrec.data.prepared import Labels
from distrec.embeddings.tables import Tables
from distrec.models.base import Model
from distrec.models.blocks.batch import Batch, Fetched, fetch, to_device

# Large enough to spread the cost of folding, and small enough to stay in a CPU's cache.
SCORING_ROWS = 8192


@dataclass(frozen=True)
class Scale:
    """From a model's output to a logit or a rating, so that one default suits labels of any size."""

    centre: float
    spread: float

    @classmethod
    def of(cls, task: str, labels: Labels) -> "Scale":
        if task == "click":
            return cls(math.log(labels.mean / (1 - labels.mean)), 1.0)
        return cls(labels.mean, labels.deviation or 1.0)


@dataclass(frozen=True)
class Scorer:
    model: Model
    tables: Tables
    scale: Scale
    device: torch.device

    @torch.no_grad()
    def fetch(self, codes: np.ndarray) -> dict[str, Fetched]:
        return fetch(self.tables, codes, self.device)

    @torch.no_grad()
    def score(self, codes: np.ndarray, fetched: dict[str, Fetched]) -> np.ndarray:
        """A logit or a rating for each row."""
        outputs = self.model(Batch(to_device(codes, self.device), fetched))[0]
        return outputs.cpu().numpy().astype(np.float64) * self.scale.spread + self.scale.centre


def probabilities(logits: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-np.maximum(logits, -700)))
