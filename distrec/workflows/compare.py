"""Two runs on the same labelled rows: the gate before a new model replaces an old one."""

import math
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from distrec import storage
from distrec.artifacts.paths import PreparedPaths
from distrec.config import Config
from distrec.config.inputs import Context
from distrec.config.schema import id_columns, target_columns, time_columns
from distrec.errors import InputError
from distrec.evaluation.significance import paired_test
from distrec.inference.model import TrainedModel
from distrec.parallel import map_in_threads
from distrec.prepare.scan import InputScan
from distrec.progress import show_progress
from distrec.readers.files import require_columns
from distrec.readers.formats import Dialect
from distrec.tasks.base import task_of
from distrec.workflows.evaluate import refuse_exclusions, scored_parts, was_trained_on
from distrec.workflows.frames import Paths, Rows, taking_rows
from distrec.workflows.load import load
from distrec.workflows.predict import files_to_score, files_with, hidden_in, history_files

TOLERANCE = 0.002


@taking_rows("data", "exclude", "history")
def compare(
    run: storage.PathLike,
    other_run: storage.PathLike,
    data: Rows,
    absent: Collection[str] = (),
    quiet: bool = False,
    *,
    tolerance: float | None = None,
    exclude: Paths = (),
    history: Paths = (),
    separator: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    quoted: bool | str | None = None,
) -> dict[str, Any]:
    """Whether `run` is "worse" than `other_run`, for what "reasons", and the metrics of all "slices".

    `tolerance` is the share of the other run's metric that is too small to matter. For ranking, the pairs in
    `exclude` count as seen. Text files are read as `run` was trained, but for the options that are given.
    """
    tolerance = TOLERANCE if tolerance is None else tolerance
    if not 0 <= tolerance < math.inf:
        raise InputError(f"The tolerance must be a share of zero or more, such as 0.01, not {tolerance}.")
    models: list[Any] = [load(run), load(other_run)]
    config, other = (model.config for model in models)
    _check_comparable(config, other)
    refuse_exclusions(config, exclude)
    dialect = Dialect.to_score(config, separator=separator, encoding=encoding, decimal=decimal, quoted=quoted)
    for model, contender in ((models[1], config), (models[0], other)):
        names = [name for name in absent if name in model.config.features or name not in contender.features]
        files = files_to_score(model, data, names, dialect)
    files = hidden_in(files, absent)  # Also those that only the other run has.
    require_columns(files, [*target_columns(config), *filter(None, [other.data.request])])
    with show_progress(quiet) as progress, storage.temporary_folder() as folder:
        if _weighing(config) != _weighing(other):
            progress.note("The runs weigh rows differently. Both are judged as the first one's config says.")
        # A config that names both runs' columns, only for reading them.
        context = Context(features=other.features | config.context.features)
        data_section = config.data.model_copy(update={"request": config.data.request or other.data.request})
        combined = config.model_copy(update={"context": context, "data": data_section})
        parts = scored_parts(files, history_files(models, history, dialect))
        scan = InputScan(
            combined, parts, PreparedPaths(folder), map_in_threads, progress, more_columns=time_columns(other)
        )
        scans = [_unlearnt_rows(model, scan, f"{folder}/{place}") for place, model in enumerate(models)]
        seen = files_with(config, exclude, id_columns(config), dialect)
        return paired_test(task_of(config).compare(models, scans, seen), tolerance)


def _unlearnt_rows(model: TrainedModel, scan: InputScan, folder: str) -> InputScan:
    """The scanned rows, with the features of one of the runs."""
    data = scan.config.data.model_copy(update={"time": model.config.data.time})
    config = model.config.model_copy(update={"data": data})
    scan = replace(scan, config=config, folder=PreparedPaths(folder))
    if was_trained_on(model, scan):
        raise InputError(
            f"These rows repeat those of the data.train of {model.folder}, and would flatter it. "
            "Give rows that neither run was trained on."
        )
    return scan


def _check_comparable(config: Config, other: Config) -> None:
    for key, first, second in (
        ("task", config.task, other.task),
        ("data.label", config.data.label, other.data.label),
        ("user.id", config.user.id, other.user.id),
        ("item.id", config.item.id, other.item.id),
    ):
        if first != second:
            raise InputError(
                f"The runs cannot be compared: {key} is {first!r} in one and {second!r} in the other."
            )


def _weighing(config: Config) -> tuple[str | None, float]:
    return config.data.weight, config.data.logged_negatives.get("test", 1)
