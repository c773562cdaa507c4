"""What both kinds of training share: epochs, early stopping, checkpoints and the final report."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Generator
from contextlib import closing
from typing import Any, ClassVar

import torch

from distrec.artifacts.paths import StatePaths
from distrec.distributed import Workers
from distrec.errors import Diverged, Stopped
from distrec.evaluation.metrics import Metrics
from distrec.parallel import MapFn
from distrec.progress import Progress
from distrec.training.checkpoints import Checkpoints, Job, Position, State

# Workers sync about this often: on the loss, on a checkpoint, and on whether to stop.
SECONDS_BETWEEN_SYNCS = 1.0
SECONDS_BETWEEN_CURVE_POINTS = 10.0
# Slow checkpoints are spaced out to take a tenth of the time, up to this many times `checkpoint_every`.
MAX_SPACING = 20
_SHOWN = ("logloss", "auc", "request_auc", "rmse", "map@100")

StepResult = tuple[torch.Tensor | float, int]
"""This worker's part of a step's loss, and of its rows."""
MetricsBySlice = dict[str, Metrics]


class Loop(ABC):
    tolerance: ClassVar[float] = 0.0
    """A later epoch is kept unless its validation loss is worse than the lowest by this share."""
    position: Position

    def __init__(self, job: Job, workers: Workers, map_fn: MapFn, progress: Progress) -> None:
        self.job, self.workers, self.map_fn, self.progress = job, workers, map_fn, progress
        self.settings = job.config.train

    @property
    def has_loss(self) -> bool:
        """False if all steps are in closed form."""
        return True

    @abstractmethod
    def state(self) -> State: ...

    @abstractmethod
    def steps_in(self, epoch: int) -> int: ...

    @abstractmethod
    def steps(self, epoch: int, first: int) -> Generator[StepResult, None, None]:
        """Take each step as it is asked for: this epoch's from `first` on, and then all later epochs'."""

    @abstractmethod
    def validate(self) -> tuple[float | None, MetricsBySlice]:
        """A loss to stop by, and the metrics behind it."""

    @abstractmethod
    def export(self, folder: StatePaths) -> dict[str, Any]:
        """Make the state ready to score, and save what the bundle needs of it. Gives values to report."""

    @abstractmethod
    def evaluate(self, part: str) -> MetricsBySlice: ...

    @abstractmethod
    def diagnostics(self) -> dict[str, Any]:
        """What the report shows beyond the metrics. It comes after `export`."""

    def fit(self) -> dict[str, Any]:
        checkpoints = self._checkpoints = Checkpoints(self.job, self.state(), self.workers)
        position = self.position = checkpoints.resume()
        if position.step:
            self.progress.note(f"Resuming after step {position.step:,} of epoch {position.epoch}.")
        at_best = False
        if not position.done:
            self._train()
            at_best = position.best_epoch == len(position.history)
        if self.job.trial:
            return {}
        train = {"rows": self.job.prepared.rows("train"), "epochs": len(position.history)}
        if not at_best:
            checkpoints.restore_best(position)
        exported = self.export(self.job.folder.state(position.best))
        return {
            **{part: self.evaluate(part) for part in ("valid", "test") if self.job.prepared.rows(part)},
            "train": {**train, "best_epoch": position.best_epoch, **exported, "history": position.history},
            "insights": self.diagnostics(),
            "speed": {
                "train_s": position.seconds,
                "train_rows_per_s": position.rows / (position.seconds or 1),
                "data_wait_share": position.waited / (position.seconds or 1),
            },
            **({"warm_start": changes} if (changes := self.job.prepared.changes) else {}),
        }

    def _train(self) -> None:
        position = self.position
        self._curve_due = time.monotonic() + SECONDS_BETWEEN_CURVE_POINTS
        self._checkpoint_due = time.monotonic() + self.settings.checkpoint_every
        if not self.settings.epochs:
            position.done = True
            self._checkpoints.keep_as_best(position)
        with closing(self.steps(position.epoch, position.step)) as steps:
            while not position.done:
                self._train_epoch(steps)
                self._validate_epoch()
                waited = position.epoch - position.best_epoch if position.best else 0
                position.done = position.epoch == self.settings.epochs or waited >= self.settings.patience
                position.epoch, position.step, position.loss = position.epoch + 1, 0, 0.0
        self._checkpoints.save(position)

    def _train_epoch(self, steps: Generator[StepResult, None, None]) -> None:
        position, count = self.position, self.steps_in(self.position.epoch)
        self.progress.stage(f"Epoch {position.epoch}", count)
        stride = 1
        while position.step < count:
            began, taken = time.perf_counter(), min(stride, count - position.step)
            loss, rows = torch.zeros((), dtype=torch.float64, device=self.workers.device), 0
            for _ in range(taken):
                step_loss, step_rows = next(steps)
                loss, rows, position.step = loss + step_loss, rows + step_rows, position.step + 1
                self.progress.reached(position.step)
            stride = self._sync(loss.item(), rows, taken, began)

    def _sync(self, loss: float, rows: int, steps: int, began: float) -> int:
        """The first worker's clock decides for all. Returns the steps to take before the next sync."""
        position, every, now = self.position, self.settings.checkpoint_every, time.monotonic()
        news = [time.perf_counter() - began, now >= self._checkpoint_due, self.progress.asked_to_stop()]
        news = news if self.workers.rank == 0 else [0] * len(news)
        shared = torch.tensor([loss, rows, *news], dtype=torch.float64)
        loss, all_rows, seconds, due, stop = self.workers.all_reduce(shared).tolist()
        if not math.isfinite(loss):
            raise Diverged(position.epoch)
        position.loss, position.rows = position.loss + loss, position.rows + int(all_rows)
        position.seconds += time.perf_counter() - began
        if now >= self._curve_due and self.has_loss:
            self._curve_due = now + SECONDS_BETWEEN_CURVE_POINTS
            self.progress.curves(self._steps_taken(), {"train/recent_loss": loss / steps})
        if due or stop:
            self._checkpoints.save(position)
            took = time.monotonic() - now
            self._checkpoint_due = now + took + max(every, min(10 * took, MAX_SPACING * every))
        if stop:
            raise Stopped
        # Steps can differ in length, so the stride grows with care.
        return max(min(int(steps * min(SECONDS_BETWEEN_SYNCS, every) / seconds), 4 * steps), 1)

    def _validate_epoch(self) -> None:
        """Keep the state if it is the best so far or, with nothing to validate on, the last."""
        position, epoch = self.position, self.position.epoch
        rows, seconds = position.rows, position.seconds
        for earlier in position.history:
            rows, seconds = rows - earlier["rows"], seconds - earlier["seconds"]
        loss = position.loss / self.steps_in(epoch) if self.has_loss else None
        entry: dict[str, Any] = {"epoch": epoch, "loss": loss, "rows": rows, "seconds": seconds}
        position.history.append(entry)
        validated = self.job.prepared.rows("valid") and (self.settings.epochs > 1 or self.job.trial)
        valid_loss, report = self.validate() if validated else (None, {})
        if report:
            entry["valid"] = report

        lowest = math.inf if position.best_figure is None else position.best_figure
        good = valid_loss is not None and valid_loss < lowest + self.tolerance * abs(valid_loss)
        if good or (valid_loss is None and epoch == self.settings.epochs):
            position.best_epoch, position.kept_figure = epoch, valid_loss
            position.best_figure = None if valid_loss is None else min(lowest, valid_loss)
            self._checkpoints.keep_as_best(position)
        self._log_epoch(entry)

    def _log_epoch(self, entry: dict[str, Any]) -> None:
        points = curve_points(entry)
        names = {"train/loss": "loss"} | {f"valid_as_is/{key}": f"valid {key}" for key in _SHOWN}
        names |= {f"valid_live/{key}": f"live {key}" for key in _SHOWN[1:]}
        shown = "".join(f"{name} {points[key]:.4f}, " for key, name in names.items() if key in points)
        self.progress.note(f"Epoch {entry['epoch']}: {shown}{points['train/rows_per_s']:,.0f} rows/s")
        self.progress.curves(self._steps_taken(), points)
        if self.position.kept_figure is not None:
            self.progress.validated(entry["epoch"], self.position.kept_figure, self.position.seconds)

    def _steps_taken(self) -> int:
        return sum(map(self.steps_in, range(1, self.position.epoch))) + self.position.step


def curve_points(entry: dict[str, Any]) -> dict[str, float]:
    """Of one epoch of the history."""
    points = {"train/loss": entry["loss"], "train/rows_per_s": entry["rows"] / entry["seconds"]} | {
        f"valid_{name}/{key}": value
        for name, metrics in entry.get("valid", {}).items()
        for key, value in metrics.items()
    }
    return {name: value for name, value in points.items() if isinstance(value, float)}
