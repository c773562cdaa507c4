"""From a config to what training it would meet."""

import os
from pathlib import Path

from distrec import storage
from distrec.artifacts.warm_start import verify_parent
from distrec.config import Config, ConfigSource
from distrec.embeddings import require_torchrec
from distrec.errors import InputError
from distrec.inspection.check.checker import Checker
from distrec.inspection.check.report import CheckReport, default_rows
from distrec.inspection.sample import Problems, readable_files
from distrec.prepare.sources import find_sources
from distrec.progress import Progress
from distrec.runtime.start import check_output_outlives_job, start_runtime
from distrec.tasks.base import task_of
from distrec.tasks.settings import resolve, with_model_defaults, with_parent_settings
from distrec.workflows.frames import load_with_rows
from distrec.workflows.monitoring import require_mlflow
from distrec.workflows.run_folder import RunFolder


def check(config: ConfigSource, *overrides: str, overwrite: bool = False) -> CheckReport:
    """What `train` would meet with these arguments. Nothing is written, and Ray is not started.

    Training would start if the report has no `problems`. Only a config that is not valid raises.
    """
    with storage.temporary_folder() as folder:
        return _check(load_with_rows(config, (*overrides, "tune="), folder), overwrite)


def _check(given: Config, overwrite: bool) -> CheckReport:
    checked, problems, report = given, Problems(), CheckReport()
    with problems.noting():
        checked = with_parent_settings(checked)
        if checked.train.warm_start:
            verify_parent(checked.train.warm_start)
    with problems.noting():
        checked = with_model_defaults(checked)
    for requirement in (_require_workers, require_mlflow, _require_writable_output):
        with problems.noting():
            requirement(checked)
    sources = find_sources(
        checked,
        lambda paths, dialect, dates: readable_files(paths, dialect, problems, dates),
        problems.noting,
    )
    with problems.noting():
        folder = RunFolder(checked, sources, storage.Lease(), given)
        if not problems.messages and storage.is_folder(checked.output) and folder.finished_metrics(overwrite):
            report.notes.append(f"This run is already done, in {checked.output}.")
    with problems.noting():
        if estimate := Checker(checked, sources, problems, report).run():
            resolved = resolve(checked, estimate.size)
            report.tables["Defaults"] = default_rows(given, resolved)
            listed = {"user": estimate.size.users, "item": estimate.size.items}
            plan = task_of(resolved).memory_plan(resolved, estimate.layout, estimate.size, listed.__getitem__)
            report.notes.append(str(plan))
            if checked.cluster:
                report.notes.append("Whether the cluster has room for that is checked when training starts.")
            else:
                plan.check_this_machine()
    report.problems = problems.messages
    return report


def _require_workers(config: Config) -> None:
    if config.cluster:
        require_torchrec(config.cluster.workers)
    else:
        with start_runtime(config, [], Progress()):
            pass


def _require_writable_output(config: Config) -> None:
    check_output_outlives_job(config.output)
    if storage.is_local(config.output):
        nearest = next(filter(os.path.exists, (Path(config.output), *Path(config.output).parents)))
        if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
            raise InputError(f"output: cannot write to {nearest}. Give another folder.")
