"""One side of a ranking model on one worker: all its factors, its shard of the rows, and its prior."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from scipy.sparse import csr_array

from distrec.config import Config, ModelSettings
from distrec.csr import csr_from_counts
from distrec.distributed import Workers
from distrec.embeddings.plain import PlainTables
from distrec.embeddings.tables import Tables
from distrec.features.catalogue import Catalogue
from distrec.features.encoder import Encoder
from distrec.hashing import seed_of
from distrec.parallel import MapFn
from distrec.readers.chunks import batch_rows
from distrec.shards.interactions import InteractionData, read_pairs
from distrec.tasks.ranking.models import OTHER_SIDE, build_prior
from distrec.tasks.ranking.models.base import AutoencoderPrior
from distrec.tasks.ranking.models.batch import ENTITY_BATCH_SIZE, make_batch
from distrec.tasks.ranking.models.sources import Entities
from distrec.tasks.ranking.network_learner import NetworkLearner
from distrec.tasks.ranking.solver import Confidence, Solver
from distrec.training.checkpoints import State, buffers_of

PAIRS_PER_BATCH = 1 << 21
FIRST_DEVIATION = 0.1


class SideLearner:
    def __init__(
        self,
        config: Config,
        encoder: Encoder,
        side: str,
        catalogue: Catalogue,
        extra: csr_array,
        workers: Workers,
    ) -> None:
        """`extra` has the extra confidences of this worker's shard of the trained entities."""
        self.name, self._extra, self._workers = side, extra, workers
        self.trained, self.new = range(catalogue.trained), range(catalogue.trained, len(catalogue))
        self.foreseen, self.listed = catalogue.foreseen, catalogue.listed
        self.prior = build_prior(config, encoder.layout, side, extra.shape[1]).to(workers.device)
        self._pairs = int(workers.all_reduce(torch.tensor(extra.nnz)))

        random = torch.Generator().manual_seed(seed_of("factors", side, config.train.seed))
        self.all_factors = torch.zeros(len(catalogue), config.model.dim)
        self.factors = self.all_factors[: catalogue.trained].normal_(0, FIRST_DEVIATION, generator=random)
        shard = workers.shard_of(self.trained)
        self._local_factors = self.factors[shard.start : shard.stop]
        self._prior_terms: torch.Tensor | None = None

        self.encoder, new = encoder.of_side(side), workers.shard_of(self.new)
        self._local = self._entities(catalogue, shard, extra)
        self._local_new = self._entities(catalogue, new, csr_array((len(new), extra.shape[1])))
        self.learner: NetworkLearner | None = None
        self.tables: Tables = PlainTables([], [])
        if isinstance(self.prior, AutoencoderPrior):
            layout = self.encoder.layout
            self.learner = NetworkLearner(config, layout, self.prior, self._local, len(self.trained), workers)
            self.tables = self.learner.tables

    @property
    def local_pairs(self) -> int:
        return self._extra.nnz

    @property
    def pretraining_stages(self) -> int:
        return len(self.learner.stages) if self.learner else 0

    def state(self) -> State:
        state = State(buffers_of(self.prior), factors={"factors": self.factors})
        return state | self.learner.state() if self.learner else state

    def step(self, step: int) -> torch.Tensor:
        assert self.learner
        return self.learner.step(step, self.factors)

    def sweep(self, others: torch.Tensor, with_prior: bool = True) -> None:
        """Update this side's factors: equation 5 or 6. Each worker solves its own rows."""
        if with_prior and self._prior_terms is None and self.prior.sources:
            self._prior_terms = torch.empty_like(self._local_factors)
            self._encode(self.prior.prior_terms, self._local, self.trained, self._prior_terms)
        precision = self.prior.precision() if with_prior else self.prior.plain_precision()
        Solver(others, precision).improve(self._local_factors, self._extra, self._prior_terms)
        self._workers.all_gather_rows(self.factors, self.trained)

    def update_closed_form(self) -> None:
        """Bring the prior up to date with the factors, as far as that takes no gradient steps."""
        self._prior_terms = None
        self.prior.update_closed_form(self._local, self._local_factors, self._workers.all_reduce)

    def place(self, rows: range) -> None:
        """Give the new entities, or the trained ones, the factors that their sources suggest."""
        self.prior.fit_cold_start(self._local, self._local_factors, self._workers.all_reduce)
        shard, local = self._workers.shard_of(rows), self._local if rows is self.trained else self._local_new
        self._encode(self.prior.place, local, rows, self.all_factors[shard.start : shard.stop])
        self._workers.all_gather_rows(self.all_factors, rows)

    def placed(self, codes: np.ndarray) -> np.ndarray:
        """The factors that new entities with these codes would get. All workers bring the same codes."""
        rows, factors = range(len(codes)), torch.zeros(len(codes), self.all_factors.shape[1])
        shard = self._workers.shard_of(rows)
        local, no_pairs = slice(shard.start, shard.stop), csr_array((len(shard), self._extra.shape[1]))
        entries = {source.name: source.entries(codes[local], no_pairs) for source in self.prior.sources}
        self._encode(self.prior.place, Entities(np.array(shard), entries), rows, factors[local])
        self._workers.all_gather_rows(factors, rows)
        return factors.numpy()

    def pair_counts(self) -> np.ndarray:
        """Every entity's training pairs."""
        counts, shard = np.zeros(len(self.all_factors), np.int64), self._workers.shard_of(self.trained)
        counts[shard.start : shard.stop] = np.diff(self._extra.indptr)
        return self._workers.all_reduce(torch.from_numpy(counts)).numpy()

    @torch.no_grad()
    def _encode(self, function: Callable, local: Entities, rows: range, out: torch.Tensor) -> None:
        # Sharded tables answer only when all workers ask, so all cut their shards into as many batches.
        work = len(rows) / ENTITY_BATCH_SIZE + (rows is self.trained) * self._pairs / PAIRS_PER_BATCH
        for batch in np.array_split(np.arange(len(local)), math.ceil(work / self._workers.count) or 1):
            entities = local[batch] if len(batch) else local.blank()
            encoded = function(make_batch(self.prior.sources, self.tables, entities, self._workers.device))
            out[batch] = encoded[: len(batch)].cpu()

    def _entities(self, catalogue: Catalogue, shard: range, extra: csr_array) -> Entities:
        size, parts = batch_rows(self.encoder.config), []
        for start in range(0, max(len(shard), 1), size):
            batch = shard[start : start + size]
            rows = catalogue.rows.slice(batch.start, len(batch))
            parts.append(Entities.of(self.prior.sources, self.encoder, rows, extra[start : start + size]))
        return Entities.joined(parts, np.arange(shard.start, shard.stop))


