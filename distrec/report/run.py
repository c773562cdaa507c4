"""A finished run as the report reads it, and the words for its figures."""

from dataclasses import dataclass
from typing import Any

from distrec.config import Config

METRIC_NAMES = {
    "auc": "AUC",
    "gauc": "GAUC",
    "logloss": "Log loss",
    "ne": "NE",
    "rmse": "RMSE",
    "mae": "MAE",
    "map@100": "MAP@100",
    "recall@100": "Recall@100",
    "ndcg@100": "NDCG@100",
}
PART_NAMES = {"valid": "validation", "test": "test"}
_HEADLINES = {"click": "auc", "rating": "rmse", "ranking": "ndcg@100"}
_LOSSES = {"click": "log loss", "rating": "RMSE", "ranking": "NDCG@100"}


@dataclass(frozen=True)
class Run:
    config: Config
    metrics: dict[str, Any]

    @property
    def ranks(self) -> bool:
        return self.config.task == "ranking"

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
        """The key of the figure that the page leads with."""
        return _HEADLINES[self.config.task]

    @property
    def metric_name(self) -> str:
        return METRIC_NAMES[self.metric]

    @property
    def loss_name(self) -> str:
        """What a feature's cost is a share of."""
        return _LOSSES[self.config.task]

    @property
    def unit(self) -> str:
        """What the metrics are means over."""
        return "users" if self.ranks else "rows"

    @property
    def part(self) -> str | None:
        """The part whose figures the page leads with."""
        return next((part for part in ("test", "valid") if part in self.metrics), None)

    @property
    def insights(self) -> dict[str, Any]:
        return self.metrics["insights"]

    def sample(self, size: int) -> str:
        return f"a sample of {size:,} {PART_NAMES[self.insights['part']]} {self.unit}"


def shown(value: float | None, form: str = ".4f") -> str:
    return "n/a" if value is None else format(value, "," if isinstance(value, int) else form)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.2f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
