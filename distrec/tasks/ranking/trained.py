"""A ranking model, whose score is the dot product of a user's and an item's factors."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from scipy.sparse import csr_array

from distrec import storage
from distrec.artifacts.paths import IN_BUNDLE, BundlePaths, StatePaths, WeightPaths
from distrec.artifacts.tables import MappedMatrix, MappedTables, join_tables
from distrec.config import Config
from distrec.config.schema import entity_columns
from distrec.csr import csr_from_counts, row_of_entries
from distrec.evaluation.ranking import FACTOR_BLOCK, dot_products
from distrec.features.parsing.columns import picked
from distrec.inference.model import Encoded, TrainedModel
from distrec.inference.recommender import FoldIn
from distrec.inference.seen import write_seen
from distrec.models.base import load_weights, save_weights
from distrec.shards.prepared import Prepared
from distrec.tasks.ranking.models import OTHER_SIDE, build_prior
from distrec.tasks.ranking.models.base import FactorPrior
from distrec.tasks.ranking.models.batch import ENTITY_BATCH_SIZE, AutoencoderBatch, make_batch
from distrec.tasks.ranking.models.sources import Entities
from distrec.tasks.ranking.solver import Confidence, Solver


@dataclass(frozen=True)
class ScoreAdjustment:
    confidence: Confidence
    new_item_scale: float
    popularity: float
    """How much of the average user is added to every user."""

    def save(self, folder: StatePaths) -> None:
        storage.write_json(folder.score_adjustment, asdict(self))

    @classmethod
    def of(cls, saved: dict[str, Any]) -> "ScoreAdjustment":
        return cls(Confidence(**saved["confidence"]), saved["new_item_scale"], saved["popularity"])


def save_prior(prior: FactorPrior, factors: torch.Tensor, folder: WeightPaths) -> None:
    """Save what every worker has a copy of."""
    save_weights(prior, folder.weights)
    with storage.open_file(folder.factors, "wb") as file:
        np.save(file, factors.numpy())


class FactorisedModel(TrainedModel):
    block = FACTOR_BLOCK

    def __init__(self, config: Config, manifest: dict[str, Any], checksums: storage.Checksums) -> None:
        super().__init__(config, manifest, checksums)
        self._adjustment = ScoreAdjustment.of(manifest["calibration"])
        self._factors, self._priors, self._tables, self._encoders = {}, {}, {}, {}
        for side, other in OTHER_SIDE.items():
            self._factors[side] = MappedMatrix(checksums, IN_BUNDLE.side(side).factors)
            prior = build_prior(config, self.encoder.layout, side, self.catalogues[other].trained)
            load_weights(prior.requires_grad_(False), BundlePaths(checksums.folder).side(side).weights)
            self._tables[side] = MappedTables(prior.input_specs, checksums, IN_BUNDLE.side(side).tables)
            self._priors[side], self._encoders[side] = prior, self.encoder.of_side(side)

    @staticmethod
    def gather(config: Config, prepared: Prepared, state: StatePaths, folder: BundlePaths) -> dict[str, Any]:
        interactions, saved = prepared.interactions, storage.read_json(state.score_adjustment)
        extra = ScoreAdjustment.of(saved).confidence.extra
        for side, other in OTHER_SIDE.items():
            storage.copy(state.side(side), folder.side(side))
            specs = build_prior(config, prepared.layout, side, interactions.trained[other]).input_specs
            join_tables(specs, state.side_tables(side), folder.side(side).tables)
        write_seen(
            interactions, lambda pairs: extra(pairs.weights * (pairs.parts == 0), pairs.ages), folder.seen
        )
        return {"calibration": saved}

    @property
    def factors(self) -> dict[str, np.ndarray]:
        return {side: matrix.whole() for side, matrix in self._factors.items()}

    @property
    def stored_columns(self) -> set[str]:
        return set(self.config.features)

    def is_new(self, side: str, rows: pa.Table) -> np.ndarray:
        """Which of the rows' users or items had no training pairs."""
        numbers = self.catalogues[side].numbers_of(rows)
        return (numbers < 0) | (numbers >= self.catalogues[side].trained)

    def encode(self, rows: pa.Table) -> Encoded:
        entities = self.config.entities
        unknown = {entities[side].id: int(self.is_new(side, rows).sum()) for side in self.catalogues}
        return Encoded([self.embed(side, rows) for side in self.catalogues], unknown)

    def score(self, inputs: list[np.ndarray]) -> np.ndarray:
        return np.einsum("ij,ij->i", *inputs).astype(np.float64)

    def embed(self, side: str, rows: pa.Table, fold_in: FoldIn | None = None) -> np.ndarray:
        """A new entity is placed by its features. A trained one stays, unless folded-in pairs move it."""
        catalogue = self.catalogues[side]
        numbers = catalogue.numbers_of(rows)
        vectors = self._factors[side].take(numbers.clip(min=0))
        described = not set(rows.column_names).isdisjoint(self.config.entities[side].features)
        new = np.flatnonzero((numbers < 0) | ((numbers >= catalogue.trained) & described))
        for start in range(0, len(new), ENTITY_BATCH_SIZE):
            batch = new[start : start + ENTITY_BATCH_SIZE]
            no_pairs = csr_array((len(batch), self.catalogues[OTHER_SIDE[side]].trained))
            vectors[batch] = self._priors[side].place(self._batch_of(side, rows, batch, no_pairs)).numpy()
        if side == "item":
            vectors[new] *= self._adjustment.new_item_scale
            return vectors
        if fold_in and len(fold_in.rows):
            moved, extra = self._with_fold_in(numbers, fold_in)
            prior, prior_terms = self._priors[side], None
            if prior.sources and len(moved):
                prior_terms = prior.prior_terms(self._batch_of(side, rows, moved, extra))
            vectors[moved] = self._solver.solve(extra, prior_terms).numpy()
            new = np.union1d(new, moved)
        vectors[new] += self._adjustment.popularity * self._priors[side].mean.numpy()
        return vectors

    def all_items(self) -> np.ndarray:
        return self._factors["item"].whole()

    def score_matrix(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        return dot_products(users, items)

    @cached_property
    def _solver(self) -> Solver:
        trained = self.all_items()[: self.catalogues["item"].trained]
        return Solver(torch.from_numpy(trained), self._priors["user"].precision())

    def _batch_of(self, side: str, rows: pa.Table, chosen: np.ndarray, extra: csr_array) -> AutoencoderBatch:
        given = picked(rows, entity_columns(self.config, side), chosen)
        sources = self._priors[side].sources
        entities = Entities.of(sources, self._encoders[side], self.catalogues[side].completed(given), extra)
        return make_batch(sources, self._tables[side], entities, torch.device("cpu"))

    def _with_fold_in(self, numbers: np.ndarray, fold_in: FoldIn) -> tuple[np.ndarray, csr_array]:
        """The users who have folded-in pairs with trained items, and all their pairs, the latest first."""
        confidence, catalogue = self._adjustment.confidence, self.catalogues["item"]
        items = catalogue.index.find(fold_in.item_keys)
        usable = (items >= 0) & (items < catalogue.trained)
        moved, rows = np.unique(fold_in.rows[usable], return_inverse=True)
        weights = np.nan_to_num(fold_in.weights[usable], nan=confidence.mean_weight)
        rows, items, weights = _merged(rows, items[usable], weights, np.add)

        seen = self.seen.by(numbers[moved])
        stored = [column[seen.data > 0] for column in (row_of_entries(seen), seen.indices, seen.data)]
        both = zip((rows, items, confidence.extra(weights, 0.0)), stored, strict=True)
        rows, items, extra = map(np.concatenate, both)
        rows, items, extra = _merged(rows, items, extra, np.maximum)
        counts = np.bincount(rows, minlength=len(moved))
        return moved, csr_from_counts(counts, items, extra, catalogue.trained)


def _merged(rows: np.ndarray, items: np.ndarray, values: np.ndarray, how: np.ufunc) -> tuple[np.ndarray, ...]:
    """Each pair once, by row and then where it first came."""
    keys = rows.astype(np.int64) << 32 | items
    _, firsts, inverse = np.unique(keys, return_index=True, return_inverse=True)
    merged = np.zeros(len(firsts))
    how.at(merged, inverse, values)
    order = np.lexsort((firsts, rows[firsts]))
    return rows[firsts[order]], items[firsts[order]], merged[order]
