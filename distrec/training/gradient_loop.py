"""How click and rating models train: one gradient step for each batch of rows."""

import time
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import groupby, tee
from typing import Any

import numpy as np

from distrec.data.batches import read_stretches
from distrec.data.records import Records
from distrec.data.tasks import TaskMap
from distrec.evaluation.evaluate import evaluate_shards
from distrec.inference.weights import save_weights
from distrec.progress import Progress
from distrec.threads import Item, map_in_threads
from distrec.training.insights import row_insights
from distrec.training.job import Job
from distrec.training.learner import Learner
from distrec.training.loop import Loop, Report, Step
from distrec.training.state import State
from distrec.workers import Workers

# An epoch is judged by its mean loss in these, so that the model kept is good with and without gaps.
STOPPING_SCENARIOS = ("as_is", "cold_missing")
LOSS_METRIC = {"click": "logloss", "rating": "rmse"}
NumberedBatch = tuple[int, tuple[list[np.ndarray], int]]


class GradientLoop(Loop):
    def __init__(self, job: Job, workers: Workers, task_map: TaskMap, progress: Progress) -> None:
        super().__init__(job, workers, task_map, progress)
        self.learner = Learner(job.config, job.prepared, workers)

    def state(self) -> State:
        return self.learner.state()

    def steps_in(self, epoch: int) -> int:
        return self.learner.plan.steps

    def steps(self, epoch: int, first: int) -> Generator[Step, None, None]:
        learner, plan = self.learner, self.learner.plan
        starts, ahead = tee(
            (index, first * (index == epoch - 1)) for index in range(epoch - 1, self.settings.epochs)
        )
        reads = (read for start in ahead for read in plan.reads(*start))
        # One stream serves all epochs, so the next epoch's first rows are read during this one.
        with closing(self.task_map(read_stretches, reads)) as results:  # type: ignore[type-var]
            for index, start in starts:
                batches = enumerate(
                    self._waiting_for(plan.batches(index, results, start)), index * plan.steps + start
                )
                # A stage's masks depend on the model as the stage before left it, so none is drawn earlier.
                for stage, own in groupby(batches, key=lambda batch: learner.stage_at(batch[0])):
                    learner.enter_stage(stage)
                    yield from self._take(own)

    def _take(self, batches: Iterator[NumberedBatch]) -> Iterator[Step]:
        learner, feeders = self.learner, self.learner.device.feeders

        def feed(batch: NumberedBatch) -> tuple[Any, int, int]:
            step, (parts, real) = batch
            return learner.feed(Records.joined(parts), step), step, real

        fed = self._waiting_for(map_in_threads(feed, batches, feeders)) if feeders else map(feed, batches)
        for inputs, step, real in fed:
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

    def validate(self) -> tuple[float | None, Report]:
        with self.learner.optimiser.using(self.learner.optimiser.average):
            report = self.evaluate("valid", STOPPING_SCENARIOS)
        losses = [it[LOSS_METRIC[self.job.config.task]] for it in report.values()]
        return None if None in losses else sum(filter(None, losses)) / len(losses), report

    def export(self, folder: str) -> dict[str, Any]:
        self.learner.optimiser.values.copy_(self.learner.optimiser.average)
        if self.workers.rank == 0:
            save_weights(self.learner.model, folder)
            self.learner.imputer.save(folder)
        return {}

    def insights(self) -> dict[str, Any]:
        return row_insights(self.job, self.learner.scorer, self.learner.sampler, self.workers)

    def evaluate(self, part: str, only: tuple[str, ...] = ()) -> Report:
        shards, task = self.job.prepared.parts[part], self.job.config.task
        self.progress.stage(f"Scoring {part} rows", len(shards))
        scorer, layout = self.learner.scorer, self.learner.layout
        return evaluate_shards(scorer, layout, task, shards, self.workers, self.progress, only)
