"""The loop of click and rating models: epochs, early stopping, and the final evaluation."""

import math
import time
from collections.abc import Collection, Iterator
from contextlib import closing
from typing import Any

import torch

from distrec.data.batches import read_stretches
from distrec.data.tasks import TaskMap
from distrec.embeddings.files import restore_parts, save_parts
from distrec.errors import InputError
from distrec.evaluation.evaluate import evaluate_shards
from distrec.evaluation.metrics import Figures
from distrec.evaluation.scenarios import SCENARIOS
from distrec.inference.pointwise import save_replicated
from distrec.progress import Progress
from distrec.training.job import Job, speed_figures
from distrec.training.learner import Learner
from distrec.workers import Workers

# An epoch is judged by its mean loss in these, so that the model kept is good with and without gaps.
STOPPING_SCENARIOS = ("as_is", "cold_missing")
LOSS_METRIC = {"click": "logloss", "rating": "rmse"}


class GradientLoop:
    def __init__(self, job: Job, workers: Workers, task_map: TaskMap, progress: Progress) -> None:
        self.job, self.workers, self.task_map, self.progress = job, workers, task_map, progress
        self.learner = Learner(job.config, job.prepared, workers)
        self.history: list[dict[str, Any]] = []
        self.train_seconds = self.wait_seconds = 0.0
        self.best_epoch, self.best_loss = 0, math.inf

    def fit(self) -> dict[str, Any]:
        learner, parts = self.learner, self.job.prepared.parts
        reads = (read for epoch in range(learner.epochs) for read in learner.plan.reads(epoch))
        # One stream serves all epochs, so the next epoch's first rows are read during this one.
        with closing(self.task_map(read_stretches, reads)) as results:  # type: ignore[type-var]
            for epoch in range(1, learner.epochs + 1):
                self._train_epoch(epoch, results)
                self._judge_epoch(epoch)
                if self.best_epoch and epoch - self.best_epoch >= self.job.config.train.patience:
                    break
        if self.best_epoch < len(self.history):
            restore_parts(learner.tables, self.job.weights_folder)
        learner.optimiser.values.copy_(self.best_values)
        if self.workers.rank == 0:
            save_replicated(learner.model, learner.imputer, self.job.weights_folder)

        rows, epochs = learner.plan.rows, len(self.history)
        return {
            **{part: self._evaluate(part, SCENARIOS) for part in ("valid", "test") if part in parts},
            "train": {"rows": rows, "epochs": epochs, "best_epoch": self.best_epoch, "history": self.history},
            "speed": speed_figures(rows * epochs, self.train_seconds, self.wait_seconds),
        }

    def _train_epoch(self, epoch: int, results: Iterator) -> None:
        plan = self.learner.plan
        self.progress.stage(f"Epoch {epoch}", plan.steps)
        total = torch.zeros((), device=self.workers.device)
        began = asked = time.perf_counter()
        for number, rows in enumerate(plan.batches(epoch - 1, results)):
            self.wait_seconds += time.perf_counter() - asked
            total += self.learner.step(rows, (epoch - 1) * plan.steps + number)
            self.progress.reached(number + 1)
            asked = time.perf_counter()
        loss = self.workers.add_up(total).item() / plan.steps * self.learner.scorer.scale.spread
        seconds = time.perf_counter() - began
        if not math.isfinite(loss):
            raise InputError(f"The loss stopped being finite in epoch {epoch}. Lower train.learning_rate.")
        self.train_seconds += seconds
        self.history.append({"epoch": epoch, "loss": loss, "rows_per_s": plan.rows / seconds})

    def _judge_epoch(self, epoch: int) -> None:
        """Keep the weights if they are the best so far or, with nothing to judge by, the last."""
        learner, entry = self.learner, self.history[-1]
        line = f"Epoch {epoch}: loss {entry['loss']:.4f}"
        loss = None
        if "valid" in self.job.prepared.parts and learner.epochs > 1:
            with learner.optimiser.using(learner.optimiser.average):
                figures = self._evaluate("valid", STOPPING_SCENARIOS)
            entry["valid"] = figures = {name: figures[name] for name in STOPPING_SCENARIOS}
            losses = [it[LOSS_METRIC[self.job.config.task]] for it in figures.values()]
            loss = None if None in losses else sum(filter(None, losses)) / len(losses)
            shown = {key: figures["as_is"].get(key) for key in ("logloss", "auc", "rmse")}
            line += "".join(f", valid {key} {value:.4f}" for key, value in shown.items() if value is not None)
        self.progress.note(f"{line}, {entry['rows_per_s']:,.0f} rows/s")
        if loss < self.best_loss if loss is not None else epoch == learner.epochs:
            self.best_epoch, self.best_loss = epoch, loss or 0.0
            self.best_values = learner.optimiser.average.clone()
            save_parts(learner.tables, self.job.weights_folder)

    def _evaluate(self, part: str, scenarios: Collection[str]) -> dict[str, Figures]:
        shards, task = self.job.prepared.parts[part], self.job.config.task
        self.progress.stage(f"Scoring {part} rows", len(shards))
        scorer, layout = self.learner.scorer, self.learner.layout
        return evaluate_shards(scorer, layout, task, shards, self.workers, self.progress, scenarios)
