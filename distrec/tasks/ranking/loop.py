"""How ranking models train: pre-train, then alternate the encoders' gradient steps with factor sweeps."""

import math
import time
from collections.abc import Callable, Generator, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

from distrec.artifacts.encoder import load_encoder
from distrec.artifacts.paths import StatePaths, of_side
from distrec.artifacts.tables import gather_rows, stored_as
from distrec.distributed import Workers
from distrec.errors import Diverged
from distrec.features.encoder import Encoder
from distrec.features.remap import field_origins
from distrec.models.blocks.batch import to_device
from distrec.parallel import MapFn
from distrec.progress import Progress
from distrec.shards.prepared import Prepared
from distrec.tasks.ranking.diagnostics import ranking_diagnostics
from distrec.tasks.ranking.evaluate import evaluate_factors
from distrec.tasks.ranking.models import OTHER_SIDE, build_prior
from distrec.tasks.ranking.models.sources import Source
from distrec.tasks.ranking.side import SideLearner, read_local_interactions
from distrec.tasks.ranking.trained import ScoreAdjustment, save_prior
from distrec.training.checkpoints import Job, State, read_replicated
from distrec.training.loop import Loop, MetricsBySlice, StepResult

FIRST_SWEEPS = 4
VALIDATION_METRIC = "ndcg@100"
NEW_ITEM_SCALES = (1.0, 0.5, 1.5, 2.0, 3.0, 4.5)
POPULARITIES = (0.0, 0.25, 1.0, 4.0, 16.0)

Move = Callable[[], torch.Tensor | None]
"""A gradient step, which gives its loss, or an update in closed form."""


class AlternatingLoop(Loop):
    tolerance = 0.02  # Ranking metrics are noisy, and later epochs are seldom really worse.

    def __init__(self, job: Job, workers: Workers, map_fn: MapFn, progress: Progress) -> None:
        super().__init__(job, workers, map_fn, progress)
        self.interactions, began = job.prepared.interactions, time.perf_counter()
        local, self.confidence = read_local_interactions(self.interactions, job.config.model, workers, map_fn)
        self._reading_seconds = time.perf_counter() - began
        encoder = load_encoder(job.config, job.prepared.folder.encoder)
        self.users, self.items = self.sides = [
            SideLearner(job.config, encoder, side, self.interactions.catalogue(side), extra, workers)
            for side, extra in local.items()
        ]

    def state(self) -> State:
        return self.users.state().of_side("user") | self.items.state().of_side("item")

    @property
    def has_loss(self) -> bool:
        return any(side.learner for side in self.sides)

    def steps_in(self, epoch: int) -> int:
        return sum(1 for _ in self._moves(epoch))

    def steps(self, epoch: int, first: int) -> Generator[StepResult, None, None]:
        self.position.seconds += self._reading_seconds
        self.position.waited += self._reading_seconds
        for number in range(epoch, self.settings.epochs + 1):
            moves = list(self._moves(number))
            for step in range(first * (number == epoch), len(moves)):
                loss = moves[step]()
                yield 0.0 if loss is None else loss, self.users.local_pairs * (step == len(moves) - 1)

    def validate(self) -> tuple[float | None, MetricsBySlice]:
        for side in self.sides:
            side.place(side.new)
        report = self.evaluate("valid", quick=True)
        metric = report["as_is"][VALIDATION_METRIC]
        return None if metric is None else -metric, report

    def export(self, folder: StatePaths) -> dict[str, Any]:
        """Validation says whether new items should rank higher or lower, and popular ones higher."""
        for side in self.sides:
            side.place(side.new)
        new_items, average = self.items.all_factors[self.items.new.start :], self.users.prior.mean.cpu()
        scales = NEW_ITEM_SCALES if self.items.foreseen > self.items.new.start else NEW_ITEM_SCALES[:1]
        given = self.job.config.model
        scale = self._best_of(given.new_item_scale, scales, new_items, lambda placed, scale: placed * scale)
        popularity = self._best_of(
            given.popularity, POPULARITIES, self.users.all_factors, lambda users, lift: users + lift * average
        )
        self._lift = (popularity * average).numpy()
        if self.workers.rank == 0:
            ScoreAdjustment(self.confidence, scale, popularity).save(folder)
            for side in self.sides:
                save_prior(side.prior, side.all_factors[: side.listed], folder.side(side.name))
        return {"new_item_scale": scale, "popularity": popularity}

    def diagnostics(self) -> dict[str, Any]:
        return ranking_diagnostics(self.interactions, self.users, self.items, self._lift, self.position.rows)

    def evaluate(self, part: str, quick: bool = False) -> MetricsBySlice:
        self.progress.stage(f"Ranking for {part} users", 1)
        report = evaluate_factors(self.interactions, part, self.users, self.items, self.workers, quick)
        if not (quick or report["as_is"]["rows"]):
            self.progress.note(
                f"All {self.interactions.pairs[part]:,} {part} pairs repeat earlier ones. Those are never "
                "recommended again, so this part has no figures."
            )
        return report

    def _moves(self, epoch: int) -> Iterator[Move]:
        steps = self.settings.steps
        if epoch == 1:
            yield from self._first_moves()
        for side in self.sides:
            yield side.update_closed_form
            first = (side.pretraining_stages + epoch - 1) * steps
            yield from (partial(side.step, first + step) for step in range(steps if side.learner else 0))
        yield from self._factor_moves()

    def _first_moves(self) -> Iterator[Move]:
        for side in self.sides:
            steps = side.pretraining_stages * self.settings.steps
            yield from (partial(side.step, step) for step in range(steps))
        # The encoders have not met the factors yet, so these sweeps do without their pull.
        yield from [partial(self._sweep, with_prior=False)] * FIRST_SWEEPS

    def _factor_moves(self) -> list[Move]:
        return [self._sweep] * self.settings.sweeps if self.items.prior.is_factorised else [self._read_off]

    def _sweep(self, with_prior: bool = True) -> None:
        for side, other in ((self.items, self.users), (self.users, self.items)):
            side.sweep(other.factors, with_prior)
            if not math.isfinite(side.factors.norm()):
                raise Diverged(self.position.epoch)

    @torch.no_grad()
    def _read_off(self) -> None:
        """AutoRec has no factorisation. The users' factors are its output layer."""
        self.items.place(self.items.trained)
        shard = self.workers.shard_of(self.users.trained)
        codes = to_device(np.append(shard, 0).astype(np.int32), self.workers.device)
        rows = self.items.tables.fetch([codes[-1:], codes])[1]
        self.users.factors[shard.start : shard.stop] = rows[:-1, : self.job.config.model.dim]
        self.workers.all_gather_rows(self.users.factors, self.users.trained)

    def _best_of(
        self, given: float | None, choices: tuple[float, ...], factors: torch.Tensor, change: Callable
    ) -> float:
        """Apply the choice that validation likes best. The first changes nothing, and wins if it is close."""
        if given is not None:
            factors.copy_(change(factors, given))
            return given
        # Held-out entities make up all of such a part, but only some of what the model will meet.
        typical = self.job.config.data.holdout == "rows" or "valid" not in self.interactions.cut_parts
        if not (self.interactions.pairs["valid"] and typical and choices[1:]):
            return choices[0]
        before, metrics = factors.clone(), {}
        for choice in choices:
            factors.copy_(change(before, choice))
            metrics[choice] = self.evaluate("valid", quick=True)["as_is"][VALIDATION_METRIC] or 0.0
        metrics[choices[0]] *= 1 + self.tolerance / 2
        best = max(metrics, key=metrics.__getitem__)
        factors.copy_(change(before, best))
        return best


