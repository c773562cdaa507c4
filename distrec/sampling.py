"""Feature sampling: hiding values and IDs in training, so that a model learns to do without them.

Adaptive sampling's schedule follows equations 2 and 3 of the CC-CC paper.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np

from distrec.config import Sampling
from distrec.features.layout import UNKNOWN, Layout
from distrec.hashing import GOLDEN, random_bits, random_shares, scramble

# Weights are rounded to this many levels, so that the last bits of a sum over workers change no mask.
_LEVELS = 1 << 14
# Up to this many fields, passing over all of them for each draw is quicker than a tree.
MAX_SCANNED_FIELDS = 256

# The paper samples the features of users and items. Context values go missing in service too, so their
# Unknown rows are trained as well, at this fraction of the ratio and without regard to importance.
CONTEXT_FRACTION = 0.25
# How often a stage hid each field is worked out from this many draws of its masks.
REPLAYED_ROWS = 1024
# The adaptive ratio rises from the first over this many stages. A spared field keeps this much of its weight.
RAMP_STAGES, FIRST_RATIO, SPARING = 20, 0.1, 0.1

Stage = tuple[int, list[float]]
"""A stage of adaptive sampling, and its weights."""


class Masks:
    """A row loses Binomial(fields, rate) of the fields, drawn by weight without replacement.

    With equal weights, that is an independent coin for each value.
    """

    def __init__(self, fields: list[int], rate: float, weights: np.ndarray | None = None) -> None:
        self._fields = np.array(fields, np.int64)
        weights = np.ones(len(fields)) if weights is None else weights
        self._weights = np.maximum(np.rint(weights / weights.sum() * _LEVELS), 1).astype(np.int32)
        self._count_odds = _binomial_cdf(len(fields), rate)

    def draw(self, keys: np.ndarray, hidden: np.ndarray) -> None:
        """Mark the lost fields in `hidden` [rows, all fields]. A row's draw follows from its uint64 key."""
        draw = _draw if len(self._fields) <= MAX_SCANNED_FIELDS else _draw_from_tree
        draw(keys, self._count_odds, self._weights, self._fields, hidden)


class Sampler:
    """A row's masks follow from the seed, the step and the row's position in the global batch."""

    def __init__(self, layout: Layout, settings: Sampling, seed: int) -> None:
        self._layout, self._settings, self._seed = layout, settings, seed
        self._content = [field.index for field in layout.content]
        context = sorted({field.index for field in layout.given("context")} - set(self._content))
        ratio = 0.0 if settings.strategy == "none" else settings.max_ratio
        self._masks = {
            "cold": Masks([field.index for field in layout.ids], settings.cold_ratio),
            "content": Masks(self._content, ratio),
            "context": Masks(context, ratio * CONTEXT_FRACTION),
        }
        self._adaptive = settings.strategy == "adaptive" and bool(ratio and self._content)
        self.stage: tuple[int, list[float], Sequence[Stage]] = (0, [], ())
        """The stage of adaptive sampling, its weights and the stages before it: all that it remembers."""

    def enter_stage(self, stage: int, importance_of: Callable[[list[int]], np.ndarray]) -> None:
        """At each new stage, adaptive sampling raises its ratio and asks what the model now relies on."""
        if self._adaptive and stage != self.stage[0]:
            earlier = [past for past in self._stages() if past[0] < stage]
            self.return_to(stage, weights_at(stage, importance_of(self._content)).tolist(), earlier)

    def return_to(self, stage: int, weights: list[float], earlier: Sequence[Stage] = ()) -> None:
        self.stage = (stage, weights, earlier)
        if stage:
            self._masks["content"] = self._masks_at(stage, weights)

    def hidden(self, step: int, positions: np.ndarray) -> np.ndarray:
        """Which fields [rows, fields] this step hides."""
        hidden = np.zeros((len(positions), len(self._layout.fields)), bool)
        for purpose, masks in self._masks.items():
            masks.draw(random_bits(positions, purpose, self._seed, step), hidden)
        return hidden

    def make_ids_new(self, codes: np.ndarray, step: int, positions: np.ndarray) -> None:
        """Hide IDs but not their counters, as for an item that has appeared since training."""
        ratios = self._settings.new_user_ratio, self._settings.new_item_ratio
        for field, ratio in zip(self._layout.ids, ratios, strict=False):
            if ratio:
                codes[random_shares(positions, "new", field.side, self._seed, step) < ratio, field.start] = (
                    UNKNOWN
                )

    def schedule(self) -> dict[str, Any]:
        """The adaptive stages so far: each one's ratio and, by field, the share of its values hidden."""
        stages = self._stages()
        shares = np.zeros((len(stages), len(self._layout.fields)))
        for row, (stage, weights) in enumerate(stages):
            hidden = np.zeros((REPLAYED_ROWS, shares.shape[1]), bool)
            self._masks_at(stage, weights).draw(random_bits(np.arange(REPLAYED_ROWS), stage), hidden)
            shares[row] = hidden.mean(0).round(3)
        return {
            "stages": [stage for stage, _ in stages],
            "ratios": [ratio_at(stage, self._settings.max_ratio) for stage, _ in stages],
            "hidden": {self._layout.fields[index].name: shares[:, index].tolist() for index in self._content},
        }

    def _stages(self) -> list[Stage]:
        stage, weights, earlier = self.stage
        return [*earlier, (stage, weights)] if stage else []

    def _masks_at(self, stage: int, weights: list[float]) -> Masks:
        return Masks(self._content, ratio_at(stage, self._settings.max_ratio), np.array(weights))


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


