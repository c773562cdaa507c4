"""Target encoding: the smoothed mean label and the count of a user's or an item's training rows.

Training rows fall into folds, and a row is encoded from the other folds alone. So no row sees its own label,
and the model learns how far an encoding can be trusted. Held-out and scored rows see all folds.
"""

from dataclasses import dataclass

import numpy as np

from distrec.features.layout import UNKNOWN
from distrec.features.numeric import vector_slots

FOLDS = 8
# A rate is shrunk towards the mean by these amounts of evidence. The model weighs the results.
PRIORS = (1.0, 8.0)
WIDTH = 2 + len(PRIORS)


@dataclass(frozen=True)
class TargetEncoding:
    totals: np.ndarray
    """[keys, 2]: the rows' weight, in units of the mean weight, and its product with their centred labels."""
    mean: float
    deviation: float
    clicks: bool
    size: int = 2

    def slots(self, keys: np.ndarray, left_out: np.ndarray | float = 0.0) -> np.ndarray:
        """`left_out` [rows, 2] is each row's own fold's part of its totals."""
        sums = self.totals[keys] - left_out
        known = (keys != UNKNOWN) & (sums[:, 0] > 1e-4 * self.totals[keys, 0])
        weight, surplus = sums[known].T.astype(np.float64)
        if self.clicks:  # The log of the odds' ratio to the mean odds. A prior of 1 is worth about one click.
            evidence = weight * self.deviation**2
            clicks, skips = evidence + surplus * (1 - self.mean), evidence - surplus * self.mean
            rates = [np.log((clicks.clip(0) + prior) / (skips.clip(0) + prior)) for prior in PRIORS]
        else:
            rates = [surplus / self.deviation / (weight + 4 * prior) for prior in PRIORS]
        return vector_slots(known, np.stack([np.log1p(weight) / 4, *rates], axis=1))
