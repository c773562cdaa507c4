"""Filling missing values in: the treatments that the CC-CC paper compares feature sampling with."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import safetensors.numpy

from distrec import storage
from distrec.config import Config
from distrec.data.prepared import Prepared
from distrec.data.shards import first_rows
from distrec.features.encoder import Encoder, load_encoder
from distrec.features.layout import UNKNOWN, Layout
from distrec.hashing import random_bits

SAMPLE_ROWS = 1 << 16
IMPUTATION = "imputation.safetensors"


@dataclass(frozen=True)
class Imputer:
    layout: Layout
    donors: dict[str, np.ndarray]
    """By the field's index, the codes that a missing value is drawn from. Other fields stay Unknown."""
    encoder: Encoder | None = None
    """Makes the crosses of what has been filled in."""

    @classmethod
    def fit(cls, config: Config, prepared: Prepared) -> Self:
        layout, treatment = prepared.layout, config.sampling.impute
        if treatment == "unknown":
            return cls(layout, {})
        encoder = load_encoder(config, prepared.encoder_folder, {})
        if prepared.earlier and not prepared.learns:
            return cls.load(encoder, prepared.earlier.model)
        sample, donors = first_rows(prepared.parts["train"], SAMPLE_ROWS).codes, {}
        for field in layout.given("user", "item", "context"):
            seen = sample[:, field.slots][sample[:, field.slots] > UNKNOWN]
            if len(seen) and not field.is_vector:
                donors[str(field.index)] = {
                    "uniform": np.unique(seen),
                    "most_frequent": np.bincount(seen).argmax(0, keepdims=True),
                    "distribution": seen[:SAMPLE_ROWS],
                }[treatment].astype(np.int32)
        return cls(layout, donors, encoder)

    def save(self, folder: str) -> None:
        storage.write_bytes(f"{folder}/{IMPUTATION}", safetensors.numpy.save(self.donors))

    @classmethod
    def load(cls, encoder: Encoder, folder: str) -> Self:
        return cls(
            encoder.layout, safetensors.numpy.load(storage.read_bytes(f"{folder}/{IMPUTATION}")), encoder
        )

    def __call__(self, codes: np.ndarray) -> np.ndarray:
        if not (self.donors and self.encoder):
            return codes
        # A row's draws follow from its codes, so it scores the same in any batch.
        lots = codes.astype(np.uint64) @ random_bits(np.arange(self.layout.width), "row")
        codes = codes.copy()
        for index, donors in self.donors.items():
            first = codes[:, self.layout.fields[int(index)].start]
            missing = first == UNKNOWN
            first[missing] = donors[random_bits(lots[missing], index) % np.uint64(len(donors))]
        for cross in self.layout.features("cross"):
            codes[:, cross.slots] = self.encoder.derived(cross, codes)
        return codes
