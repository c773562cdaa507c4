"""A model with all else that turns codes into scores, and into each field's layer-wise relevance."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import safetensors.numpy
import torch

from distrec import storage
from distrec.artifacts.encoder import load_encoder
from distrec.artifacts.paths import WeightPaths
from distrec.config import Config
from distrec.distributed import Workers
from distrec.embeddings.tables import Tables
from distrec.features.encoder import Encoder
from distrec.features.labels import LabelStats
from distrec.features.layout import UNKNOWN, Layout
from distrec.hashing import random_bits
from distrec.models.base import Model
from distrec.models.blocks.batch import Batch, fetch, to_device
from distrec.models.blocks.lrp import explaining
from distrec.shards.prepared import Prepared
from distrec.shards.rows import EncodedRows, first_rows

# Imputed values are drawn from this many training rows.
SAMPLE_ROWS = 1 << 16
# Large enough to spread the cost of folding, and small enough to stay in a CPU's cache.
SCORING_ROWS = 8192
# A GPU takes as long to launch a batch's kernels as to run them on this many codes.
SCORING_CODES_ON_GPUS = 1 << 22


@dataclass(frozen=True)
class Imputer:
    """Fills missing values in, by the treatments that the CC-CC paper compares feature sampling with."""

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
        encoder = load_encoder(config, prepared.folder.encoder, {})
        if prepared.parent and not prepared.learns:
            return cls.load(encoder, prepared.parent.model)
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

    def save(self, folder: WeightPaths) -> None:
        storage.write_bytes(folder.imputation, safetensors.numpy.save(self.donors))

    @classmethod
    def load(cls, encoder: Encoder, folder: WeightPaths) -> Self:
        return cls(encoder.layout, safetensors.numpy.load(storage.read_bytes(folder.imputation)), encoder)

    def __call__(self, codes: np.ndarray) -> np.ndarray:
        if not (self.donors and self.encoder):
            return codes
        # A row's draws follow from its codes, so it scores the same in any batch.
        random_keys = codes.astype(np.uint64) @ random_bits(np.arange(self.layout.width), "row")
        codes = codes.copy()
        for index, donors in self.donors.items():
            first = codes[:, self.layout.fields[int(index)].start]
            missing = first == UNKNOWN
            first[missing] = donors[random_bits(random_keys[missing], index) % np.uint64(len(donors))]
        for cross in self.layout.features("cross"):
            codes[:, cross.slots] = self.encoder.derived(cross, codes)
        return codes


@dataclass(frozen=True)
class OutputTransform:
    """From a model's output to a logit or a rating, so that one default suits labels of any size."""

    centre: float
    spread: float
    correction: float = 0.0
    """Dropping negatives raised the odds in the training rows. Outside training, this lowers them again."""
    lowest: float | None = None
    highest: float | None = None
    """The range of the training rows' ratings."""

    @classmethod
    def of(cls, config: Config, labels: LabelStats) -> "OutputTransform":
        if config.task == "click":
            negatives = config.data.keep_negatives * config.data.logged_negatives.get("train", 1)
            return cls(math.log(labels.mean / (1 - labels.mean)), 1.0, math.log(negatives))
        return cls(labels.mean, labels.deviation or 1.0, lowest=labels.lowest, highest=labels.highest)

    def bounded(self, scores: np.ndarray) -> np.ndarray:
        return scores if self.lowest is None else scores.clip(self.lowest, self.highest)


@dataclass(frozen=True)
class Scorer:
    model: Model
    tables: Tables
    scale: OutputTransform
    device: torch.device
    impute: Callable[[np.ndarray], np.ndarray]
    """Gives codes with whatever stands in for their missing values."""

    @torch.no_grad()
    def batch(self, codes: np.ndarray, presence: torch.Tensor | None = None) -> Batch:
        """The codes as the model meets them outside training, whose mode it leaves."""
        if self.model.training:
            self.model.eval()
        codes = self.impute(codes)
        return Batch(to_device(codes, self.device), fetch(self.tables, codes, self.device), presence=presence)

    def score(self, codes: np.ndarray) -> np.ndarray:
        """A logit or a rating for each row."""
        return self.scale.bounded(self.unbounded_score(codes))

    @torch.no_grad()
    def unbounded_score(self, codes: np.ndarray) -> np.ndarray:
        """This also orders the rows that are past either end of the ratings' range."""
        size = self.batch_rows(codes.shape[1])
        batches = (self.batch(codes[at : at + size]) for at in range(0, len(codes), size))
        heads = (self.model.heads(batch)[0].cpu().numpy() for batch in batches)
        outputs = np.concatenate([np.empty(0), *heads])
        return outputs * self.scale.spread + (self.scale.centre + self.scale.correction)

    def batch_rows(self, width: int) -> int:
        """How many rows of this many codes are scored at once."""
        return max(SCORING_ROWS, SCORING_CODES_ON_GPUS // width if self.device.type == "cuda" else 0)


def relevance(scorer: Scorer, layout: Layout, codes: np.ndarray) -> torch.Tensor:
    """Signed relevance [rows, fields]. With what the biases account for, a row's sums to its output."""
    presence = torch.ones(len(codes), len(layout.fields), device=scorer.device, requires_grad=True)
    batch = scorer.batch(codes, presence)
    with torch.enable_grad(), explaining():
        return torch.autograd.grad(scorer.model.heads(batch)[0].sum(), presence)[0]


def local_rows(rows: EncodedRows, layout: Layout, workers: Workers) -> EncodedRows:
    """This worker's shard. Sharded tables need as many rows from every worker, so the last are padded."""
    size = -(-len(rows) // workers.count)
    return rows[workers.rank * size :][:size].padded(layout, size)


def importance(
    scorer: Scorer, layout: Layout, rows: EncodedRows, workers: Workers, fields: list[int]
) -> np.ndarray:
    """The paper's l_f: each field's share of the absolute relevance, over all workers' rows."""
    by_field = relevance(scorer, layout, rows.codes)
    for made in layout.fields:
        if made.parents:  # Hiding any parent hides it, so they share its relevance.
            by_field[:, made.parents] += by_field[:, made.index, None] / len(made.parents)
    totals = workers.all_reduce(to_device(rows.weights, scorer.device) @ by_field.abs())
    shares = np.nan_to_num(totals.cpu().numpy().astype(np.float64)[fields], posinf=0) + 1e-12
    shares = shares / shares.sum() + 1e-5
    return shares / shares.sum()
