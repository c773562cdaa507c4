"""One worker's part in the gradient steps of one side's autoencoders."""

import math
from functools import lru_cache

import numpy as np
import torch

from distrec.artifacts.paths import IN_STATE
from distrec.config import Config
from distrec.distributed import Workers
from distrec.embeddings import build_tables
from distrec.embeddings.tables import RowWiseAdagrad, initialise
from distrec.features.layout import Layout
from distrec.hashing import seed_of
from distrec.models.blocks.batch import to_device
from distrec.sampling import Sampler, stage_at
from distrec.tasks.ranking.models.base import AutoencoderPrior
from distrec.tasks.ranking.models.batch import INPUT, AutoencoderBatch, Corruption, make_batch
from distrec.tasks.ranking.models.sources import Entities, Source
from distrec.training.checkpoints import State
from distrec.training.optimiser import DenseOptimiser

# About this many of a source's columns are reconstructed in a step.
TARGET_COLUMNS, TARGET_TOKENS = 1024, 256
SMALLEST_BATCH, MIN_BATCHES = 128, 16
PROBE_ENTITIES = 512
EPSILON_ENTITIES = 0.2


class NetworkLearner:
    """Global batch n, its masks and its noise are the same on any number of workers.

    Each worker trains on those of the batch's entities whose rows it holds.
    """

    def __init__(
        self,
        config: Config,
        layout: Layout,
        network: AutoencoderPrior,
        local: Entities,
        count: int,
        workers: Workers,
    ) -> None:
        """`local` is this worker's shard of the side's `count` trained entities."""
        self.network, self._local, self._count, self._workers = network, local, count, workers
        self._config, self._layout, self._first = config, layout, workers.shard_of(range(count)).start
        train, self._seed = config.train, seed_of(layout.fields[0].side, config.train.seed)
        size = min(train.batch_size, max(count // MIN_BATCHES, SMALLEST_BATCH))
        self._batches = math.ceil(count / size)
        self._batch_size = count / self._batches

        optimiser = RowWiseAdagrad(train.table_learning_rate, EPSILON_ENTITIES / self._batch_size)
        self.tables = build_tables(network.specs, optimiser, workers, size)
        initialise(self.tables, self._seed)
        self.optimiser = DenseOptimiser(network, [1 / count for _ in network.parameters()], train, workers)
        self.stages = network.pretraining()
        self.sampler = Sampler(layout, config.sampling, self._seed)
        counts = {source: self._column_counts(source) for source in network.sources}
        self._counts = {INPUT.format(source.name): counts[source] for source in counts}
        self._chances = {source.name: _chances(source, counts[source]) for source in counts}

    def step(self, step: int, factors: torch.Tensor) -> torch.Tensor:
        """Pre-training's stages take the first steps. Returns this worker's part of the loss."""
        train, device = self._config.train, self._workers.device
        stage, joint_step = step // train.steps, step - len(self.stages) * train.steps
        lap, place = divmod(step, self._batches)
        entities, real = self._among_local(_batches(self._count, self._batches, self._seed, lap)[place])
        hidden = np.zeros((len(entities), len(self._layout.fields)), bool)
        if joint_step >= 0:
            self.sampler.enter_stage(stage_at(joint_step, train.steps, train.epochs), self._importance)
            hidden = self.sampler.hidden(step, entities.numbers)
        corruption = Corruption(hidden, self._config.model.dropout, (self._seed, step))
        batch = make_batch(self.network.sources, self.tables, entities, device, corruption, self._chances)

        if joint_step >= 0:
            losses = self.network.joint_loss(batch, factors[entities.numbers].to(device))
        else:
            losses = self.stages[stage](batch)
        loss = losses.sum() * (real / self._batch_size)
        loss.backward()
        # Pre-training has no L2, which would wear away the layers that it has not reached.
        self.tables.update(self._table_gradients(batch, len(entities) * real, penalised=joint_step >= 0))
        self.optimiser.step(step % train.steps, penalised=joint_step >= 0)
        if (step + 1) % train.steps == 0:
            self.optimiser.values.copy_(self.optimiser.average)
        return loss.detach()

    def state(self) -> State:
        replicated = self.optimiser.tensors()
        return State(replicated, {IN_STATE.tables: self.tables}, samplers={"sampler": self.sampler})

    def _among_local(self, numbers: np.ndarray) -> tuple[Entities, bool]:
        """Those that this worker holds. With none, it joins in the step with one that is not real."""
        rows = numbers[(numbers >= self._first) & (numbers < self._first + len(self._local))] - self._first
        return (self._local[rows], True) if len(rows) else (self._local.blank(), False)

    def _table_gradients(self, batch: AutoencoderBatch, entities: int, penalised: bool) -> list[torch.Tensor]:
        """A row's L2 is shared among its uses, which on average equals penalising it at every step."""
        gradients, l2 = [], 2 * self._config.train.l2 * penalised / self._batch_size
        for spec, rows in zip(self.tables.specs, batch.fetched, strict=True):
            codes, uses = batch.uses[spec.field.name]
            counts = self._counts.get(spec.field.name)
            shares = uses * entities / self._count if counts is None else uses / counts[codes]
            penalty = to_device(np.append(l2 * shares, 0).astype(np.float32), rows.device)
            gradient = torch.zeros_like(rows) if rows.grad is None else rows.grad
            gradients.append(gradient.addcmul_(rows.detach(), penalty[:, None]))
        return gradients

    def _column_counts(self, source: Source) -> np.ndarray:
        counts = np.bincount(self._local.entries[source.name].indices, minlength=source.size)
        return self._workers.all_reduce(torch.from_numpy(counts)).numpy()

    @torch.no_grad()
    def _importance(self, fields: list[int]) -> np.ndarray:
        """For adaptive sampling: how far hiding each feature moves the code of an entity with no pairs."""
        entities, real = self._among_local(np.arange(PROBE_ENTITIES))
        codes, device = [], self._workers.device
        for field in (0, *fields):
            hidden = np.zeros((len(entities), len(self._layout.fields)), bool)
            hidden[:, [0, field]] = True
            batch = make_batch(self.network.sources, self.tables, entities, device, Corruption(hidden))
            codes.append(self.network.encode(batch))
        moves = torch.stack([(code - codes[0]).norm(dim=1).sum() * real for code in codes[1:]])
        totals = self._workers.all_reduce(moves).cpu().numpy().astype(np.float64)
        shares = np.nan_to_num(totals, posinf=0) + 1e-9
        return shares / shares.sum()


@lru_cache(maxsize=2)
def _batches(count: int, batches: int, seed: int, lap: int) -> list[np.ndarray]:
    return np.array_split(np.random.default_rng(seed_of("entities", seed, lap)).permutation(count), batches)


def _chances(source: Source, counts: np.ndarray) -> np.ndarray:
    """Each column's chance to be reconstructed in a step: half of the draws are even, half go by use."""
    draws = TARGET_TOKENS if source.length else TARGET_COLUMNS
    if source.size <= draws:
        return np.ones(source.size)
    return np.minimum(draws / 2 * (1 / source.size + counts / max(counts.sum(), 1)), 1)
