"""From a config to a finished run."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from distrec import storage
from distrec.config import Config, ConfigSource
from distrec.data.prepare import prepare
from distrec.data.sources import Sources, find_sources
from distrec.progress import Progress, Stopwatch, show_progress
from distrec.report import render_report
from distrec.runtime.choice import check_output_outlives_job, run_job, start_runtime, task_cpus
from distrec.training.continuing import continuing
from distrec.training.defaults import resolve, with_model_defaults
from distrec.training.handing_over import verify_earlier
from distrec.training.job import Job
from distrec.training.loop import curve_points
from distrec.workflows.curves import require_mlflow
from distrec.workflows.evaluate import earlier_figures
from distrec.workflows.frames import load_with_rows
from distrec.workflows.run_folder import RunFolder
from distrec.workflows.timing import STARTING, time_spent
from distrec.workflows.watching import watching

REPORT = "report.html"


@dataclass(frozen=True)
class Choice:
    """The job whose model the run keeps."""

    job: Job
    metrics: dict[str, Any] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)
    """More to write into the run's folder."""


Search = Callable[[Job, Sources, Progress], Choice]


def train(
    config: ConfigSource, *overrides: str, overwrite: bool = False, quiet: bool = False
) -> dict[str, Any]:
    """Train a model into the config's `output`, and return what is written to its metrics.json.

    `config` is a YAML file's path or a mapping, and each override is `key=value`. In a mapping, a data frame
    or an Arrow table can take the place of any path to rows.
    """
    return carry_out(load_with_rows(config, (*overrides, "tune=")), overwrite, quiet)


def carry_out(given: Config, overwrite: bool, quiet: bool, search: Search | None = None) -> dict[str, Any]:
    # All that can be refused quickly is refused before Ray starts and before anything is written.
    config = with_model_defaults(continuing(given))
    check_output_outlives_job(config.output)
    require_mlflow(config)
    if config.train.warm_start:
        verify_earlier(config.train.warm_start)
    sources = find_sources(config)
    with show_progress(quiet) as progress, storage.exclusive(config.output, progress.note) as claim:
        run = RunFolder(config, sources, claim, given)
        if metrics := run.finished_metrics(overwrite):
            run.clear_up()
            progress.note(f"This run is already done, in {run.path}. To train it again, give --overwrite.")
            return metrics

        clock = Stopwatch(progress, STARTING)
        with start_runtime(config, [run.path, *sources.some_paths], progress, search is not None) as task_map:
            runtime, clock = clock.laps(), Stopwatch(progress, "Opening files")
            prepared = run.shards(
                lambda folder: prepare(config, sources, folder, task_map, clock, task_cpus(config)),
                task_map,
                overwrite,
            )
            preparing, clock = clock.laps(), Stopwatch(progress, STARTING)
            prepare_seconds = sum(seconds for _, seconds in preparing)
            sizes = ", ".join(f"{prepared.rows(part):,} {part}" for part in ("train", "valid", "test"))
            unit = "Pairs" if config.task == "ranking" else "Rows"
            progress.note(f"Prepared in {prepare_seconds:.1f} s. {unit}: {sizes}.")

            resolved = resolve(config, prepared.size)
            with run.training(resolved, prepared) as job:
                choice = search(job, sources, clock) if search else Choice(job)
                searching, clock = clock.laps(), Stopwatch(progress, STARTING)
                with watching(choice.job.config, run.curves, run.checkpoints, clock) as watch:
                    metrics = watch.metrics = run_job(choice.job, watch) | choice.metrics
                    if figures := earlier_figures(config, choice.job.prepared, progress):
                        metrics["warm_start"]["earlier_test"] = figures
                    for entry in metrics["train"]["history"] if search else ():  # Trials draw no curves.
                        watch.curves(entry["epoch"], curve_points(entry))
                    metrics["speed"] = {"prepare_s": prepare_seconds, **metrics["speed"]}
                    metrics["time"] = time_spent(preparing, runtime + searching + clock.laps(), metrics)
                    files = choice.files | {REPORT: render_report(choice.job.config, metrics)}
                    run.finish(choice.job, metrics, files)
        refitted = ", refitted on the cut rows," if "refit" in metrics else ""
        progress.note(f"The model of epoch {metrics['train']['best_epoch']}{refitted} is in {run.path}.")
        progress.note(f"Its report is {run.path}/{REPORT}.")
    return metrics
