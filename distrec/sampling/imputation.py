"""Filling missing values in: the treatments that the CC-CC paper compares feature sampling with."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from distrec.data.shards import Block, first_rows
from distrec.features.crosses import cross_codes
from distrec.features.layout import UNKNOWN, Layout
from distrec.hashing import random_bits

SAMPLE_ROWS = 1 << 16


@dataclass(frozen=True)
class Imputer:
    layout: Layout
    donors: dict[str, np.ndarray]
    """By the field's index, the codes that a missing value is drawn from. Other fields stay Unknown."""

    @classmethod
    def fit(cls, layout: Layout, treatment: str, training: list[Block]) -> Self:
        if treatment == "unknown":
            return cls(layout, {})
        sample, donors = first_rows(training, SAMPLE_ROWS).codes, {}
        for field in layout.given("user", "item", "context"):
            seen = sample[:, field.slots][sample[:, field.slots] > UNKNOWN]
            if len(seen) and not field.is_vector:
                donors[str(field.index)] = {
                    "uniform": np.unique(seen),
                    "most_frequent": np.bincount(seen).argmax(0, keepdims=True),
                    "distribution": seen[:SAMPLE_ROWS],
                }[treatment].astype(np.int32)
        return cls(layout, donors)

    def __call__(self, codes: np.ndarray) -> np.ndarray:
        if not self.donors:
            return codes
        # A row's draws follow from its codes, so it scores the same in any batch.
        lots = codes.astype(np.uint64) @ random_bits(np.arange(self.layout.width), "row")
        codes = codes.copy()
        for index, donors in self.donors.items():
            first = codes[:, self.layout.fields[int(index)].start]
            missing = first == UNKNOWN
            first[missing] = donors[random_bits(lots[missing], index) % np.uint64(len(donors))]
        for cross in self.layout.features("cross"):
            codes[:, cross.slots] = cross_codes(cross.size, self.layout.parents(cross), codes)
        return codes
