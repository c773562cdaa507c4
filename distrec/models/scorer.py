"""A model with all else that turns codes into scores."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from distrec.config import Config
from distrec.data.labels import Labels
from distrec.embeddings.tables import Tables
from distrec.models.base import Model
from distrec.models.blocks.batch import Batch, fetch, to_device

# Large enough to spread the cost of folding, and small enough to stay in a CPU's cache.
SCORING_ROWS = 8192
# A GPU takes as long to launch a batch's kernels as to run them on this many codes.
SCORING_CODES_ON_GPUS = 1 << 22


@dataclass(frozen=True)
class Scale:
    """From a model's output to a logit or a rating, so that one default suits labels of any size."""

    centre: float
    spread: float
    correction: float = 0.0
    """Dropping negatives raised the odds in the training rows. Outside training, this lowers them again."""
    lowest: float | None = None
    highest: float | None = None
    """The range of the training rows' ratings."""

    @classmethod
    def of(cls, config: Config, labels: Labels) -> "Scale":
        if config.task == "click":
            negatives = config.data.keep_negatives * config.data.logged_negatives.get("train", 1)
            return cls(math.log(labels.mean / (1 - labels.mean)), 1.0, math.log(negatives))
        return cls(labels.mean, labels.deviation or 1.0, lowest=labels.lowest, highest=labels.highest)

    def bounded(self, scores: np.ndarray) -> np.ndarray:
        return scores if self.lowest is None else scores.clip(self.lowest, self.highest)


@dataclass(frozen=True)
class Scorer:
    model: Model
    tables: Tables
    scale: Scale
    device: torch.device
    impute: Callable[[np.ndarray], np.ndarray]
    """Gives codes with whatever stands in for their missing values."""

    @torch.no_grad()
    def batch(self, codes: np.ndarray, presence: torch.Tensor | None = None) -> Batch:
        """The codes as the model meets them outside training, whose mode it leaves."""
        if self.model.training:
            self.model.eval()
        codes = self.impute(codes)
        return Batch(to_device(codes, self.device), fetch(self.tables, codes, self.device), presence=presence)

    def score(self, codes: np.ndarray) -> np.ndarray:
        """A logit or a rating for each row."""
        return self.scale.bounded(self.unbounded_score(codes))

    @torch.no_grad()
    def unbounded_score(self, codes: np.ndarray) -> np.ndarray:
        """This also orders the rows that are past either end of the ratings' range."""
        size = self.batch_rows(codes.shape[1])
        batches = (self.batch(codes[at : at + size]) for at in range(0, len(codes), size))
        outputs = np.concatenate([np.empty(0), *(self.model.heads(it)[0].cpu().numpy() for it in batches)])
        return outputs * self.scale.spread + (self.scale.centre + self.scale.correction)

    def batch_rows(self, width: int) -> int:
        """How many rows of this many codes are scored at once."""
        return max(SCORING_ROWS, SCORING_CODES_ON_GPUS // width if self.device.type == "cuda" else 0)


def probabilities(logits: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-np.maximum(logits, -700)))
