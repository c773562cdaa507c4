"""The masks of each training step."""

from collections.abc import Callable

import numpy as np

from distrec.config import Sampling
from distrec.features.layout import Layout
from distrec.hashing import random_bits
from distrec.sampling.masks import Masks
from distrec.sampling.schedule import ratio_at, weights_at

# The paper samples the features of users and items. Context values go missing in service too, so their
# Unknown rows are trained as well, at this fraction of the ratio and without regard to importance.
CONTEXT_FRACTION = 0.25


class Sampler:
    """A row's masks follow from the seed, the step and the row's position in the global batch."""

    def __init__(self, layout: Layout, settings: Sampling, seed: int) -> None:
        self._layout, self._settings, self._seed = layout, settings, seed
        self._content = [field.index for field in layout.given("user", "item")]
        context = [field.index for field in layout.given("context")]
        ratio = 0.0 if settings.strategy == "none" else settings.max_ratio
        self._masks = {
            "cold": Masks([field.index for field in layout.ids], settings.cold_ratio),
            "content": Masks(self._content, ratio),
            "context": Masks(context, ratio * CONTEXT_FRACTION),
        }
        self._adaptive = settings.strategy == "adaptive" and bool(ratio and self._content)
        self.stage: tuple[int, list[float]] = (0, [])
        """The stage of adaptive sampling and its weights, which is all that it remembers."""

    def enter_stage(self, stage: int, importance_of: Callable[[list[int]], np.ndarray]) -> None:
        """At each new stage, adaptive sampling raises its ratio and asks what the model now relies on."""
        if self._adaptive and stage != self.stage[0]:
            self.return_to(stage, weights_at(stage, importance_of(self._content)).tolist())

    def return_to(self, stage: int, weights: list[float]) -> None:
        self.stage = (stage, weights)
        if stage:
            ratio = ratio_at(stage, self._settings.max_ratio)
            self._masks["content"] = Masks(self._content, ratio, np.array(weights))

    def hidden(self, step: int, positions: np.ndarray) -> np.ndarray:
        """Which fields [rows, fields] this step hides."""
        hidden = np.zeros((len(positions), len(self._layout.fields)), bool)
        for purpose, masks in self._masks.items():
            masks.draw(random_bits(positions, purpose, self._seed, step), hidden)
        return hidden
