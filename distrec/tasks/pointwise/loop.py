"""How click and rating models train: one gradient step for each batch of rows."""

import time
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import groupby, tee
from typing import Any

import numpy as np

from distrec.artifacts.paths import StatePaths
from distrec.distributed import Workers
from distrec.models.base import save_weights
from distrec.parallel import Item, MapFn, map_in_threads
from distrec.prepare.counters.entries import AGED_VIEWS
from distrec.prepare.encode import aged_parts
from distrec.progress import Progress
from distrec.shards.batches import read_slices
from distrec.shards.rows import EncodedRows
from distrec.tasks.pointwise.diagnostics import row_diagnostics
from distrec.tasks.pointwise.evaluate import Evaluator
from distrec.tasks.pointwise.step import TrainStep
from distrec.training.checkpoints import Job, State
from distrec.training.loop import Loop, MetricsBySlice, StepResult

# An epoch is validated by its mean in these and in `live`, so the model kept is good with and without gaps.
STOPPING_SCENARIOS = ("as_is", "cold_missing")
LOSS_METRIC = {"click": "logloss", "rating": "rmse"}
NumberedBatch = tuple[int, tuple[list[np.ndarray], int]]


class GradientLoop(Loop):
    def __init__(self, job: Job, workers: Workers, map_fn: MapFn, progress: Progress) -> None:
        super().__init__(job, workers, map_fn, progress)
        self.learner = TrainStep(job.config, job.prepared, workers)
        self._evaluator = Evaluator(self.learner.scorer, self.learner.layout, job.config, workers, progress)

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
        within_requests = report["as_is"].get("request_auc") is not None
        name, sign = ("request_auc", -1) if within_requests else (LOSS_METRIC[self.job.config.task], 1)
        losses = [metrics[name] for metrics in report.values()]
        return None if None in losses else sign * sum(filter(None, losses)) / len(losses), report

    def export(self, folder: StatePaths) -> dict[str, Any]:
        self.learner.optimiser.values.copy_(self.learner.optimiser.average)
        if self.workers.rank == 0:
            save_weights(self.learner.model, folder.weights)
            self.learner.imputer.save(folder)
        return {}

    def diagnostics(self) -> dict[str, Any]:
        return (
            row_diagnostics(self.job, self.learner.scorer, self.learner.sampler, self.workers)
            | self._by_age()
        )

    def _by_age(self) -> dict[str, Any]:
        """The metrics of one sample of held-out rows, as their history grows older."""
        parts, ages = (
            self.job.prepared.parts,
            [max(age, self.job.config.counters.delay) for age in AGED_VIEWS.values()],
        )
        for part in ("valid", "test"):
            if parts.keys() >= (aged := aged_parts(part)).keys():
                quiet = replace(self._evaluator, progress=Progress())
                metrics = [quiet.of_shards(parts[name], ["as_is"])["as_is"] for name in aged]
                return {
                    "history": [
                        {"age": age} | found for age, found in zip([*ages, None], metrics, strict=True)
                    ]
                }
        return {}

    def evaluate(self, part: str, only: tuple[str, ...] = ()) -> MetricsBySlice:
        return self._evaluator.of_part(self.job.prepared.parts, part, f"Scoring {part} rows", only)