def read_local_interactions(
    interactions: InteractionData, settings: ModelSettings, workers: Workers, map_fn: MapFn
) -> tuple[dict[str, csr_array], Confidence]:
    """By side, the extra confidences [local entities, others]. All shards pass by, a few at a time."""
    confidence, total = Confidence(interactions.mean_weight, settings.half_life), 0.0
    local = {side: workers.shard_of(range(count)) for side, count in interactions.trained.items()}
    kept: dict[str, list[list[np.ndarray]]] = {side: [] for side in local}
    for shard in map_fn(read_pairs, interactions.shard_paths):
        pairs = shard.interactions("train")
        extra = confidence.extra(pairs.weights, pairs.ages)
        total += extra.sum(dtype=np.float64)
        numbers = {"user": pairs.users, "item": pairs.items}
        for side, span in local.items():
            inside = (numbers[side] >= span.start) & (numbers[side] < span.stop)
            rows, columns = numbers[side][inside] - span.start, numbers[OTHER_SIDE[side]][inside]
            kept[side].append([rows, columns, extra[inside]])

    gain, matrices = float(settings.confidence * interactions.pairs["train"] / total), {}
    for side, span in local.items():
        rows, columns, extra = map(np.concatenate, zip(*kept.pop(side), strict=True))
        extra *= gain
        others = interactions.trained[OTHER_SIDE[side]]
        if side == "user":  # These come in order, each user's latest first, which their history relies on.
            matrices[side] = csr_from_counts(np.bincount(rows, minlength=len(span)), columns, extra, others)
        else:
            matrices[side] = csr_array((extra, (rows, columns)), (len(span), others))
    return matrices, replace(confidence, gain=gain)
