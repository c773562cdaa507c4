"""From a config to a finished run."""

import time
from typing import Any

from distrec import storage
from distrec.config import Config, ConfigSource, load_config
from distrec.data.prepare import prepare
from distrec.data.prepared import open_prepared
from distrec.data.sources import Sources, find_sources
from distrec.progress import Progress, show_progress
from distrec.runtime import check_output_outlives_job, start_runtime
from distrec.training.defaults import resolve, with_model_defaults
from distrec.training.job import Job
from distrec.workflows.run_folder import RunFolder


def train(
    config: ConfigSource, *overrides: str, overwrite: bool = False, quiet: bool = False
) -> dict[str, Any]:
    """Train a model into the config's `output`, and return what is written to its metrics.json.

    `config` is a YAML file's path or a mapping, and each override is `key=value`.
    """
    # All that can be refused quickly is refused before Ray starts and before anything is written.
    checked = with_model_defaults(load_config(config, overrides))
    check_output_outlives_job(checked.output)
    sources = find_sources(checked)
    with storage.exclusive(checked.output), show_progress(quiet) as progress:
        return _train(checked, sources, overwrite, progress)


def _train(config: Config, sources: Sources, overwrite: bool, progress: Progress) -> dict[str, Any]:
    run = RunFolder(config, sources)
    if metrics := run.finished_metrics(overwrite):
        progress.note(f"This run is already done, in {run.path}. To train it again, give --overwrite.")
        return metrics

    with start_runtime(config, progress) as runtime:
        began = time.perf_counter()
        prepared = open_prepared(run.prepared)
        if prepared is None:
            with run.preparing() as folder:
                prepared = prepare(config, sources, folder, runtime.task_map, progress)
        prepare_seconds = time.perf_counter() - began
        sizes = ", ".join(f"{prepared.rows(part):,} {part}" for part in ("train", "valid", "test"))
        unit = "Pairs" if config.task == "ranking" else "Rows"
        progress.note(f"Prepared in {prepare_seconds:.1f} s. {unit}: {sizes}.")

        resolved = resolve(config, prepared.size)
        with run.training(resolved, prepared) as weights_folder:
            metrics = runtime.fit(Job(resolved, prepared, weights_folder), progress)
            metrics["speed"] = {"prepare_s": prepare_seconds, **metrics["speed"]}
            run.finish(resolved, prepared, metrics)
    progress.note(f"The model of epoch {metrics['train']['best_epoch']} is in {run.path}.")
    return metrics
