"""How ranking models train: pre-train, then alternate the encoders' gradient steps with factor sweeps."""

import math
import time
from collections.abc import Callable, Generator, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

from distrec.data.tasks import TaskMap
from distrec.errors import Diverged
from distrec.features.encoder import load_encoder
from distrec.inference.factorised import Calibration, save_side
from distrec.models.blocks.batch import to_device
from distrec.models.ranking.autorec import Columns
from distrec.progress import Progress
from distrec.training.job import Job
from distrec.training.loop import Loop, Report, Step
from distrec.training.ranking.insights import ranking_insights
from distrec.training.ranking.shares import read_shares
from distrec.training.ranking.side_learner import SideLearner
from distrec.training.ranking.validation import judge
from distrec.training.state import State
from distrec.workers import Workers

FIRST_SWEEPS = 4
JUDGED_BY = "ndcg@100"
NEW_ITEM_SCALES = (1.0, 0.5, 1.5, 2.0, 3.0, 4.5)
POPULARITIES = (0.0, 0.25, 1.0, 4.0, 16.0)

Move = Callable[[], torch.Tensor | None]
"""A gradient step, which gives its loss, or an update in closed form."""


class AlternatingLoop(Loop):
    tolerance = 0.02  # Ranking metrics are noisy, and later epochs are seldom really worse.

    def __init__(self, job: Job, workers: Workers, task_map: TaskMap, progress: Progress) -> None:
        super().__init__(job, workers, task_map, progress)
        self.directory, began = job.prepared.directory, time.perf_counter()
        shares, self.confidence = read_shares(self.directory, job.config.model, workers, task_map)
        self._reading_seconds = time.perf_counter() - began
        encoder = load_encoder(job.config, job.prepared.encoder_folder)
        self.users, self.items = self.sides = [
            SideLearner(job.config, encoder, side, self.directory.catalogue(side), extra, workers)
            for side, extra in shares.items()
        ]

    def state(self) -> State:
        return self.users.state().under("user") | self.items.state().under("item")

    @property
    def has_loss(self) -> bool:
        return any(side.learner for side in self.sides)

    def steps_in(self, epoch: int) -> int:
        return sum(1 for _ in self._moves(epoch))

    def steps(self, epoch: int, first: int) -> Generator[Step, None, None]:
        self.position.seconds += self._reading_seconds
        self.position.waited += self._reading_seconds
        for number in range(epoch, self.settings.epochs + 1):
            moves = list(self._moves(number))
            for step in range(first * (number == epoch), len(moves)):
                loss = moves[step]()
                yield 0.0 if loss is None else loss, self.users.own_pairs * (step == len(moves) - 1)

    def validate(self) -> tuple[float | None, Report]:
        for side in self.sides:
            side.place(side.new)
        report = self.evaluate("valid", quick=True)
        figure = report["as_is"][JUDGED_BY]
        return None if figure is None else -figure, report

    def export(self, folder: str) -> dict[str, Any]:
        """Validation says whether new items should rank higher or lower, and popular ones higher."""
        for side in self.sides:
            side.place(side.new)
        new_items, average_user = self.items.all_factors[self.items.new.start :], self.users.prior.mean.cpu()
        scales = NEW_ITEM_SCALES if self.items.foreseen > self.items.new.start else NEW_ITEM_SCALES[:1]
        given = self.job.config.model
        scale = self._best_of(given.new_item_scale, scales, new_items, lambda placed, scale: placed * scale)
        popularity = self._best_of(
            given.popularity,
            POPULARITIES,
            self.users.all_factors,
            lambda users, lift: users + lift * average_user,
        )
        self._lift = (popularity * average_user).numpy()
        if self.workers.rank == 0:
            Calibration(self.confidence, scale, popularity).save(folder)
            for side in self.sides:
                save_side(side.prior, side.all_factors[: side.listed], f"{folder}/{side.name}")
        return {"new_item_scale": scale, "popularity": popularity}

    def insights(self) -> dict[str, Any]:
        return ranking_insights(self.directory, self.users, self.items, self._lift, self.position.rows)

    def evaluate(self, part: str, quick: bool = False) -> Report:
        self.progress.stage(f"Ranking for {part} users", 1)
        report = judge(self.directory, part, self.users, self.items, self.workers, quick)
        if not (quick or report["as_is"]["rows"]):
            self.progress.note(
                f"All {self.directory.pairs[part]:,} {part} pairs repeat earlier ones. Those are never "
                "recommended again, so this part has no figures."
            )
        return report

    def _moves(self, epoch: int) -> Iterator[Move]:
        steps = self.settings.steps
        if epoch == 1:
            yield from self._first_moves()
        for side in self.sides:
            yield side.follow_factors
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
        if isinstance(self.items.prior, Columns):
            return [self._read_off]
        return [self._sweep] * self.settings.sweeps

    def _sweep(self, with_prior: bool = True) -> None:
        for side, other in ((self.items, self.users), (self.users, self.items)):
            side.sweep(other.factors, with_prior)
            if not math.isfinite(side.factors.norm()):
                raise Diverged(self.position.epoch)

    @torch.no_grad()
    def _read_off(self) -> None:
        """AutoRec has no factorisation. The users' factors are its output layer."""
        self.items.place(self.items.trained)
        share = self.workers.share_of(self.users.trained)
        codes = to_device(np.append(share, 0).astype(np.int32), self.workers.device)
        rows = self.items.tables.fetch([codes[-1:], codes])[1]
        self.users.factors[share.start : share.stop] = rows[:-1, : self.job.config.model.dim]
        self.workers.exchange(self.users.factors, self.users.trained)

    def _best_of(
        self, given: float | None, choices: tuple[float, ...], factors: torch.Tensor, change: Callable
    ) -> float:
        """Apply the choice that validation likes best. The first changes nothing, and wins if it is close."""
        if given is not None:
            factors.copy_(change(factors, given))
            return given
        # Held-out entities make up all of such a part, but only some of what the model will meet.
        typical = self.job.config.data.holdout == "rows" or "valid" not in self.directory.cut_parts
        if not (self.directory.pairs["valid"] and typical and choices[1:]):
            return choices[0]
        before, figures = factors.clone(), {}
        for choice in choices:
            factors.copy_(change(before, choice))
            figures[choice] = self.evaluate("valid", quick=True)["as_is"][JUDGED_BY] or 0.0
        figures[choices[0]] *= 1 + self.tolerance / 2
        best = max(figures, key=figures.__getitem__)
        factors.copy_(change(before, best))
        return best
