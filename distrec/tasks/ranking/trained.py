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
from distrec.artifacts.tables import MappedMatrix, MappedTables, join_parts
from distrec.config import Config
from distrec.config.schema import entity_columns
from distrec.csr import csr_from_counts, row_of_entries
from distrec.evaluation.ranking import FACTOR_BLOCK, dot_products
from distrec.features.columns import picked
from distrec.inference.model import Encoded, TrainedModel
from distrec.inference.recommender import FoldIn
from distrec.inference.seen import write_seen
from distrec.models.base import load_weights, save_weights
from distrec.shards.prepared import Prepared
from distrec.tasks.ranking.models import OTHER_SIDE, build_prior
from distrec.tasks.ranking.models.base import FactorPrior
from distrec.tasks.ranking.models.batch import AutoencoderBatch, make_batch
from distrec.tasks.ranking.models.sources import Entities
from distrec.tasks.ranking.solver import Confidence, Solver

ENTITIES_AT_ONCE = 1 << 12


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
        self._calibration = ScoreAdjustment.of(manifest["calibration"])
        self._factors = {
            side: MappedMatrix(checksums, IN_BUNDLE.side(side).factors) for side in config.entities
        }
        self._priors, self._tables = {}, {}
        for side, other in OTHER_SIDE.items():
            prior = self._priors[side] = build_prior(
                config, self.encoder.layout, side, self.catalogues[other].trained
            )
            load_weights(prior.requires_grad_(False), BundlePaths(checksums.folder).side(side).weights)
            self._tables[side] = MappedTables(prior.input_specs, checksums, IN_BUNDLE.side(side).tables)
        self._encoders = {side: self.encoder.of_side(side) for side in config.entities}

    @staticmethod
    def gather(config: Config, prepared: Prepared, state: StatePaths, folder: BundlePaths) -> dict[str, Any]:
        interactions, saved = prepared.interactions, storage.read_json(state.score_adjustment)
        calibration = ScoreAdjustment.of(saved)
        for side, other in OTHER_SIDE.items():
            storage.copy(state.side(side), folder.side(side))
            specs = build_prior(config, prepared.layout, side, interactions.trained[other]).input_specs
            join_parts(specs, state.side_tables(side), folder.side(side).tables)
        write_seen(
            interactions,
            lambda pairs: calibration.confidence.extra(pairs.weights * (pairs.parts == 0), pairs.ages),
            folder.seen,
        )
        return {"calibration": saved}

    @property
    def factors(self) -> dict[str, np.ndarray]:
        return {side: matrix.whole() for side, matrix in self._factors.items()}

    @property
    def stored_columns(self) -> set[str]:
        return set(self.config.features)

    def encode(self, rows: pa.Table) -> Encoded:
        unknown = {}
        for side, catalogue in self.catalogues.items():
            numbers = catalogue.numbers_of(rows)
            unknown[self.config.entities[side].id] = int(
                ((numbers < 0) | (numbers >= catalogue.trained)).sum()
            )
        return Encoded([self.embed(side, rows) for side in self.catalogues], unknown)

    def score(self, inputs: list[np.ndarray]) -> np.ndarray:
        return np.einsum("ij,ij->i", *inputs).astype(np.float64)

    def embed(self, side: str, rows: pa.Table, fresh: FoldIn | None = None) -> np.ndarray:
        """A new entity is placed by its features. A trained one stays, unless fresh pairs move it."""
        catalogue = self.catalogues[side]
        numbers = catalogue.numbers_of(rows)
        vectors = self._factors[side].take(numbers.clip(min=0))
        described = not set(rows.column_names).isdisjoint(self.config.entities[side].features)
        new = np.flatnonzero((numbers < 0) | ((numbers >= catalogue.trained) & described))
        for start in range(0, len(new), ENTITIES_AT_ONCE):
            some = new[start : start + ENTITIES_AT_ONCE]
            no_pairs = csr_array((len(some), self.catalogues[OTHER_SIDE[side]].trained))
            vectors[some] = self._priors[side].place(self._feed(side, rows, some, no_pairs)).numpy()
        if side == "item":
            vectors[new] *= self._calibration.new_item_scale
            return vectors
        if fresh and len(fresh.rows):
            moved, extra = self._with_fresh(numbers, fresh)
            prior = self._priors[side]
            prior_terms = (
                prior.prior_terms(self._feed(side, rows, moved, extra))
                if prior.sources and len(moved)
                else None
            )
            vectors[moved] = self._solver.solve(extra, prior_terms).numpy()
            new = np.union1d(new, moved)
        vectors[new] += self._calibration.popularity * self._priors[side].mean.numpy()
        return vectors

    def all_items(self) -> np.ndarray:
        return self._factors["item"].whole()

    def score_matrix(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        return dot_products(users, items)

    @cached_property
    def _solver(self) -> Solver:
        trained = self.all_items()[: self.catalogues["item"].trained]
        return Solver(torch.from_numpy(trained), self._priors["user"].precision())

    def _feed(self, side: str, rows: pa.Table, chosen: np.ndarray, extra: csr_array) -> AutoencoderBatch:
        own = picked(rows, entity_columns(self.config, side), chosen)
        sources = self._priors[side].sources
        entities = Entities.of(sources, self._encoders[side], self.catalogues[side].completed(own), extra)
        return make_batch(sources, self._tables[side], entities, torch.device("cpu"))

    def _with_fresh(self, numbers: np.ndarray, fresh: FoldIn) -> tuple[np.ndarray, csr_array]:
        """The users who have fresh pairs with trained items, and all their pairs, the latest first."""
        confidence, catalogue = self._calibration.confidence, self.catalogues["item"]
        items = catalogue.index.find(fresh.item_keys)
        usable = (items >= 0) & (items < catalogue.trained)
        moved, rows = np.unique(fresh.rows[usable], return_inverse=True)
        weights = np.nan_to_num(fresh.weights[usable], nan=confidence.mean_weight)
        rows, items, weights = _merged(rows, items[usable], weights, np.add)

        seen = self.seen.by(numbers[moved])
        stored = [it[seen.data > 0] for it in (row_of_entries(seen), seen.indices, seen.data)]
        both = zip((rows, items, confidence.extra(weights, 0.0)), stored, strict=True)
        rows, items, extra = map(np.concatenate, both)
        rows, items, extra = _merged(rows, items, extra, np.maximum)
        return moved, csr_from_counts(
            np.bincount(rows, minlength=len(moved)), items, extra, catalogue.trained
        )


def _merged(rows: np.ndarray, items: np.ndarray, values: np.ndarray, how: np.ufunc) -> tuple[np.ndarray, ...]:
    """Each pair once, by row and then where it first came."""
    _, firsts, inverse = np.unique(
        rows.astype(np.int64) << 32 | items, return_index=True, return_inverse=True
    )
    merged = np.zeros(len(firsts))
    how.at(merged, inverse, values)
    order = np.lexsort((firsts, rows[firsts]))
    return rows[firsts[order]], items[firsts[order]], merged[order]
