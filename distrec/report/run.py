"""A finished run as the report reads it, and the words for its metrics."""

from dataclasses import dataclass
from typing import Any, ClassVar

from distrec.config import Config

METRIC_NAMES = {
    "auc": "AUC",
    "gauc": "GAUC",
    "request_auc": "Request AUC",
    "ndcg@10": "NDCG@10",
    "mrr": "MRR",
    "logloss": "Log loss",
    "ne": "NE",
    "rmse": "RMSE",
    "mae": "MAE",
    "map@100": "MAP@100",
    "recall@100": "Recall@100",
    "ndcg@100": "NDCG@100",
}
PART_NAMES = {"valid": "validation", "test": "test"}


@dataclass(frozen=True)
class RunView:
    """A task's subclass says how its run reads. The wording here is for a model that scores rows."""

    config: Config
    metrics: dict[str, Any]

    plotted: ClassVar = ("auc", "logloss")
    """The metric that the page leads with, and the one beside it."""
    objective: ClassVar = "logloss"
    """The metric that a sweep goes by, unless the log has requests."""
    better: ClassVar = "higher"
    loss_name: ClassVar = "log loss"
    """What a feature's cost is a share of."""
    predicted: ClassVar = ("click rate", ".2%", "xy")
    """What calibration compares, its format, and which axes are percentages."""
    unit: ClassVar = "rows"
    """What the metrics are means over."""
    example: ClassVar = "row"
    few: ClassVar = 1000
    """Under this many units, a metric comes with a warning."""
    hidden_ids: ClassVar = "{:.0%} of IDs"
    curves_method: ClassVar = "The training loss is on rows from which sampling has hidden values."
    cost_lead: ClassVar = "How much {} grows when one field is missing from every row, with no retraining."
    cost_effect: ClassVar = "grows"
    relevance: ClassVar = "Relevance is a field's share of what moves the score."
    missing_whose: ClassVar = "{content}"
    missing_lead: ClassVar = "{} feature values are hidden at random, as when a feature store fails in part."
    missing_method: ClassVar = "Every point scores the same rows, {sample}."
    cost_groups: ClassVar[tuple[str, ...]] = ("",)
    """The sides that get a table of costs each. The empty name stands for all fields."""
    ranked_apart: ClassVar[tuple[str, ...]] = ()
    """Slices whose metrics are of an easier task."""

    @property
    def id_sides(self) -> list[str]:
        """Those for which the log has an ID."""
        return [side for side, entity in self.config.entities.items() if entity.id]

    @property
    def content(self) -> str:
        """Whose feature values sampling and the scenarios hide."""
        return "user and item" if self.config.user.features or self.config.item.features else "context"

    @property
    def metric(self) -> str:
        """The key of the metric that the page leads with."""
        return self.plotted[0]

    @property
    def within_requests(self) -> list[str]:
        """The key of the metric to show beside the others, if the log has requests."""
        return ["request_auc"] if self.config.data.request else []

    @property
    def metric_name(self) -> str:
        return METRIC_NAMES[self.metric]

    @property
    def part(self) -> str | None:
        """The part whose metrics the page leads with."""
        return next((part for part in ("test", "valid") if part in self.metrics), None)

    @property
    def insights(self) -> dict[str, Any]:
        return self.metrics["insights"]

    @property
    def slices(self) -> dict[str, dict[str, Any]]:
        """The leading part's metrics, with those of the known users and items."""
        return self.metrics[self.part or ""]

    def count_of_new(self, count: int, side: str) -> str:
        return f"on {counted(count, 'row')} of new {side}s"

    def sample(self, size: int) -> str:
        return f"a sample of {size:,} {PART_NAMES[self.insights['part']]} {self.unit}"


def shown(value: float | None, form: str = ".4f") -> str:
    return "n/a" if value is None else format(value, "," if isinstance(value, int) else form)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.2f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
