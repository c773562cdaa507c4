"""A sweep: many trials on data that is prepared once, and the best of them as a finished run."""

import time
from dataclasses import replace
from functools import partial
from typing import Any

from distrec import storage
from distrec.artifacts.paths import RunPaths
from distrec.config import Cluster, Config, ConfigSource, Tune, to_yaml, with_settings
from distrec.errors import InputError
from distrec.parallel import map_in_threads
from distrec.prepare.sources import Sources, find_sources
from distrec.progress import Progress
from distrec.shards.prepared import open_prepared
from distrec.tasks.base import task_of
from distrec.tasks.pipeline import plan_memory, prepare
from distrec.tasks.settings import resolve, with_model_defaults, with_parent_settings
from distrec.training.checkpoints import Job
from distrec.tuning import report
from distrec.tuning.space import check_space
from distrec.tuning.trials import Trial, TrialStore
from distrec.workflows.frames import load_with_rows
from distrec.workflows.run_record import shaping_digest
from distrec.workflows.train import ChosenJob, run_training


def tune(
    config: ConfigSource, *overrides: str, overwrite: bool = False, quiet: bool = False
) -> dict[str, Any]:
    """Search settings on validation rows. Returns the winner's metrics, with the sweep's under `tune`."""
    given = load_with_rows(config, overrides)
    given = given if given.tune else given.model_copy(update={"tune": Tune()})
    given = with_parent_settings(given)
    check_space(given)
    if given.data.valid == "none":
        raise InputError("A sweep is judged on validation rows, but data.valid is `none`.")
    return run_training(given, overwrite, quiet, partial(_search, given))


def _search(given: Config, base: Job, sources: Sources, progress: Progress) -> ChosenJob:
    from distrec.runtime.ray_tune import run_trials

    if not base.prepared.learns:
        raise InputError("A sweep needs rows to learn from, and the warm start has learnt all of these.")
    if not base.prepared.rows("valid"):
        raise InputError("A sweep is judged on validation rows, and there are none.")
    store, objective = (
        TrialStore(base.config, base.folder, base.lease),
        "request_auc" if given.data.request else task_of(given).report_view.objective,
    )
    job_of = partial(_job_of, given, base, sources)
    began, earlier = time.perf_counter(), sum(trial.seconds for trial in store.trials)

    def on_end(trial: Trial) -> None:
        settings = " ".join(f"{key}={value}" for key, value in trial.settings.items())
        outcome = trial.error or f"valid {objective} {report.shown(trial.figures[-1]):.4f}"
        ending = f"Trial {trial.number} {trial.status} after {len(trial.figures)} epochs"
        progress.note(f"{ending}: {outcome} ({settings or 'the config as given'})")
        progress.reached(sum(other.status != "running" for other in store.trials))

    progress.note(str(plan_memory(base.config, base.prepared)))
    more = "more " if store.trials else ""
    progress.note(f"Searching {', '.join(store.space)} in {store.left} {more}trials.")
    progress.stage("Trials", len(store.trials) + store.left)
    concurrency = run_trials(base, store, job_of, on_end) if store.left else 1
    if not (best := store.best):
        error = store.trials[0].error
        base.lease.confirm()
        storage.remove(base.folder.trials)
        raise InputError(f"No trial ran to its end. With the config as given: {error}")

    job, seconds = replace(job_of(best.number, best.settings), trial=False), time.perf_counter() - began
    trained = sum(trial.seconds for trial in store.trials) - earlier
    metric = report.shown(best.figures[-1])
    progress.note(f"Trial {best.number} wins, with a valid {objective} of {metric:.4f}.")
    summary = {"trials": len(store.trials), "best_trial": best.number, "settings": best.settings}
    summary |= {"objective": objective, "figure": metric}
    summary |= {"seconds": seconds, "training_share": trained / (seconds * concurrency)}
    run = RunPaths(given.output)
    files = {
        run.best_config: to_yaml(job.config.model_copy(update={"output": run.best_run})).encode(),
        run.trials_table: report.table(store, objective),
        run.trials_plot: report.plot(store, objective),
    }
    if job.config.train.device == "cuda" and not job.config.cluster:  # This node may have no GPU.
        job = replace(job, config=job.config.model_copy(update={"cluster": Cluster(gpu=True)}))
    return ChosenJob(job, {"tune": summary}, files)


def _job_of(given: Config, base: Job, sources: Sources, number: int, settings: dict[str, Any]) -> Job:
    """A trial whose settings shape the data prepares it again, in its own folder."""
    folder = base.folder.trial(number)
    config, prepared = with_model_defaults(with_settings(given, {**settings, "tune": None})), base.prepared
    if shaping_digest(config, sources) != shaping_digest(base.config, sources):
        # The log's files are those that the sweep began with, whatever has arrived since.
        shards, sources = folder.prepared, replace(find_sources(config), parts=sources.parts)
        prepared = open_prepared(shards) or prepare(config, sources, shards, map_in_threads, Progress())
    return Job(resolve(config, prepared.size), prepared, folder, base.lease, trial=True)
