"""What is known of the training labels as a whole."""

from dataclasses import dataclass

import numpy as np

from distrec.config import Config
from distrec.errors import InputError


@dataclass(frozen=True)
class Labels:
    """Weighted sums over a part's labels."""

    weight: float = 0.0
    total: float = 0.0
    squares: float = 0.0

    @classmethod
    def of(cls, labels: np.ndarray, weights: np.ndarray) -> "Labels":
        weighted = weights.astype(np.float64) * labels
        return cls(
            float(weights.sum(dtype=np.float64)), float(weighted.sum()), float((weighted * labels).sum())
        )

    def __add__(self, other: "Labels") -> "Labels":
        return Labels(self.weight + other.weight, self.total + other.total, self.squares + other.squares)

    def check_learnable(self, config: Config) -> None:
        if config.data.keep_negatives < 1 and self.total == self.weight:
            raise InputError("data.keep_negatives leaves no unclicked training row. Raise it.")
        if self.weight == 0:
            raise InputError(f"Every training row has a weight of zero in {config.data.weight!r}.")
        if config.task == "click" and self.mean in (0, 1) and not config.train.warm_start:
            raise InputError(
                f"The label {config.data.label!r} is {self.mean:g} in every training row. "
                "A click model needs both clicked and unclicked rows."
            )

    @property
    def mean(self) -> float:
        return self.total / self.weight

    @property
    def deviation(self) -> float:
        return max(self.squares / self.weight - self.mean**2, 0.0) ** 0.5
