"""A user's or an item's totals that were taken over the log's own rows, such as its count of clicks.

Whatever is known of an item beforehand, its mean label still strays from what that predicts: at least as far
as chance makes its few rows stray. A column that predicts the mean better than this has counted those rows.
"""

import numpy as np

from distrec.features.keys import MISSING
from distrec.features.values import Values
from distrec.inspection.cell_keys import is_numbers

FEWEST_IDS, MOST_LEFT, STANDARD_ERRORS = 30, 0.7, 4
LARGEST_COUNT = 1e9


def is_total_of_labels(values: Values, ids: np.ndarray, labels: np.ndarray) -> bool:
    if not isinstance(values, np.ndarray):
        return False
    # Small counts are drafted as categories, whose keys are the numbers themselves.
    numbers = values if is_numbers(values) else np.where(values == MISSING, np.nan, values)
    rows = (ids != MISSING) & (np.abs(numbers) < LARGEST_COUNT)
    codes = np.unique(ids[rows], return_inverse=True)[1]
    repeated = np.bincount(codes) > 1
    if repeated.sum() < FEWEST_IDS:
        return False
    counts, sums, squares, totals = (
        np.bincount(codes, it)[repeated] for it in (None, labels[rows], labels[rows] ** 2, numbers[rows])
    )
    means, own = sums / counts, totals / counts
    by_chance = (squares - sums * means) / (counts - 1)

    def too_close(*predictors: np.ndarray) -> bool:
        weights = np.sqrt(counts)
        design = np.column_stack([np.ones(len(counts)), 1 / counts, *predictors]) * weights[:, None]
        left = (means * weights - design @ np.linalg.lstsq(design, means * weights)[0]) ** 2
        shortfall = by_chance - left * len(counts) / (len(counts) - design.shape[1])
        proven = shortfall.sum() > STANDARD_ERRORS * np.linalg.norm(shortfall)
        return bool(proven and left.sum() < MOST_LEFT * by_chance.sum())

    # Some logs are made to have one click in so many rows, which needs no column to tell.
    return too_close(own, own / counts) and not too_close()
