"""A trained model's metrics on labelled files."""

from collections.abc import Collection

from distrec import storage
from distrec.artifacts.bundle import reading_bundle
from distrec.artifacts.paths import PreparedPaths
from distrec.config import Config
from distrec.config.schema import id_columns, target_columns
from distrec.errors import InputError
from distrec.evaluation.metrics import Metrics
from distrec.inference.model import TrainedModel
from distrec.parallel import map_in_threads
from distrec.prepare.scan import InputScan
from distrec.prepare.split import HISTORY
from distrec.prepare.trained_rows import TrainedRows
from distrec.progress import show_progress
from distrec.readers.files import File, require_columns
from distrec.readers.formats import Dialect
from distrec.tasks.base import task_of
from distrec.workflows.frames import Paths, Rows, taking_rows
from distrec.workflows.load import load
from distrec.workflows.predict import files_to_score, files_with, history_files


@taking_rows("data", "exclude", "history")
def evaluate(
    run: storage.PathLike,
    data: Rows,
    absent: Collection[str] = (),
    quiet: bool = False,
    *,
    exclude: Paths = (),
    history: Paths = (),
    by: str | None = None,
    separator: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    quoted: bool | str | None = None,
) -> dict[str, Metrics]:
    """The metrics of each scenario on a file, folder or glob, as a run reports them for its test rows.

    `live` sees the `history` and the earlier rows. `by` adds a slice for each value of a column.
    For ranking, the pairs in `exclude` count as seen.
    """
    model = load(run)
    config = model.config
    dialect = Dialect.to_score(config, separator=separator, encoding=encoding, decimal=decimal, quoted=quoted)
    files = files_to_score(model, data, absent, dialect)
    require_columns(files, target_columns(config))
    require_columns(files, [by] if by else [], everywhere=False)
    refuse_exclusions(config, exclude)
    parts = scored_parts(files, history_files([model], history, dialect))
    with show_progress(quiet) as progress, storage.temporary_folder() as folder:
        scan = InputScan(
            config, parts, PreparedPaths(folder), map_in_threads, progress, more_columns=[by] if by else []
        )
        if was_trained_on(model, scan):
            progress.note(
                "These rows repeat those of the run's data.train, so the figures flatter the model."
            )
        return task_of(config).evaluate(
            model, scan, files_with(config, exclude, id_columns(config), dialect), by
        )


def scored_parts(files: list[File], history: list[File]) -> dict[str, list[File]]:
    return {"test": files} | ({HISTORY: history} if history else {})


def was_trained_on(model: TrainedModel, scan: InputScan) -> bool:
    """Whether the model was trained on the scanned test rows."""
    with reading_bundle(model.folder):
        learnt = TrainedRows.load(model.folder)
    sketches = scan.stats_by_part["test"].sketches
    return any(learnt.runs_of(scan.files["test"])) or learnt.has_rows(model.config, sketches)


def refuse_exclusions(config: Config, exclude: Paths) -> None:
    if exclude and not task_of(config).leaves_out_seen:
        raise InputError(f"Only ranking leaves pairs out. A {config.task} model is judged on every row.")
