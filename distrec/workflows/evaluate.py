"""A trained model's metrics on labelled files."""

from collections.abc import Collection

import numpy as np
from scipy.sparse import csr_array

from distrec import storage
from distrec.config import Config
from distrec.data.cataloguing import write_directory
from distrec.data.dialect import Dialect
from distrec.data.encoding import EARLIER_TEST, write_shards
from distrec.data.files import require_columns
from distrec.data.learnt import Learnt
from distrec.data.pairs import read_pairs
from distrec.data.prepared import Prepared
from distrec.data.sources import id_columns, target_columns
from distrec.data.survey import Survey
from distrec.errors import InputError
from distrec.evaluation.evaluate import evaluate_shards
from distrec.evaluation.metrics import Figures
from distrec.evaluation.ranking import RankingMetrics, Trial
from distrec.evaluation.scenarios import SCENARIOS
from distrec.inference.bundle import load
from distrec.inference.factorised import FactorisedModel
from distrec.inference.pointwise import PointwiseModel
from distrec.inference.recommender import Recommender
from distrec.inference.request import Request
from distrec.inference.trained import TrainedModel, reading_bundle
from distrec.progress import Progress, show_progress
from distrec.threads import map_in_threads
from distrec.workers import Workers
from distrec.workflows.frames import Rows, taking_rows
from distrec.workflows.predict import files_to_score
from distrec.workflows.recommend import Paths, files_with, rows_of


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
) -> dict[str, Figures]:
    """The figures of each scenario on a file, folder or glob, as a run reports them for its test rows.

    For ranking, the pairs in `exclude` count as seen.
    """
    model = load(run)
    dialect = Dialect.to_score(
        model.config, separator=separator, encoding=encoding, decimal=decimal, quoted=quoted
    )
    config, files = model.config, files_to_score(model, data, absent, dialect)
    require_columns(files, target_columns(config))
    refuse_exclusions(config, exclude)
    with show_progress(quiet) as progress, storage.temporary_folder() as folder:
        survey = Survey(config, {"test": files}, folder, map_in_threads, progress)
        if has_learnt(model, survey):
            progress.note(
                "These rows repeat those of the run's data.train, so the figures flatter the model."
            )
        if isinstance(model, PointwiseModel):
            return _judge_rows(model, survey)
        assert isinstance(model, FactorisedModel)
        left_out = rows_of(
            config, files_with(config, exclude, id_columns(config), dialect), id_columns(config)
        )
        return _judge_pairs(model, survey, Recommender(model, Request.of(config, 1, left_out, [], None)))


def has_learnt(model: TrainedModel, survey: Survey) -> bool:
    """Whether the model was trained on the surveyed test rows."""
    with reading_bundle(model.folder):
        learnt = Learnt.load(model.folder)
    return any(learnt.runs_of(survey.files["test"])) or learnt.has_rows(
        model.config, survey.scans["test"].sketches
    )


def earlier_figures(config: Config, prepared: Prepared, progress: Progress) -> dict[str, Figures] | None:
    """Those of the model that a warm start goes on from, on the warm start's own test rows."""
    if not (prepared.earlier and (shards := prepared.parts.get(EARLIER_TEST))):
        return None
    model = load(prepared.earlier.path)
    assert isinstance(model, PointwiseModel)
    prepared.earlier.check_unchanged()
    progress.stage("Scoring with the earlier model", len(shards))
    return evaluate_shards(
        model.scorer, model.encoder.layout, config.task, shards, Workers(), progress, SCENARIOS
    )


def share_of_negatives(config: Config, progress: Progress) -> float:
    share = config.data.logged_negatives.get("test", 1)
    if set(config.data.logged_negatives) - {"test"}:
        progress.note(f"These rows are taken to have {share:.0%} of their negatives.")
    return share


def refuse_exclusions(config: Config, exclude: Paths) -> None:
    if exclude and config.task != "ranking":
        raise InputError(f"Only ranking leaves pairs out. A {config.task} model is judged on every row.")


def _judge_rows(model: PointwiseModel, survey: Survey) -> dict[str, Figures]:
    config, progress = model.config, survey.progress
    share_of_negatives(config, progress)
    shards = write_shards(survey, model.encoder).parts["test"]
    progress.stage("Scoring", len(shards))
    return evaluate_shards(model.scorer, model.encoder.layout, config.task, shards, Workers(), progress)


def _judge_pairs(model: FactorisedModel, survey: Survey, recommender: Recommender) -> dict[str, Figures]:
    directory, known = write_directory(survey, {}, {}), model.catalogues
    users, items = (
        directory.catalogue("user").rows,
        known["item"].index.find(directory.catalogue("item").keys),
    )
    # Items that the model lacks get columns of their own, past those that it can recommend.
    items = np.where(items < 0, len(known["item"]) + np.arange(len(items)), items)
    metrics = RankingMetrics(model.all_items(), known["item"].trained, len(known["item"]))
    survey.progress.stage("Ranking", directory.shards)
    for done, shard in enumerate(map_in_threads(read_pairs, directory.shard_paths), 1):
        pairs = shard.interactions("test")
        judged, places = np.unique(pairs.users, return_inverse=True)
        rows, shape = users.take(judged), (len(judged), len(known["item"]) + len(items))
        numbers = known["user"].numbers_of(rows)
        chosen = csr_array((np.ones(len(places), bool), (places, items[pairs.items])), shape)
        new = (numbers < 0) | (numbers >= known["user"].trained)
        metrics.add(Trial(model.represent("user", rows), new, recommender.left_out(rows), chosen))
        survey.progress.reached(done)
    figures = metrics.figures()
    if seen := directory.pairs["test"] - int(figures["as_is"]["rows"] or 0):
        survey.progress.note(
            f"{seen:,} of the {directory.pairs['test']:,} pairs were seen before, and are left out."
        )
    return figures
