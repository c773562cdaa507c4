"""The masks of each training step."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from distrec.config import Sampling
from distrec.features.layout import Layout
from distrec.hashing import random_bits
from distrec.sampling.masks import Masks
from distrec.sampling.schedule import ratio_at, weights_at

# The paper samples the features of users and items. Context values go missing in service too, so their
# Unknown rows are trained as well, at this fraction of the ratio and without regard to importance.
CONTEXT_FRACTION = 0.25
# How often a stage hid each field is worked out from this many draws of its masks.
REPLAYED_ROWS = 1024

Stage = tuple[int, list[float]]
"""A stage of adaptive sampling, and its weights."""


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
            earlier = [it for it in self._stages() if it[0] < stage]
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

    def schedule(self) -> dict[str, Any]:
        """The adaptive stages so far: each one's ratio and, by field, the share of its values hidden."""
        stages = self._stages()
        shares = np.zeros((len(stages), len(self._layout.fields)))
        for own, (stage, weights) in zip(shares, stages, strict=True):
            hidden = np.zeros((REPLAYED_ROWS, len(own)), bool)
            self._masks_at(stage, weights).draw(random_bits(np.arange(REPLAYED_ROWS), stage), hidden)
            own[:] = hidden.mean(0).round(3)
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
