"""From a config to a finished run."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from distrec import storage
from distrec.artifacts.warm_start import verify_parent
from distrec.config import Config, ConfigSource
from distrec.prepare.encode import PARENT_TEST
from distrec.prepare.sources import Sources, find_sources
from distrec.progress import Progress, Stopwatch, show_progress
from distrec.report.page import render_report
from distrec.runtime.start import check_output_outlives_job, run_job, start_runtime, task_cpus
from distrec.tasks.base import task_of
from distrec.tasks.pipeline import REFITTING, prepare
from distrec.tasks.settings import resolve, with_model_defaults, with_parent_settings
from distrec.training.checkpoints import Job
from distrec.training.loop import curve_points
from distrec.workflows.frames import load_with_rows
from distrec.workflows.load import load
from distrec.workflows.monitoring import monitoring, require_mlflow
from distrec.workflows.run_folder import RunFolder

STARTING = "Starting"
# By the first word of a stage's name.
_ACTIVITIES = {STARTING: "starting", "Trials": "trials", "Scoring": "validation", "Ranking": "validation"}

Laps = list[tuple[str, float]]


@dataclass(frozen=True)
class ChosenJob:
    """The job whose model the run keeps."""

    job: Job
    metrics: dict[str, Any] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)
    """More to write into the run's folder, by path."""


Search = Callable[[Job, Sources, Progress], ChosenJob]


def train(
    config: ConfigSource, *overrides: str, overwrite: bool = False, quiet: bool = False
) -> dict[str, Any]:
    """Train a model into the config's `output`, and return what is written to its metrics.json.

    `config` is a YAML file's path or a mapping, and each override is `key=value`. In a mapping, a data frame
    or an Arrow table can take the place of any path to rows.
    """
    return run_training(load_with_rows(config, (*overrides, "tune=")), overwrite, quiet)


def run_training(given: Config, overwrite: bool, quiet: bool, search: Search | None = None) -> dict[str, Any]:
    # All that can be refused quickly is refused before Ray starts and before anything is written.
    config = with_model_defaults(with_parent_settings(given))
    task = task_of(config)
    check_output_outlives_job(config.output)
    require_mlflow(config)
    if config.train.warm_start:
        verify_parent(config.train.warm_start)
    sources = find_sources(config)
    with show_progress(quiet) as progress, storage.exclusive(config.output, progress.note) as lease:
        run = RunFolder(config, sources, lease, given)
        if metrics := run.finished_metrics(overwrite):
            run.clear_up()
            progress.note(f"This run is already done, in {run.path}. To train it again, give --overwrite.")
            return metrics

        clock = Stopwatch(progress, STARTING)
        with start_runtime(config, [run.path, *sources.probe_paths], progress, search is not None) as map_fn:
            runtime, clock = clock.laps(), Stopwatch(progress, "Opening files")
            prepared = run.shards(
                lambda folder: prepare(config, sources, folder, map_fn, clock, task_cpus(config)),
                map_fn,
                overwrite,
            )
            preparing, clock = clock.laps(), Stopwatch(progress, STARTING)
            prepare_seconds = sum(seconds for _, seconds in preparing)
            sizes = ", ".join(f"{prepared.rows(part):,} {part}" for part in ("train", "valid", "test"))
            unit = f"{task.report_view.example.capitalize()}s"
            progress.note(f"Prepared in {prepare_seconds:.1f} s. {unit}: {sizes}.")

            resolved = resolve(config, prepared.size)
            with run.training(resolved, prepared) as job:
                choice = search(job, sources, clock) if search else ChosenJob(job)
                searching, clock = clock.laps(), Stopwatch(progress, STARTING)
                with monitoring(choice.job.config, run.curves, run.path.checkpoints, clock) as monitor:
                    metrics = monitor.metrics = run_job(choice.job, monitor) | choice.metrics
                    if (parent := (final := choice.job.prepared).parent) and PARENT_TEST in final.parts:
                        model = load(parent.path)
                        parent.check_unchanged()
                        metrics["warm_start"]["earlier_test"] = task.evaluate_parent(
                            model, config, final, progress
                        )
                    for entry in metrics["train"]["history"] if search else ():  # Trials draw no curves.
                        monitor.curves(entry["epoch"], curve_points(entry))
                    metrics["speed"] = {"prepare_s": prepare_seconds, **metrics["speed"]}
                    metrics["time"] = time_spent(preparing, runtime + searching + clock.laps(), metrics)
                    report = render_report(task.report_view(choice.job.config, metrics))
                    run.finish(choice.job, metrics, choice.files | {run.path.report: report})
        refitted = ", refitted on the cut rows," if "refit" in metrics else ""
        progress.note(f"The model of epoch {metrics['train']['best_epoch']}{refitted} is in {run.path}.")
        progress.note(f"Its report is {run.path.report}.")
    return metrics


def time_spent(preparing: Laps, others: Laps, metrics: dict[str, Any]) -> dict[str, Any]:
    """Seconds by activity. Steps and waiting count every start of a resumed run; the rest, its last."""
    speed, report = metrics["speed"], metrics["insights"]["seconds"]
    refit = sum(seconds for name, seconds in others if name == REFITTING)
    laps = [(_ACTIVITIES.get(name.split()[0], "other"), span) for name, span in others if name != REFITTING]
    # A run ends by scoring each held-out part, and the last stage takes in the report's measuring.
    last = len(laps) - sum(part in metrics for part in ("valid", "test"))
    laps[last:] = [("scoring", seconds) for _, seconds in laps[last:]]
    spent = _totals([*laps, (laps[-1][0], -report)])
    spent["trials" if "tune" in metrics else "other"] -= speed["train_s"]
    waiting = speed["train_s"] * speed["data_wait_share"]
    spent |= {"steps": speed["train_s"] - waiting, "waiting": waiting, "report": report}
    spent |= {"refit": refit} if refit else {}
    return {"preparing": dict(_totals(preparing))} | {name: max(spent[name], 0.0) for name in spent}


def _totals(laps: Laps) -> defaultdict[str, float]:
    totals = defaultdict[str, float](float)
    for name, seconds in laps:
        totals[name] += seconds
    return totals