def _binomial_cdf(count: int, rate: float) -> np.ndarray:
    """P(X <= k) for k below the count."""
    if rate == 0:
        return np.ones(count)
    factorials, k = np.array([math.lgamma(n + 1) for n in range(count + 1)]), np.arange(count)
    choices = factorials[count] - factorials[k] - factorials[count - k]
    return np.cumsum(np.exp(choices + k * math.log(rate) + (count - k) * math.log1p(-rate)))


@numba.njit(cache=True, nogil=True)
def _draw(
    keys: np.ndarray, count_odds: np.ndarray, weights: np.ndarray, fields: np.ndarray, hidden: np.ndarray
) -> None:
    # The loops over fields have no branches, so that they compile to a few vector instructions.
    size = len(weights)
    all_ends, ends = np.cumsum(weights).astype(np.int32), np.empty(size, np.int32)
    for row, key in enumerate(keys):
        chance, count = (scramble(key) >> np.uint64(11)) / 2.0**53, 0
        for at in range(size):
            count += count_odds[at] <= chance
            ends[at] = all_ends[at]
        for _ in range(count):
            key += GOLDEN
            point = np.int32((scramble(key) >> np.uint64(32)) * np.uint64(ends[size - 1]) >> np.uint64(32))
            chosen = np.int32(0)
            for at in range(size):
                chosen = np.int32(chosen + np.int32(ends[at] <= point))
            weight = weights[chosen]
            for at in range(size):
                ends[at] -= weight if ends[at] > point else np.int32(0)
            hidden[row, fields[chosen]] = True


@numba.njit(cache=True, nogil=True)
def _draw_from_tree(
    keys: np.ndarray, count_odds: np.ndarray, weights: np.ndarray, fields: np.ndarray, hidden: np.ndarray
) -> None:
    """The draws of `_draw`, each in logarithmic time. Node n of the tree sums its children 2n and 2n + 1."""
    leaves = 1
    while leaves < len(weights):
        leaves *= 2
    whole = np.zeros(2 * leaves, np.int32)
    for at, weight in enumerate(weights):
        whole[leaves + at] = weight
    for node in range(leaves - 1, 0, -1):
        whole[node] = whole[2 * node] + whole[2 * node + 1]
    for row, key in enumerate(keys):
        chance, tree = (scramble(key) >> np.uint64(11)) / 2.0**53, whole.copy()
        for _ in range(np.sum(count_odds <= chance)):
            key += GOLDEN
            point, node = np.int64((scramble(key) >> np.uint64(32)) * np.uint64(tree[1]) >> np.uint64(32)), 1
            while node < leaves:
                right = tree[2 * node] <= point
                point -= tree[2 * node] * right
                node = 2 * node + right
            hidden[row, fields[node - leaves]] = True
            weight = tree[node]
            while node:
                tree[node] -= weight
                node //= 2
