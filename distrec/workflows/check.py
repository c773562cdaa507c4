"""From a config to what training it would meet."""

import os
from pathlib import Path

from distrec import storage
from distrec.config import Config, ConfigSource
from distrec.data.sources import find_sources
from distrec.embeddings.choice import require_torchrec
from distrec.errors import InputError
from distrec.inspection.checking import Checker
from distrec.inspection.figures import default_rows
from distrec.inspection.problems import Problems, readable_files
from distrec.inspection.report import Report
from distrec.progress import Progress
from distrec.runtime.choice import check_output_outlives_job, start_runtime
from distrec.training.continuing import continuing
from distrec.training.defaults import resolve, with_model_defaults
from distrec.training.handing_over import verify_earlier
from distrec.training.memory_plan import MemoryPlan
from distrec.workflows.curves import require_mlflow
from distrec.workflows.frames import load_with_rows
from distrec.workflows.run_folder import RunFolder


def check(config: ConfigSource, *overrides: str, overwrite: bool = False) -> Report:
    """What `train` would meet with these arguments. Nothing is written, and Ray is not started.

    Training would start if the report has no `problems`. Only a config that is not valid raises.
    """
    with storage.temporary_folder() as folder:
        return _check(load_with_rows(config, (*overrides, "tune="), folder), overwrite)


def _check(given: Config, overwrite: bool) -> Report:
    checked, problems, report = given, Problems(), Report()
    with problems.noting():
        checked = continuing(checked)
        if checked.train.warm_start:
            verify_earlier(checked.train.warm_start)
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
        folder = RunFolder(checked, sources, storage.Claim(), given)
        if not problems.messages and storage.is_folder(checked.output) and folder.finished_metrics(overwrite):
            report.notes.append(f"This run is already done, in {checked.output}.")
    with problems.noting():
        if forecast := Checker(checked, sources, problems, report).run():
            resolved = resolve(checked, forecast.size)
            report.tables["Defaults"] = default_rows(given, resolved)
            listed = {"user": forecast.size.users, "item": forecast.size.items}
            plan = MemoryPlan.for_size(resolved, forecast.layout, forecast.size, listed)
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
        nearest = next(it for it in (Path(config.output), *Path(config.output).parents) if os.path.exists(it))
        if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
            raise InputError(f"output: cannot write to {nearest}. Give another folder.")
