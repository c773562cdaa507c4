"""All that differs between clicks or ratings and ranking. `settings` and `pipeline` put it to use."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any, ClassVar

import numpy as np

from distrec.artifacts.paths import HandoverPaths, StatePaths
from distrec.config import Config, Range
from distrec.distributed import Workers
from distrec.evaluation.significance import PairedSums
from distrec.features.layout import Layout
from distrec.inference.model import TrainedModel
from distrec.models.base import Configurable
from distrec.parallel import MapFn
from distrec.prepare.scan import InputScan
from distrec.prepare.sources import SideIds, SideTables, Sources
from distrec.progress import Progress
from distrec.readers.files import File
from distrec.report.run import RunView
from distrec.shards.prepared import Prepared, Size
from distrec.training.checkpoints import Job, Position
from distrec.training.loop import Loop, MetricsBySlice
from distrec.training.memory import MemoryPlan

Unfinished = tuple[Prepared, dict[int, np.ndarray]]
"""With the origins that `Prepared.finish` takes."""
SearchSpace = dict[str, Range | None]

STEPS_PER_EPOCH = 64
"""The fewest that the defaults aim for."""
PREPARING_REFIT = "Preparing the refit"
_PACKAGES = {"click": "pointwise", "rating": "pointwise", "ranking": "ranking"}


def task_of(config: Config) -> "Task":
    """Only the task that is asked for is imported."""
    return import_module(f"distrec.tasks.{_PACKAGES[config.task]}.task").TASKS[config.task]


@dataclass(frozen=True)
class Task(ABC):
    report_view: type[RunView]
    """How the report and a sweep name and read this task's metrics."""
    models: ClassVar[Mapping[str, type[Configurable]]]
    """The built-in models, by name."""
    loop: ClassVar[type[Loop]]
    trained_model: ClassVar[type[TrainedModel]]
    leaves_out_seen: ClassVar[bool]
    """Whether pairs that a user has seen are left out of the metrics."""
    always_has_tables: ClassVar[bool]
    """Whether it is known before preparing that several workers will shard tables."""

    @abstractmethod
    def model_class(self, config: Config) -> type[Configurable]: ...

    @abstractmethod
    def model_defaults(self, config: Config) -> dict[str, Any]:
        """By dotted key, the chosen model's defaults that need no data."""

    @abstractmethod
    def with_data_defaults(self, config: Config, size: Size, on_gpus: bool) -> Config:
        """The config with the defaults that follow from the size of the data filled in."""

    @abstractmethod
    def search_space(self, config: Config) -> SearchSpace:
        """What a sweep tries by default, beside the learning rate and L2."""

    @abstractmethod
    def prepare(
        self, scan: InputScan, sources: Sources, side_tables: SideTables, side_ids: SideIds
    ) -> Unfinished:
        """Fit the encoder and write the shards: all of the prepared folder but its manifest."""

    @abstractmethod
    def memory_plan(
        self, config: Config, layout: Layout, size: Size, entities: Callable[[str], int]
    ) -> MemoryPlan:
        """What each worker needs. `entities` counts a side's users or items, trained or not."""

    def refit_data(self, job: Job, position: Position) -> Prepared:
        """The prepared data that the refit of a finished job trains on."""
        return job.prepared.final

    @abstractmethod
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
        """Train the refit of a job, from its best state and its metrics. Returns how many rows it added."""

    def save_warm_start_state(self, job: Job, position: Position, folder: HandoverPaths) -> bool:
        """Save what the next run starts from. Returns False if the task has no warm start."""
        return False

    @abstractmethod
    def evaluate(self, model: Any, scan: InputScan, seen: list[File], by: str | None) -> MetricsBySlice:
        """Of a trained model, on the scan's test rows. The pairs in `seen` are left out."""

    def evaluate_parent(
        self, model: Any, config: Config, prepared: Prepared, progress: Progress
    ) -> MetricsBySlice:
        """Of the model that a warm start goes on from, on the warm start's own test rows."""
        raise NotImplementedError

    @abstractmethod
    def compare(self, models: Sequence[Any], scans: list[InputScan], seen: list[File]) -> PairedSums:
        """Of two trained models, each with a scan of the same rows."""


def rounded(value: float) -> float:
    return float(f"{value:.2g}")


def around(value: float, factor: float) -> Range | None:
    """A range to search, for a setting whose default follows from the data."""
    return Range(low=rounded(value / factor), high=rounded(value * factor), log=True) if value else None
