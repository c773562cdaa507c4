"""A trained model's metrics on labelled files."""

import tempfile
from collections.abc import Collection

from distrec import storage
from distrec.data.files import require_columns
from distrec.data.prepare import prepare_for_evaluation
from distrec.data.sources import target_columns
from distrec.data.tasks import map_in_threads
from distrec.evaluation.evaluate import evaluate_shards
from distrec.evaluation.metrics import Figures
from distrec.inference.trained import load
from distrec.progress import show_progress
from distrec.workers import Workers
from distrec.workflows.predict import files_to_score


def evaluate(
    run: storage.PathLike, data: storage.PathLike, absent: Collection[str] = (), quiet: bool = False
) -> dict[str, Figures]:
    """The figures of each scenario on a file, folder or glob, as a run reports them for its test rows."""
    model = load(run)
    files = files_to_score(model, data, absent)
    require_columns(files, target_columns(model.config))
    with show_progress(quiet) as progress, tempfile.TemporaryDirectory(prefix="distrec-") as folder:
        if set(model.config.data.logged_negatives) - {"test"}:
            share = model.config.data.logged_negatives.get("test", 1)
            progress.note(f"These rows are taken to have {share:.0%} of their negatives.")
        shards = prepare_for_evaluation(model.encoder, files, folder, map_in_threads, progress)
        progress.stage("Scoring", len(shards))
        return evaluate_shards(
            model.scorer, model.encoder.layout, model.config.task, shards, Workers(), progress
        )
