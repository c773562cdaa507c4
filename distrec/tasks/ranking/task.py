"""What ranking brings to each shared step, and the words of its report."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from distrec.artifacts.encoder import save_encoder
from distrec.artifacts.paths import StatePaths
from distrec.config import Config, Range, filled, with_settings
from distrec.distributed import Workers
from distrec.evaluation.significance import PairedSums
from distrec.features.labels import LabelStats
from distrec.features.layout import Layout
from distrec.parallel import MapFn
from distrec.prepare.fit import fit_on_entities
from distrec.prepare.interactions import build_interactions, report_matches
from distrec.prepare.scan import InputScan
from distrec.prepare.sources import SideIds, SideTables, Sources
from distrec.progress import OneStage, Progress
from distrec.readers.files import File
from distrec.report.run import RunView, counted
from distrec.shards.prepared import Prepared, Size
from distrec.tasks.base import (
    PREPARING_REFIT,
    STEPS_PER_EPOCH,
    SearchSpace,
    Task,
    Unfinished,
    around,
    rounded,
)
from distrec.tasks.ranking.evaluate import compare_rankings, evaluate_pairs
from distrec.tasks.ranking.loop import AlternatingLoop, RefitLoop
from distrec.tasks.ranking.models import OTHER_SIDE, RANKERS, build_prior, ranker_class
from distrec.tasks.ranking.models.base import RankerSpec
from distrec.tasks.ranking.trained import FactorisedModel
from distrec.training.checkpoints import Job
from distrec.training.memory import MemoryPlan

DEFAULT_MODEL = "dha"
DEFAULTS = {
    "model.dropout": 0.2,
    "model.reconstruction": 0.1,
    "sampling.strategy": "random",
    "sampling.max_ratio": 0.15,
    "sampling.cold_ratio": 0.6,
    "train.epochs": 5,
    "train.learning_rate": 0.01,
    "train.batch_size": 2048,
    "train.l2": 0.15,
}
HALF_LIFE = 0.1
CONFIDENCE, MAX_CONFIDENCE, REGULARISATION = 0.6, 40, 0.53


class RankingView(RunView):
    plotted, objective, loss_name = ("ndcg@100", "recall@100"), "ndcg@100", "NDCG@100"
    unit, example, few = "users", "pair", 100
    hidden_ids = "the interactions of {:.0%} of users and items"
    curves_method = ""
    cost_lead = "How much {} falls when users or items that are placed by features lose one."
    cost_effect = "of a new {} falls"
    relevance = "Relevance is a feature's share of what moves the placing."
    missing_whose = "a new {name}'s"
    missing_lead = (
        "One side at a time is treated as new, and so placed by its features. Then those go missing."
    )
    missing_method = "Every point ranks {items:,} items for {sample}."
    cost_groups, ranked_apart = ("user", "item"), ("new_item",)

    @property
    def slices(self) -> dict[str, dict[str, Any]]:
        report = super().slices
        everyone, new = report["as_is"], report["new_user"]
        known = {key: everyone[key] - new[key] for key in ("rows", "users")}
        for key in everyone.keys() - known.keys():  # Means over users, so these follow from the others.
            total = (everyone[key] or 0) * everyone["users"] - (new[key] or 0) * new["users"]
            known[key] = max(total, 0.0) / known["users"] if known["users"] else None
        return report | {"known": known}

    def count_of_new(self, count: int, side: str) -> str:
        return f"for {counted(count, 'new user')}"


class RankingTask(Task):
    models, loop, trained_model = RANKERS, AlternatingLoop, FactorisedModel
    leaves_out_seen, always_has_tables = True, False
    evaluate = staticmethod(evaluate_pairs)

    def model_class(self, config: Config) -> type[RankerSpec]:
        return ranker_class(config.model.name if "name" in config.model.model_fields_set else DEFAULT_MODEL)

    def model_defaults(self, config: Config) -> dict[str, Any]:
        ranker, decay = self.model_class(config), {"model.half_life": HALF_LIFE} if config.data.time else {}
        shared = {"model.name": DEFAULT_MODEL} | DEFAULTS | decay
        return shared | ranker.defaults | ranker.defaults_from_columns(config)

    def with_data_defaults(self, config: Config, size: Size, on_gpus: bool) -> Config:
        """The sparser the log, the less an unseen pair says.

        A ridge silences the directions of the pairs' matrix that are weaker than it. It is set a little above
        the strength that chance alone would give, which grows as the root of the pairs in a row or a column.
        """
        density = size.rows / (size.users * size.items)
        # With a decay, the latest pairs get several times the mean confidence.
        confidence = CONFIDENCE * density**-0.5 / (2 if config.model.half_life else 1)
        config = filled(config, {"model.confidence": rounded(min(confidence, MAX_CONFIDENCE))})
        crowding = size.user_crowding**0.5 + size.item_crowding**0.5
        chance = crowding * (1 + config.model.confidence) ** (2 / 3)
        total, share = REGULARISATION * chance, ranker_class(config.model.name).pull_share
        laps = max(size.users, size.items) / config.train.batch_size
        from_pairs = {
            "model.ridge": rounded(total * (1 - share)),
            "model.pull": rounded(total * share),
            "train.steps": max(STEPS_PER_EPOCH, math.ceil(laps / 4)),
        }
        return filled(config, from_pairs)

    def search_space(self, config: Config) -> SearchSpace:
        model = config.model
        return {
            "model.confidence": around(model.confidence, 4),
            "model.ridge": around(model.ridge, 3),
            "model.pull": around(model.pull, 2),
            "model.half_life": around(model.half_life, 5),
            "model.dropout": Range(low=0, high=0.5),
            "model.reconstruction": around(model.reconstruction, 10),
        }

    def prepare(
        self, scan: InputScan, sources: Sources, side_tables: SideTables, side_ids: SideIds
    ) -> Unfinished:
        config, interactions = scan.config, build_interactions(scan, side_tables, side_ids, weighted=True)
        report_matches(scan, interactions, side_tables)
        if config.context.features or config.crosses:
            scan.progress.note("Ranking has no use for context features or crosses, and leaves them out.")
        encoder, refit = fit_on_entities(config, interactions, side_tables), None
        if config.train.refit and any(interactions.pairs[part] for part in interactions.cut_parts):
            # Factors are solved from all of an entity's pairs at once, so the refit has them all.
            whole = scan.uncut(scan.folder.refit)
            whole.progress = OneStage(scan.progress, PREPARING_REFIT)
            all_pairs = build_interactions(whole, side_tables, side_ids, weighted=True)
            grown = fit_on_entities(config, all_pairs, side_tables, encoder)
            refit = Prepared(whole.folder, grown.layout, {}, LabelStats(), all_pairs)
            save_encoder(grown, refit.folder.encoder)
            refit.finish({})
        prepared = Prepared(scan.folder, encoder.layout, {}, LabelStats(), interactions, refit=refit)
        save_encoder(encoder, prepared.folder.encoder)
        return prepared, {}

    def memory_plan(
        self, config: Config, layout: Layout, size: Size, entities: Callable[[str], int]
    ) -> MemoryPlan:
        counts, workers = {"user": size.users, "item": size.items}, config.workers
        priors = {side: build_prior(config, layout, side, counts[OTHER_SIDE[side]]) for side in counts}
        tables = {f"{side} {spec.field.name}": spec for side in priors for spec in priors[side].specs}
        on_host = 40.0 * size.rows / workers  # Both sides' rows, as the solver and the encoders read them.
        for side in priors:
            on_host += entities(side) * (16 * config.model.dim + 8 * layout.of_side(side).width / workers)
        batch = 64.0 * config.train.batch_size * 1024 / workers
        return MemoryPlan.of(config, [*priors.values()], tables, batch, on_host)

    def refit(
        self,
        job: Job,
        state: StatePaths,
        refit: Job,
        metrics: dict[str, Any],
        workers: Workers,
        map_fn: MapFn,
        progress: Progress,
    ) -> int:
        # No validation rows are left to choose these by.
        chosen = {f"model.{key}": metrics["train"][key] for key in ("popularity", "new_item_scale")}
        refit = replace(refit, config=with_settings(refit.config, chosen))
        RefitLoop(refit, workers, map_fn, progress, job.prepared, state).fit()
        return refit.prepared.rows("train") - job.prepared.rows("train")

    def compare(
        self, models: Sequence[FactorisedModel], scans: list[InputScan], seen: list[File]
    ) -> PairedSums:
        return compare_rankings(models, scans, seen)


TASKS = {"ranking": RankingTask(RankingView)}
