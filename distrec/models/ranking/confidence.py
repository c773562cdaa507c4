"""How much each pair counts: counts, weights and recency become confidences."""

from dataclasses import dataclass

import numpy as np

_FAINTEST = 1e-6


@dataclass(frozen=True)
class Confidence:
    mean_weight: float
    """Of the training pairs, so that the unit of the weights does not matter."""
    half_life: float
    gain: float = 1.0
    """Set so that the training pairs' mean is `model.confidence`."""

    def extra(self, weights: np.ndarray, ages: np.ndarray | float) -> np.ndarray:
        """What a pair's confidence has above an unseen pair's 1. It is zero only where the weight is."""
        recency = np.exp2(-ages / self.half_life) if self.half_life else 1.0
        extra = self.gain * np.log2(1 + weights / self.mean_weight) * recency
        return (np.maximum(extra, _FAINTEST) * (weights > 0)).astype(np.float32)
