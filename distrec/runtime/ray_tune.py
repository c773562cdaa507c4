"""Running a sweep's trials on Ray Tune, which stops those that lag behind."""

import io
import logging
import os
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import Any
from unittest import mock

import torch
from ray import tune
from ray.tune.schedulers import ASHAScheduler, TrialScheduler
from ray.tune.search import Searcher

from distrec.config import Cluster
from distrec.data.tasks import map_in_threads
from distrec.errors import InputError
from distrec.progress import Progress
from distrec.runtime.capacity import Seats, find_seats
from distrec.runtime.ray_train import fit_on_ray, ray_storage
from distrec.training.checkpoints import latest_position
from distrec.training.fit import fit
from distrec.training.job import Job
from distrec.training.memory_plan import MemoryPlan
from distrec.tuning.ledger import Ledger, Trial
from distrec.workers import Workers

# Optuna learns from trials that have ended, so running many at once makes its search blinder.
MOST_AT_ONCE = 4
RESTARTS_OF_A_TRIAL = 2
_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # With it, an interrupted sweep would look finished.
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_MAX_PENDING_TRIALS_PG": "1",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
}

JobOfTrial = Callable[[int, dict[str, Any]], Job]


def run_trials(base: Job, ledger: Ledger, job_of: JobOfTrial, on_end: Callable[[Trial], None]) -> int:
    """Run the trials that are left. Returns how many ran at once."""
    config, logger = base.config, logging.getLogger("ray.tune")
    assert config.tune
    cluster = config.cluster or Cluster(gpu=config.train.device == "cuda")
    at_once = min(config.tune.parallel or MOST_AT_ONCE, ledger.left)
    seats = find_seats(cluster, MemoryPlan.of(config, base.prepared), at_once)
    # A trial of several workers only waits for them. A CPU of its own could be the one that they lack.
    own = (
        seats.resources | {"GPU": float(cluster.gpu)} if cluster.workers == 1 else {"CPU": 0.0, "memory": 1e6}
    )
    trainable = tune.with_parameters(_run_trial, job_of=job_of, seats=seats)
    logger.setLevel(logging.CRITICAL)
    with mock.patch.dict(os.environ, _SETTINGS), redirect_stdout(io.StringIO()):  # Tune prints a banner.
        tune.Tuner(
            tune.with_resources(trainable, tune.PlacementGroupFactory([own])),
            tune_config=tune.TuneConfig(
                search_alg=_FromLedger(ledger, on_end),
                scheduler=_SparingTheDefaults(config.train.epochs),
                num_samples=ledger.left,
                max_concurrent_trials=seats.copies,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                **ray_storage(base.folder), verbose=0, failure_config=tune.FailureConfig(RESTARTS_OF_A_TRIAL)
            ),
        ).fit()
    return seats.copies


def _run_trial(trial: dict[str, Any], job_of: JobOfTrial, seats: Seats) -> None:
    job = None
    try:
        job = job_of(trial["number"], trial["settings"])
        cluster, progress = job.config.cluster, _Reporting()
        if cluster and cluster.workers > 1:
            fit_on_ray(job, progress, seats)
        else:
            torch.set_num_threads(seats.threads)
            device = "cuda" if cluster and cluster.gpu else job.config.train.device
            fit(job, Workers(device=torch.device(device)), map_in_threads, progress)
        position = latest_position(job.folder)
        if not position or position.kept_figure is None:
            raise InputError("The validation rows leave its loss undefined.")
    except Exception as error:
        tune.report({"failure": str(error).strip().splitlines()[-1] if str(error) else repr(error)})
    else:
        ending = {"epochs": position.epoch - 1, "kept": position.kept_figure, "seconds": position.seconds}
        tune.report({"ended": True, **ending})


class _Reporting(Progress):
    def judged(self, epoch: int, figure: float, seconds: float) -> None:
        """If Tune stops the trial, this call does not return."""
        tune.report({"epoch": epoch, "figure": figure, "epochs": epoch, "kept": figure, "seconds": seconds})


class _FromLedger(Searcher):
    """Optuna's suggestions come through the ledger, which outlasts this process."""

    def __init__(self, ledger: Ledger, on_end: Callable[[Trial], None]) -> None:
        super().__init__("figure", "min")
        self._ledger, self._on_end, self._trials = ledger, on_end, dict[str, Trial]()

    def suggest(self, trial_id: str) -> dict[str, Any]:
        trial = self._trials[trial_id] = self._ledger.next_trial()
        return {"number": trial.number, "settings": trial.settings}

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        if "kept" in result:
            trial, earlier = self._trials[trial_id], result["epochs"] - 1
            # A resumed trial may have epochs that were never heard of, or repeat some.
            trial.figures = [*(trial.figures + [result["kept"]] * earlier)[:earlier], result["kept"]]
            trial.seconds = result["seconds"]

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        trial, result = self._trials[trial_id], result or {}
        self.on_trial_result(trial_id, result)
        trial.error = "Its process kept dying." if error else result.get("failure", "")
        self._ledger.end(trial, "failed" if trial.error else "done" if "ended" in result else "stopped")
        self._on_end(trial)

    def save(self, checkpoint_path: str) -> None:
        """The ledger has saved itself."""

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its searcher for a restore of its own, which is never used."""
        return {}


class _SparingTheDefaults(ASHAScheduler):
    """After 3, 6, 12... epochs, the worse half of the trials stop. Trial 0 always runs to its end."""

    def __init__(self, epochs: int) -> None:
        grace = min(3, max(epochs // 2, 1))
        super().__init__("epoch", "figure", "min", max(epochs - 1, grace), grace, 2, stop_last_trials=False)

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        decision = super().on_trial_result(tune_controller, trial, result)
        return decision if trial.config["number"] else TrialScheduler.CONTINUE
