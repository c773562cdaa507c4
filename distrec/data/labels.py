"""What is known of the training labels as a whole."""

from dataclasses import dataclass, replace

import numpy as np

from distrec.config import Config
from distrec.errors import InputError


@dataclass(frozen=True)
class Labels:
    """Weighted sums over a part's labels."""

    weight: float = 0.0
    total: float = 0.0
    squares: float = 0.0
    lowest: float | None = None
    highest: float | None = None
    """None where there are no rows, or where an earlier version did not keep them."""

    @classmethod
    def of(cls, labels: np.ndarray, weights: np.ndarray) -> "Labels":
        weighted = weights.astype(np.float64) * labels
        sums = (weights.sum(dtype=np.float64), weighted.sum(), (weighted * labels).sum())
        return cls(*map(float, (*sums, *((labels.min(), labels.max()) if len(labels) else ()))))

    def __add__(self, other: "Labels") -> "Labels":
        sums = (self.weight + other.weight, self.total + other.total, self.squares + other.squares)
        return Labels(*sums, self.lowest, self.highest).widened(other.lowest, other.highest)

    def widened(self, *labels: float | None) -> "Labels":
        """The same sums, with a range that takes in these labels."""
        ends = [label for label in (self.lowest, self.highest, *labels) if label is not None]
        return replace(self, lowest=min(ends, default=None), highest=max(ends, default=None))

    def check_learnable(self, config: Config) -> None:
        if config.data.keep_negatives < 1 and self.total == self.weight and not config.train.warm_start:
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
