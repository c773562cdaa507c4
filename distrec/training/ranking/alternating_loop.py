"""The schedule of ranking: pre-train, then alternate gradient steps and factor sweeps."""

import math
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

from distrec.data.tasks import TaskMap
from distrec.embeddings.files import save_parts
from distrec.errors import InputError
from distrec.features.encoder import load_encoder
from distrec.inference.factorised import Calibration, restore_side, save_side
from distrec.models.blocks.batch import to_device
from distrec.models.ranking.autorec import Columns
from distrec.progress import Progress
from distrec.training.job import Job, speed_figures
from distrec.training.ranking.shares import read_shares
from distrec.training.ranking.side_learner import SideLearner
from distrec.training.ranking.validation import judge
from distrec.workers import Workers

FIRST_SWEEPS = 4
JUDGED_BY = "ndcg@100"
# Ranking metrics are noisy and later epochs seldom worse, so a change must be larger than this to count.
TOLERANCE = 0.02
NEW_ITEM_SCALES = (1.0, 0.5, 1.5, 2.0, 3.0, 4.5)
POPULARITIES = (0.0, 0.25, 1.0, 4.0, 16.0)

Move = Callable[[], None]


class AlternatingLoop:
    def __init__(self, job: Job, workers: Workers, task_map: TaskMap, progress: Progress) -> None:
        self.job, self.workers, self.progress = job, workers, progress
        self.settings, self.directory = job.config.train, job.prepared.directory
        began = time.perf_counter()
        shares, self.confidence = read_shares(self.directory, job.config.model, workers, task_map)
        self.train_seconds = self.wait_seconds = time.perf_counter() - began
        encoder = load_encoder(job.config, job.prepared.encoder_folder)
        self.users, self.items = self.sides = [
            SideLearner(job.config, encoder, side, self.directory.catalogue(side), extra, workers)
            for side, extra in shares.items()
        ]
        self.history: list[dict[str, Any]] = []
        self.best_epoch, self.best_figure = 0, 0.0

    def fit(self) -> dict[str, Any]:
        for epoch in range(self.settings.epochs + 1):
            moves, began = list(self._moves(epoch) if epoch else self._first_moves()), time.perf_counter()
            self.progress.stage(f"Epoch {epoch}" if epoch else "Pre-training", len(moves))
            for done, move in enumerate(moves, 1):
                move()
                self.progress.reached(done)
            self.train_seconds += time.perf_counter() - began
            if epoch:
                self._judge_epoch(epoch)
                if self.best_epoch and epoch - self.best_epoch >= self.settings.patience:
                    break
        return self._finish()

    def _first_moves(self) -> Iterator[Move]:
        for side in self.sides:
            stages = len(side.learner.stages) if side.learner else 0
            yield from (partial(self._step, side, step) for step in range(stages * self.settings.steps))
        # The encoders have not met the factors yet, so these sweeps do without their pull.
        yield from [partial(self._sweep, with_prior=False)] * FIRST_SWEEPS

    def _moves(self, epoch: int) -> Iterator[Move]:
        for side in self.sides:
            yield side.follow_factors
            if side.learner:
                first = (len(side.learner.stages) + epoch - 1) * self.settings.steps
                yield from (partial(self._step, side, first + step) for step in range(self.settings.steps))
        yield from (
            [self._read_off]
            if isinstance(self.items.prior, Columns)
            else [self._sweep] * self.settings.sweeps
        )

    def _step(self, side: SideLearner, step: int) -> None:
        assert side.learner
        side.learner.step(step, side.factors)

    def _sweep(self, with_prior: bool = True) -> None:
        for side, other in ((self.items, self.users), (self.users, self.items)):
            side.sweep(other.factors, with_prior)
            _check_finite(side.factors)

    @torch.no_grad()
    def _read_off(self) -> None:
        """AutoRec has no factorisation. The users' factors are its output layer."""
        self.items.place(self.items.trained)
        share = self.workers.share_of(self.users.trained)
        codes = to_device(np.append(share, 0).astype(np.int32), self.workers.device)
        rows = self.items.tables.fetch([codes[-1:], codes])[1]
        self.users.factors[share.start : share.stop] = rows[:-1, : self.job.config.model.dim]
        self.workers.exchange(self.users.factors, self.users.trained)

    def _judge_epoch(self, epoch: int) -> None:
        """Keep the latest epoch that is not clearly worse than the best."""
        for side in self.sides:
            side.place(side.new)
            _check_finite(side.all_factors)
        self.history.append({"epoch": epoch})
        line, figure = f"Epoch {epoch}", None
        if self.directory.pairs["valid"] and self.settings.epochs > 1:
            self.history[-1]["valid"] = figures = self._judge("valid", quick=True)
            if (figure := figures["as_is"][JUDGED_BY]) is not None:
                line += f": valid map@100 {figures['as_is']['map@100']:.4f}, {JUDGED_BY} {figure:.4f}"
        self.progress.note(line)
        if (
            figure >= self.best_figure * (1 - TOLERANCE)
            if figure is not None
            else epoch == self.settings.epochs
        ):
            self.best_epoch, self.best_figure = epoch, max(self.best_figure, figure or 0.0)
            for side in self.sides:
                save_parts(side.tables, f"{self.job.weights_folder}/{side.name}")
                if self.workers.rank == 0:
                    save_side(side.prior, side.all_factors, f"{self.job.weights_folder}/{side.name}")

    def _finish(self) -> dict[str, Any]:
        if self.best_epoch < len(self.history):
            for side in self.sides:
                restore_side(side.prior, side.all_factors, f"{self.job.weights_folder}/{side.name}")
        calibration = self._calibrate()
        if self.workers.rank == 0:
            calibration.save(self.job.weights_folder)
        parts = [part for part in ("valid", "test") if self.directory.pairs[part]]
        rows, epochs = self.directory.pairs["train"], len(self.history)
        return {
            **{part: self._judge(part) for part in parts},
            "train": {
                "rows": rows,
                "epochs": epochs,
                "best_epoch": self.best_epoch,
                "history": self.history,
                "new_item_scale": calibration.new_item_scale,
                "popularity": calibration.popularity,
            },
            "speed": speed_figures(rows * epochs, self.train_seconds, self.wait_seconds),
        }

    def _calibrate(self) -> Calibration:
        """Let validation say whether new items should rank higher or lower, and popular ones higher."""
        new_items = self.items.all_factors[self.items.new.start :]
        users, average_user = self.users.all_factors, self.users.prior.mean.cpu()
        scales = NEW_ITEM_SCALES if self.items.listed > self.items.new.start else NEW_ITEM_SCALES[:1]
        return Calibration(
            self.confidence,
            self._best_of(scales, new_items, lambda placed, scale: placed * scale),
            self._best_of(POPULARITIES, users, lambda fitted, weight: fitted + weight * average_user),
        )

    def _best_of(self, choices: tuple[float, ...], factors: torch.Tensor, change: Callable) -> float:
        """Apply the choice that validation likes best. The first changes nothing, and wins if it is close."""
        # Held-out entities make up all of such a part, but only some of what the model will meet.
        typical = self.job.config.data.holdout == "rows" or "valid" not in self.directory.cut_parts
        if not (self.directory.pairs["valid"] and typical and choices[1:]):
            return choices[0]
        before, figures = factors.clone(), {}
        for choice in choices:
            factors.copy_(change(before, choice))
            figures[choice] = self._judge("valid", quick=True)["as_is"][JUDGED_BY] or 0.0
        figures[choices[0]] *= 1 + TOLERANCE / 2
        best = max(figures, key=figures.__getitem__)
        factors.copy_(change(before, best))
        return best

    def _judge(self, part: str, quick: bool = False) -> dict[str, Any]:
        self.progress.stage(f"Ranking for {part} users", 1)
        return judge(self.directory, part, self.users, self.items, self.workers, quick)


def _check_finite(factors: torch.Tensor) -> None:
    if not math.isfinite(factors.norm()):
        raise InputError("The factors stopped being finite. Lower train.learning_rate.")