class RefitLoop(AlternatingLoop):
    """Carries the factors and encoders over by key, and trains them on all the pairs."""

    def __init__(
        self,
        job: Job,
        workers: Workers,
        map_fn: MapFn,
        progress: Progress,
        measured: Prepared,
        state: StatePaths,
    ) -> None:
        """`state` is the checkpoint that training on the `measured` pairs has left."""
        super().__init__(job, workers, map_fn, progress)
        self._measured, self._state = measured, state
        self._origins = {side.name: self._entity_origins(side.name) for side in self.sides}
        encoder = load_encoder(job.config, measured.folder.encoder, {})
        for side in self.sides:
            trained = measured.interactions.trained[side.name]
            gather_rows(side.factors, self._origins[side.name], trained, state.side_factors(side.name))
            if side.learner:
                self._carry_network(side, encoder)

    def _first_moves(self) -> Iterator[Move]:
        """The new users and items need factors before the encoders can learn from them."""
        yield from (side.update_closed_form for side in self.sides)
        yield from self._factor_moves()

    def _entity_origins(self, side: str) -> np.ndarray:
        """Each trained entity's number among those that were trained before, or -1."""
        old, new = self._measured.interactions.catalogue(side), self.interactions.catalogue(side)
        numbers = old.index.find(new.keys[: new.trained])
        return np.where(numbers < old.trained, numbers, -1)

    def _carry_network(self, side: SideLearner, encoder: Encoder) -> None:
        assert side.learner
        saved = read_replicated(self._state, self.state().replicated)
        for name, tensor in side.learner.optimiser.tensors().items():
            tensor.copy_(saved[of_side(side.name, name)])
        others = self._measured.interactions.trained[OTHER_SIDE[side.name]]
        before = build_prior(self.job.config, self._measured.layout, side.name, others)
        for shard in side.tables.local_shards():
            index = shard.spec.field.index
            new, old = side.prior.sources[index // 2], before.sources[index // 2]  # Each has two tables.
            origins = self._column_origins(side, encoder, new, old)[shard.start :][: len(shard.rows)]
            for values, path in stored_as(shard, self._state.side_tables(side.name)):
                gather_rows(values, origins, old.size, path)

    def _column_origins(self, side: SideLearner, encoder: Encoder, new: Source, old: Source) -> np.ndarray:
        """For each column of a source, the one that it was before, or -1."""
        if new.of_pairs:
            return self._origins[OTHER_SIDE[side.name]]
        origins, starts = [], np.cumsum((0, *old.sizes))
        for field, size, size_before, start in zip(new.fields, new.sizes, old.sizes, starts, strict=False):
            if field.is_vector:
                origins.append(start + np.arange(size) if size == size_before else np.full(size, -1))
            else:
                rows = np.abs(field_origins(encoder, side.encoder, field))
                origins.append(np.where(rows > 0, start + rows, -1))
        return np.concatenate(origins)
