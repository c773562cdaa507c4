"""What clicks and ratings bring to each shared step."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from distrec.artifacts.paths import StatePaths
from distrec.config import Config, Range, filled
from distrec.distributed import Workers
from distrec.errors import InputError
from distrec.evaluation.scenarios import SCENARIOS
from distrec.evaluation.significance import PairedSums
from distrec.features.layout import Layout
from distrec.models import MODELS, build_model, model_class
from distrec.models.base import Model
from distrec.parallel import MapFn
from distrec.prepare.encode import PARENT_TEST
from distrec.prepare.scan import InputScan
from distrec.progress import Progress
from distrec.readers.files import File
from distrec.report.run import RunView
from distrec.shards.batches import LANES
from distrec.shards.prepared import Prepared, Size
from distrec.tasks.base import STEPS_PER_EPOCH, SearchSpace, Task, rounded
from distrec.tasks.pointwise.evaluate import compare_rows, evaluate_rows, evaluator_of
from distrec.tasks.pointwise.loop import GradientLoop
from distrec.tasks.pointwise.prepare import prepare_rows
from distrec.tasks.pointwise.trained import PointwiseModel
from distrec.tasks.pointwise.warm_start import save_warm_start_state, trained_chain
from distrec.training.checkpoints import Job, Position
from distrec.training.loop import MetricsBySlice
from distrec.training.memory import MemoryPlan

SMALLEST_BATCH, LARGEST_BATCH = 128, 4096
# A GPU needs large batches, and they cost no accuracy while an epoch has this many: see docs/scaling.md.
STEPS_ON_GPUS, LARGEST_BATCH_ON_GPUS = 640, 1 << 18
NEW_ID_FACTOR, MAX_NEW_IDS = 1.25, 0.9
COUNTERS_PRIOR = 3  # Counters say much of what tables learn from clicks, so L2 is this much stronger.
ROWS_TO_TRAIN_ON, MAX_EPOCHS, MAX_UNCHECKED_EPOCHS = 20_000_000, 40, 8


class RatingView(RunView):
    objective = "rmse"
    plotted, better, loss_name, predicted = ("rmse", "mae"), "lower", "RMSE", ("rating", ".3f", "")


class PointwiseTask(Task):
    models, loop, trained_model = MODELS, GradientLoop, PointwiseModel
    leaves_out_seen, always_has_tables = False, True
    prepare = staticmethod(prepare_rows)
    save_warm_start_state = staticmethod(save_warm_start_state)

    def model_class(self, config: Config) -> type[Model]:
        if config.model.name not in MODELS and ":" not in config.model.name:
            from distrec.tasks.ranking.models import RANKERS

            if config.model.name in RANKERS:
                raise InputError(f"model.name: {config.model.name} is a ranking model. Set task: ranking.")
        return model_class(config.model.name)

    def model_defaults(self, config: Config) -> dict[str, Any]:
        model = self.model_class(config)
        counts = model.counts_by_default or "counters" in config.model_fields_set
        return ({} if counts else {"counters.keys": []}) | model.defaults

    def with_data_defaults(self, config: Config, size: Size, on_gpus: bool) -> Config:
        rows = size.rows + size.earlier_rows
        batch_size = min(max(_power_of_two(rows / STEPS_PER_EPOCH), SMALLEST_BATCH), LARGEST_BATCH)
        if on_gpus and size.table_rows:
            batch_size = min(max(_power_of_two(size.rows / STEPS_ON_GPUS), batch_size), LARGEST_BATCH_ON_GPUS)
        epochs = min(math.ceil(ROWS_TO_TRAIN_ON / rows), MAX_EPOCHS)
        if config.data.valid == "none" and size.table_rows:
            epochs = min(epochs, _unchecked_epochs(rows, size.table_rows))
        prior = model_class(config.model.name).prior
        prior *= COUNTERS_PRIOR if size.new_shares and config.rules.binary_labels else 1
        from_rows = {
            "train.batch_size": batch_size,
            "train.epochs": epochs,
            "train.l2": rounded(prior / rows),
        }
        for side, share in size.new_shares.items():  # By the time that a model serves, more are new.
            from_rows[f"sampling.new_{side}_ratio"] = round(min(NEW_ID_FACTOR * share, MAX_NEW_IDS), 2)
        return filled(config, from_rows)

    def search_space(self, config: Config) -> SearchSpace:
        return {
            "sampling.max_ratio": Range(low=0, high=0.5) if config.sampling.strategy != "none" else None,
            "model.gamma": Range(low=0, high=1),
            "model.dropout": Range(low=0, high=0.5),
        }

    def memory_plan(
        self, config: Config, layout: Layout, size: Size, entities: Callable[[str], int]
    ) -> MemoryPlan:
        model = build_model(layout, config.model)
        specs = model.table_specs()
        on_host = LANES * 2**22 / config.workers + 12.0 * sum(spec.field.size for spec in specs)
        numbers = sum(spec.field.width * spec.width for spec in specs) + 8 * config.model.dim
        batch = 32.0 * config.train.batch_size * (numbers + layout.width + sum(config.model.hidden))
        tables = {spec.field.name: spec for spec in specs}
        return MemoryPlan.of(config, [model], tables, batch / config.workers, on_host)

    def refit_data(self, job: Job, position: Position) -> Prepared:
        """The refit is a warm start from the job's best state."""
        parent = job.prepared.as_parent(job.folder.state(position.best))
        chain = replace(trained_chain(job, position), runs=parent.chain.runs)
        return replace(job.prepared.final, parent=replace(parent, chain=chain))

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
        GradientLoop(refit, workers, map_fn, progress).fit()
        return refit.prepared.rows("train")

    def evaluate(
        self, model: PointwiseModel, scan: InputScan, seen: list[File], by: str | None
    ) -> MetricsBySlice:
        return evaluate_rows(model, scan, by)

    def evaluate_parent(
        self, model: PointwiseModel, config: Config, prepared: Prepared, progress: Progress
    ) -> MetricsBySlice:
        evaluator = evaluator_of(model, config, progress)
        return evaluator.of_part(prepared.parts, PARENT_TEST, "Scoring with the earlier model", SCENARIOS)

    def compare(
        self, models: Sequence[PointwiseModel], scans: list[InputScan], seen: list[File]
    ) -> PairedSums:
        return compare_rows(models, scans)


TASKS = {"click": PointwiseTask(RunView), "rating": PointwiseTask(RatingView)}


def _unchecked_epochs(rows: int, table_rows: int) -> int:
    """With no early stopping. The fewer rows each ID and value has, the sooner it is memorised."""
    epochs = min(math.isqrt(rows // table_rows), MAX_UNCHECKED_EPOCHS)
    # A tiny log that is not sparse needs as many steps as a larger one's first epoch.
    return max(epochs, STEPS_PER_EPOCH * SMALLEST_BATCH // max(rows, SMALLEST_BATCH)) if epochs > 1 else 1


def _power_of_two(most: float) -> int:
    return 1 << int(math.log2(max(most, 1)))
