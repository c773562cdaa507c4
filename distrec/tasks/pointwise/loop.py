"""How click and rating models train: one gradient step for each batch of rows."""

import time
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import groupby, tee
from typing import Any

import numpy as np

from distrec.artifacts.paths import StatePaths
from distrec.distributed import Workers
from distrec.models.base import save_weights
from distrec.parallel import Item, MapFn, map_in_threads
from distrec.progress import Progress
from distrec.shards.batches import read_slices
from distrec.shards.rows import EncodedRows
from distrec.tasks.pointwise.diagnostics import row_diagnostics
from distrec.tasks.pointwise.evaluate import evaluate_shards
from distrec.tasks.pointwise.step import TrainStep
from distrec.training.checkpoints import Job, State
from distrec.training.loop import Loop, MetricsBySlice, StepResult

# An epoch is validated by its mean loss in these, so that the model kept is good with and without gaps.
STOPPING_SCENARIOS = ("as_is", "cold_missing")
LOSS_METRIC = {"click": "logloss", "rating": "rmse"}
NumberedBatch = tuple[int, tuple[list[np.ndarray], int]]


class GradientLoop(Loop):
    def __init__(self, job: Job, workers: Workers, map_fn: MapFn, progress: Progress) -> None:
        super().__init__(job, workers, map_fn, progress)
        self.learner = TrainStep(job.config, job.prepared, workers)

    def state(self) -> State:
        return self.learner.state()

    def steps_in(self, epoch: int) -> int:
        return self.learner.plan.steps

    def steps(self, epoch: int, first: int) -> Generator[StepResult, None, None]:
        learner, plan, epochs = self.learner, self.learner.plan, self.settings.epochs
        starts, ahead = tee((index, first * (index == epoch - 1)) for index in range(epoch - 1, epochs))
        reads = (read for start in ahead for read in plan.reads(*start))
        # One stream serves all epochs, so the next epoch's first rows are read during this one.
        with closing(self.map_fn(read_slices, reads)) as results:  # type: ignore[type-var]
            for index, start in starts:
                arriving = self._waiting_for(plan.batches(index, results, start))
                batches = enumerate(arriving, index * plan.steps + start)
                # A stage's masks depend on the model as the stage before left it, so none is drawn earlier.
                for stage, stage_batches in groupby(batches, key=lambda batch: learner.stage_at(batch[0])):
                    learner.enter_stage(stage)
                    yield from self._take(stage_batches)

    def _take(self, batches: Iterator[NumberedBatch]) -> Iterator[StepResult]:
        learner, threads = self.learner, self.learner.device.loader_threads

        def load(batch: NumberedBatch) -> tuple[Any, int, int]:
            step, (parts, real) = batch
            return learner.collate(EncodedRows.joined(parts), step), step, real

        ready = self._waiting_for(map_in_threads(load, batches, threads)) if threads else map(load, batches)
        for inputs, step, real in ready:
            yield learner.step(inputs, step) * learner.scorer.scale.spread, real

    def _waiting_for(self, items: Iterator[Item]) -> Iterator[Item]:
        """Counts the time that each takes to come. A wait that lies within another counts once."""
        while True:
            waited, asked = self.position.waited, time.perf_counter()
            item = next(items, None)
            self.position.waited = waited + time.perf_counter() - asked
            if item is None:
                return
            yield item

    def validate(self) -> tuple[float | None, MetricsBySlice]:
        with self.learner.optimiser.using(self.learner.optimiser.average):
            report = self.evaluate("valid", STOPPING_SCENARIOS)
        losses = [metrics[LOSS_METRIC[self.job.config.task]] for metrics in report.values()]
        return None if None in losses else sum(filter(None, losses)) / len(losses), report

    def export(self, folder: StatePaths) -> dict[str, Any]:
        self.learner.optimiser.values.copy_(self.learner.optimiser.average)
        if self.workers.rank == 0:
            save_weights(self.learner.model, folder.weights)
            self.learner.imputer.save(folder)
        return {}

    def diagnostics(self) -> dict[str, Any]:
        return row_diagnostics(self.job, self.learner.scorer, self.learner.sampler, self.workers)

    def evaluate(self, part: str, only: tuple[str, ...] = ()) -> MetricsBySlice:
        shards, task = self.job.prepared.parts[part], self.job.config.task
        self.progress.stage(f"Scoring {part} rows", len(shards))
        scorer, layout = self.learner.scorer, self.learner.layout
        return evaluate_shards(scorer, layout, task, shards, self.workers, self.progress, only)
