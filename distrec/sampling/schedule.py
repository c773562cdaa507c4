"""The schedule of adaptive feature sampling: equations 2 and 3 of the CC-CC paper."""

import math

import numpy as np

RAMP_STAGES = 20
FIRST_RATIO = 0.1
SPARING = 0.1


def stage_at(step: int, steps_per_epoch: int, epochs: int) -> int:
    """The paper's epoch e, from 1. A run of under 20 epochs goes through all 20 stages, faster."""
    return 1 + max(step // steps_per_epoch, step * RAMP_STAGES // (steps_per_epoch * epochs))


def ratio_at(stage: int, max_ratio: float) -> float:
    first = min(FIRST_RATIO, max_ratio)
    return min(max_ratio, first + stage * (max_ratio - first) / RAMP_STAGES)


def weights_at(stage: int, importance: np.ndarray) -> np.ndarray:
    """Each field's chance to be drawn: its importance, except that early stages spare the most important."""
    threshold = 1.1 / (1 + math.exp(3 - stage)) * importance.max()
    weights = np.where(importance > threshold, SPARING * importance, importance)
    return weights / weights.sum()
