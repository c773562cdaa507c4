"""A model with all else that turns codes into scores."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch

from distrec.config import Config
from distrec.data.labels import Labels
from distrec.embeddings.tables import Tables
from distrec.models.base import Model
from distrec.models.blocks.batch import Batch, fetch, to_device
from distrec.threads import Crew

# Large enough to spread the cost of folding, and small enough to stay in a CPU's cache.
SCORING_ROWS = 8192


@dataclass(frozen=True)
class Scale:
    """From a model's output to a logit or a rating, so that one default suits labels of any size."""

    centre: float
    spread: float
    correction: float = 0.0
    """Dropping negatives raised the odds in the training rows. Outside training, this lowers them again."""

    @classmethod
    def of(cls, config: Config, labels: Labels) -> "Scale":
        if config.task == "click":
            negatives = config.data.keep_negatives * config.data.logged_negatives.get("train", 1)
            return cls(math.log(labels.mean / (1 - labels.mean)), 1.0, math.log(negatives))
        return cls(labels.mean, labels.deviation or 1.0)


@dataclass(frozen=True)
class Scorer:
    model: Model
    tables: Tables
    scale: Scale
    device: torch.device
    impute: Callable[[np.ndarray], np.ndarray]
    """Gives codes with whatever stands in for their missing values."""
    crew: Crew = field(default_factory=Crew)

    def batch(self, codes: np.ndarray, presence: torch.Tensor | None = None) -> Batch:
        """The codes as the model meets them outside training, whose mode it leaves."""
        if self.model.training:
            self.model.eval()
        codes = self.impute(codes)
        with torch.no_grad():
            fetched = fetch(self.tables, codes, self.device)
        return Batch(to_device(codes, self.device), fetched, presence=presence)

    def score(self, codes: np.ndarray) -> np.ndarray:
        """A logit or a rating for each row."""
        parts, scores = range(0, len(codes), SCORING_ROWS // self.crew.size), [np.empty(0)]
        for first in range(0, len(parts), self.crew.size):  # Sharded tables are asked by one thread.
            batches = [
                self.batch(codes[at : at + parts.step]) for at in parts[first : first + self.crew.size]
            ]
            scores += self.crew.map(self._outputs, batches)
        return np.concatenate(scores) * self.scale.spread + (self.scale.centre + self.scale.correction)

    def _outputs(self, batch: Batch) -> np.ndarray:
        with torch.inference_mode():
            return self.model.heads(batch)[0].cpu().numpy()


def probabilities(logits: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-np.maximum(logits, -700)))
