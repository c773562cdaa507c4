"""A ranking model, whose score is the dot product of a user's and an item's factors."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from scipy.sparse import csr_array

from distrec import storage
from distrec.config import Config
from distrec.data.prepared import Prepared
from distrec.data.sources import entity_columns
from distrec.embeddings.files import join_parts
from distrec.embeddings.mapped import MappedMatrix, MappedTables
from distrec.evaluation.top_k import FACTOR_BLOCK, dot_products
from distrec.features.columns import picked
from distrec.inference.recommender import Fresh
from distrec.inference.seen import SEEN, write_seen
from distrec.inference.trained import Encoded, TrainedModel
from distrec.inference.weights import TABLES, load_weights, save_weights
from distrec.models.ranking import OTHER_SIDE, build_side
from distrec.models.ranking.base import Side
from distrec.models.ranking.confidence import Confidence
from distrec.models.ranking.feeding import Feed, feed
from distrec.models.ranking.solver import Solver
from distrec.models.ranking.sources import Entities, row_of_entries, rows_of

_FACTORS, _CALIBRATION = "factors.npy", "calibration.json"
ENTITIES_AT_ONCE = 1 << 12


@dataclass(frozen=True)
class Calibration:
    confidence: Confidence
    new_item_scale: float
    popularity: float
    """How much of the average user is added to every user."""

    def save(self, folder: str) -> None:
        storage.write_json(f"{folder}/{_CALIBRATION}", asdict(self))

    @classmethod
    def of(cls, saved: dict[str, Any]) -> "Calibration":
        return cls(Confidence(**saved["confidence"]), saved["new_item_scale"], saved["popularity"])


def save_side(prior: Side, factors: torch.Tensor, folder: str) -> None:
    """Save what every worker has a copy of."""
    save_weights(prior, folder)
    with storage.open_file(f"{folder}/{_FACTORS}", "wb") as file:
        np.save(file, factors.numpy())


class FactorisedModel(TrainedModel):
    block = FACTOR_BLOCK

    def __init__(self, config: Config, manifest: dict[str, Any], checksums: storage.Checksums) -> None:
        super().__init__(config, checksums)
        self._calibration = Calibration.of(manifest["calibration"])
        self._factors = {side: MappedMatrix(checksums, f"{side}/{_FACTORS}") for side in config.entities}
        self._priors, self._tables = {}, {}
        for side, other in OTHER_SIDE.items():
            prior = self._priors[side] = build_side(
                config, self.encoder.layout, side, self.catalogues[other].trained
            )
            load_weights(prior.requires_grad_(False), f"{checksums.folder}/{side}")
            self._tables[side] = MappedTables(prior.input_specs, checksums, f"{side}/{TABLES}")
        self._encoders = {side: self.encoder.of_side(side) for side in config.entities}

    @staticmethod
    def gather(config: Config, prepared: Prepared, weights_folder: str, folder: str) -> dict[str, Any]:
        """Write this kind's files into a bundle, and give its part of the manifest."""
        directory, saved = prepared.directory, storage.read_json(f"{weights_folder}/{_CALIBRATION}")
        calibration = Calibration.of(saved)
        for side, other in OTHER_SIDE.items():
            storage.copy(f"{weights_folder}/{side}", f"{folder}/{side}")
            specs = build_side(config, prepared.layout, side, directory.trained[other]).input_specs
            join_parts(specs, f"{weights_folder}/{side}-{TABLES}", f"{folder}/{side}/{TABLES}")
        write_seen(
            directory,
            lambda pairs: calibration.confidence.extra(pairs.weights * (pairs.parts == 0), pairs.ages),
            f"{folder}/{SEEN}",
        )
        return {"calibration": saved}

    @property
    def factors(self) -> dict[str, np.ndarray]:
        """By side, in the catalogue's order."""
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
        return Encoded([self.represent(side, rows) for side in self.catalogues], unknown)

    def score(self, inputs: list[np.ndarray]) -> np.ndarray:
        return np.einsum("ij,ij->i", *inputs).astype(np.float64)

    def represent(self, side: str, rows: pa.Table, fresh: Fresh | None = None) -> np.ndarray:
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
            pulls = (
                prior.pulls(self._feed(side, rows, moved, extra)) if prior.sources and len(moved) else None
            )
            vectors[moved] = self._solver.solve(extra, pulls).numpy()
            new = np.union1d(new, moved)
        vectors[new] += self._calibration.popularity * self._priors[side].mean.numpy()
        return vectors

    def all_items(self) -> np.ndarray:
        return self._factors["item"].whole()

    def cross(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        return dot_products(users, items)

    @cached_property
    def _solver(self) -> Solver:
        trained = self.all_items()[: self.catalogues["item"].trained]
        return Solver(torch.from_numpy(trained), self._priors["user"].precision())

    def _feed(self, side: str, rows: pa.Table, chosen: np.ndarray, extra: csr_array) -> Feed:
        own = picked(rows, entity_columns(self.config, side), chosen)
        sources = self._priors[side].sources
        entities = Entities.of(sources, self._encoders[side], self.catalogues[side].completed(own), extra)
        return feed(sources, self._tables[side], entities, torch.device("cpu"))

    def _with_fresh(self, numbers: np.ndarray, fresh: Fresh) -> tuple[np.ndarray, csr_array]:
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
        return moved, rows_of(np.bincount(rows, minlength=len(moved)), items, extra, catalogue.trained)


def _merged(rows: np.ndarray, items: np.ndarray, values: np.ndarray, how: np.ufunc) -> tuple[np.ndarray, ...]:
    """Each pair once, by row and then where it first came."""
    _, firsts, inverse = np.unique(
        rows.astype(np.int64) << 32 | items, return_index=True, return_inverse=True
    )
    merged = np.zeros(len(firsts))
    how.at(merged, inverse, values)
    order = np.lexsort((firsts, rows[firsts]))
    return rows[firsts[order]], items[firsts[order]], merged[order]
