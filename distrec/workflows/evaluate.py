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
from distrec.prepare.trained_rows import TrainedRows
from distrec.progress import show_progress
from distrec.readers.files import require_columns
from distrec.readers.formats import Dialect
from distrec.tasks.base import task_of
from distrec.workflows.frames import Rows, taking_rows
from distrec.workflows.load import load
from distrec.workflows.predict import files_to_score
from distrec.workflows.recommend import Paths, files_with


@taking_rows("data", "exclude")
def evaluate(
    run: storage.PathLike,
    data: Rows,
    absent: Collection[str] = (),
    quiet: bool = False,
    *,
    exclude: Paths = (),
    separator: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    quoted: bool | str | None = None,
) -> dict[str, Metrics]:
    """The metrics of each scenario on a file, folder or glob, as a run reports them for its test rows.

    For ranking, the pairs in `exclude` count as seen.
    """
    model = load(run)
    config = model.config
    dialect = Dialect.to_score(config, separator=separator, encoding=encoding, decimal=decimal, quoted=quoted)
    files = files_to_score(model, data, absent, dialect)
    require_columns(files, target_columns(config))
    refuse_exclusions(config, exclude)
    with show_progress(quiet) as progress, storage.temporary_folder() as folder:
        scan = InputScan(config, {"test": files}, PreparedPaths(folder), map_in_threads, progress)
        if was_trained_on(model, scan):
            progress.note(
                "These rows repeat those of the run's data.train, so the figures flatter the model."
            )
        return task_of(config).evaluate(model, scan, files_with(config, exclude, id_columns(config), dialect))


def was_trained_on(model: TrainedModel, scan: InputScan) -> bool:
    """Whether the model was trained on the scanned test rows."""
    with reading_bundle(model.folder):
        learnt = TrainedRows.load(model.folder)
    sketches = scan.stats_by_part["test"].sketches
    return any(learnt.runs_of(scan.files["test"])) or learnt.has_rows(model.config, sketches)


def refuse_exclusions(config: Config, exclude: Paths) -> None:
    if exclude and not task_of(config).leaves_out_seen:
        raise InputError(f"Only ranking leaves pairs out. A {config.task} model is judged on every row.")
