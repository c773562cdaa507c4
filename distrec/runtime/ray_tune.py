"""Running a sweep's trials on Ray Tune, which stops those that lag behind."""

import io
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

import torch
from ray import tune
from ray.tune.schedulers import FIFOScheduler, TrialScheduler
from ray.tune.search import Searcher

from distrec.config import Cluster
from distrec.distributed import Workers
from distrec.errors import InputError, TakenOver
from distrec.parallel import map_in_threads
from distrec.progress import Progress
from distrec.runtime.cluster import WorkerResources, fit_workers
from distrec.runtime.ray_compat import environment
from distrec.runtime.ray_train import fit_on_ray, ray_storage
from distrec.tasks.pipeline import fit, plan_memory
from distrec.training.checkpoints import Job, latest_position
from distrec.tuning.trials import Trial, TrialStore

# Optuna learns from trials that have ended, so running many at once makes its search blinder.
MAX_AT_ONCE = 4
RESTARTS_OF_A_TRIAL = 2
_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # With it, an interrupted sweep would look finished.
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_MAX_PENDING_TRIALS_PG": "1",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
}

JobOfTrial = Callable[[int, dict[str, Any]], Job]


def run_trials(base: Job, store: TrialStore, job_of: JobOfTrial, on_end: Callable[[Trial], None]) -> int:
    """Run the trials that are left. Returns how many ran at once."""
    config, logger = base.config, logging.getLogger("ray.tune")
    assert config.tune
    cluster = config.cluster or Cluster(gpu=config.train.device == "cuda")
    at_once = min(config.tune.parallel or MAX_AT_ONCE, store.left)
    resources = fit_workers(cluster, plan_memory(config, base.prepared), at_once)
    # A trial of several workers only waits for them. A CPU of its own could be the one that they lack.
    alone = cluster.workers == 1
    bundle = resources.as_dict | {"GPU": float(cluster.gpu)} if alone else {"CPU": 0.0, "memory": 1e6}
    trainable = tune.with_parameters(_run_trial, job_of=job_of, resources=resources)
    logger.setLevel(logging.CRITICAL)
    searcher = _StoreSearcher(store, on_end)
    with environment(**_SETTINGS), redirect_stdout(io.StringIO()), _unwrapping_errors():
        tune.Tuner(
            tune.with_resources(trainable, tune.PlacementGroupFactory([bundle])),
            tune_config=tune.TuneConfig(
                search_alg=searcher,
                scheduler=_Halving(searcher),
                num_samples=store.left,
                max_concurrent_trials=resources.copies,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                **ray_storage(base.folder), verbose=0, failure_config=tune.FailureConfig(RESTARTS_OF_A_TRIAL)
            ),
        ).fit()
    return resources.copies


@contextmanager
def _unwrapping_errors() -> Iterator[None]:
    """Tune wraps what the searcher raises in errors of its own."""
    try:
        yield
    except Exception as error:
        cause: BaseException | None = error
        while cause and not isinstance(cause, OSError | InputError):
            cause = cause.__cause__ or cause.__context__
        raise cause or error from None


def _run_trial(trial: dict[str, Any], job_of: JobOfTrial, resources: WorkerResources) -> None:
    job = None
    try:
        job = job_of(trial["number"], trial["settings"])
        cluster, progress = job.config.cluster, _Reporting()
        plan = plan_memory(job.config, job.prepared)
        if cluster and cluster.workers > 1:
            fit_workers(cluster, plan)
            fit_on_ray(job, progress, resources)
        else:
            plan.check_this_machine()
            torch.set_num_threads(resources.threads)
            device = "cuda" if cluster and cluster.gpu else job.config.train.device
            fit(job, Workers(device=torch.device(device)), map_in_threads, progress)
        position = latest_position(job.folder)
        if not position or position.kept_figure is None:
            raise InputError("The validation rows leave its loss undefined.")
    except (OSError, TakenOver) as error:  # No fault of the trial's settings, so the sweep stops instead.
        tune.report({"fatal": str(error)})
    except Exception as error:
        tune.report({"failure": str(error).strip().splitlines()[-1] if str(error) else repr(error)})
    else:
        ending = {"epochs": position.epoch - 1, "kept": position.kept_figure, "seconds": position.seconds}
        tune.report({"ended": True, **ending})


class _Reporting(Progress):
    def validated(self, epoch: int, loss: float, seconds: float) -> None:
        """If Tune stops the trial, this call does not return."""
        tune.report({"loss": loss, "epochs": epoch, "kept": loss, "seconds": seconds})


class _StoreSearcher(Searcher):
    """Optuna's suggestions come through the trial store, which outlasts this process."""

    def __init__(self, store: TrialStore, on_end: Callable[[Trial], None]) -> None:
        super().__init__("loss", "min")
        self._store, self._on_end, self._trials = store, on_end, dict[str, Trial]()

    def suggest(self, trial_id: str) -> dict[str, Any]:
        trial = self._trials[trial_id] = self._store.next_trial()
        return {"number": trial.number, "settings": trial.settings}

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        if "fatal" in result:
            raise OSError(result["fatal"])
        if "kept" in result:
            trial, earlier = self._trials[trial_id], result["epochs"] - 1
            # A resumed trial may have epochs that were never heard of, or repeat some.
            trial.figures = [*(trial.figures + [result["kept"]] * earlier)[:earlier], result["kept"]]
            trial.seconds = result["seconds"]

    def should_prune(self, trial_id: str, result: dict[str, Any]) -> bool:
        self.on_trial_result(trial_id, result)
        return self._store.should_prune(self._trials[trial_id])

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        trial, result = self._trials[trial_id], result or {}
        self.on_trial_result(trial_id, result)
        trial.error = "Its process kept dying." if error else result.get("failure", "")
        self._store.end(trial, "failed" if trial.error else "done" if "ended" in result else "stopped")
        self._on_end(trial)

    def save(self, checkpoint_path: str) -> None:
        """The trial store has saved itself."""

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its searcher for a restore of its own, which is never used."""
        return {}


class _Halving(FIFOScheduler):
    """Successive halving, like Tune's ASHA, but against the stored trials, so it outlasts a restart too."""

    def __init__(self, searcher: _StoreSearcher) -> None:
        super().__init__()
        self._searcher = searcher

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        should_prune = "loss" in result and self._searcher.should_prune(trial.trial_id, result)
        return TrialScheduler.STOP if should_prune else TrialScheduler.CONTINUE
