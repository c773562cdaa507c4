"""The whole config, and the rules that span its sections."""

from collections import Counter
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, model_validator

from distrec.config.inputs import Context, Data, Entity, Feature
from distrec.config.learning import Cluster, ModelSettings, Sampling, Train
from distrec.config.search import Tune
from distrec.config.section import Path, Section
from distrec.errors import did_you_mean


def _crosses(value: Any) -> Any:
    groups = value if isinstance(value, list | tuple) else [None]
    if value != "auto" and not all(isinstance(group, list | tuple) and len(group) > 1 for group in groups):
        raise ValueError("expected `auto`, or groups of two or more names, such as [[gender, author]]")
    return value


RANKING_KEYS = {
    "model": {"confidence", "half_life", "ridge", "pull", "reconstruction", "fusion_layers", "history"}
    | {"user_sources", "item_sources", "popularity", "new_item_scale"},
    "train": {"steps", "sweeps"},
}
ROW_KEYS = {
    "user": {"vectors", "min_count", "max_size"},
    "item": {"vectors", "min_count", "max_size"},
    "model": {"gamma", "linear", "bi_interaction", "track_records"},
    "sampling": {"impute"},
    "train": {"warm_start", "forget_after", "accept_drift"},
}


class Config(Section):
    task: Literal["click", "rating", "ranking"] = "click"
    """Clicks train on log loss, ratings on RMSE, and ranking learns each user's top items."""
    data: Data
    user: Entity = Entity()
    item: Entity = Entity()
    context: Context = Context()
    crosses: Annotated[list[list[str]] | Literal["auto"], BeforeValidator(_crosses)] = []
    """Groups of features or IDs whose combinations each get a linear weight; or `auto`."""
    model: ModelSettings = ModelSettings()
    sampling: Sampling = Sampling()
    train: Train = Train()
    cluster: Cluster | None = None
    """With this section the run is on Ray; without it, in the calling process."""
    tune: Tune | None = None
    """Only `distrec tune` reads this section."""
    output: Path
    """The run's folder."""

    @property
    def entities(self) -> dict[str, Entity]:
        return {"user": self.user, "item": self.item}

    @property
    def on_gpus(self) -> bool:
        return self.cluster.gpu if self.cluster else self.train.device == "cuda"

    @property
    def id_fields(self) -> dict[str, str]:
        """By side, the name of the model's ID field. Where the log has no such ID, it is always Unknown."""
        return {side: entity.id or f"no {side} ID" for side, entity in self.entities.items()}

    @property
    def features(self) -> dict[str, Feature]:
        return self.user.features | self.item.features | self.context.features

    @property
    def unused_keys(self) -> dict[str, set[str]]:
        """By section, the keys that only other tasks have."""
        return ROW_KEYS if self.task == "ranking" else RANKING_KEYS

    @model_validator(mode="after")
    def _check_task(self) -> Self:
        if self.task != "ranking" and self.data.label is None:
            raise ValueError("data.label is required, unless the task is `ranking`.")
        for side, entity in self.entities.items():
            if not entity.id and self.task == "ranking":
                raise ValueError(f"{side}.id is required for ranking.")
            if not entity.id and self.data.holdout in (f"{side}s", "entities"):
                raise ValueError(f"data.holdout: {self.data.holdout} needs {side}.id.")
        if self.task == "ranking" and self.train.warm_start:
            raise ValueError(
                "train.warm_start is for clicks and ratings. Ranking solves for all of a user's pairs at "
                "once, so give it all the days that count, with data.dates."
            )
        if not (self.train.epochs or self.train.warm_start):
            raise ValueError("train.epochs must be 1 or more, unless there is a train.warm_start.")
        for name, keys in self.unused_keys.items():
            section = getattr(self, name)
            for key in sorted(keys):
                if getattr(section, key) != type(section).model_fields[key].default:
                    raise ValueError(f"{name}.{key} has no meaning for the task `{self.task}`.")
        for key in ("half_life", "history"):
            if getattr(self.model, key) and not self.data.time:
                raise ValueError(f"model.{key} needs data.time.")
        return self

    @model_validator(mode="after")
    def _check_columns(self) -> Self:
        inputs = [entity.id for entity in self.entities.values() if entity.id]
        inputs += [*self.user.features, *self.item.features, *self.context.features]
        if not inputs:
            raise ValueError("there is nothing to learn from. Give user.id, item.id or some features.")
        for name, count in Counter([*inputs, self.data.label]).items():
            if count > 1:
                raise ValueError(
                    f"column {name!r} is named twice. A column is the label, an ID or one side's feature."
                )
        crosses = [] if self.crosses == "auto" else self.crosses
        for cross in crosses:
            for name in cross:
                if name in self.features and self.features[name].kind == "vector":
                    raise ValueError(f"crosses: {name!r} is a vector, which has no values to combine.")
                if name not in inputs:
                    hint = did_you_mean(name, inputs)
                    raise ValueError(f"crosses: {name!r} is neither a feature nor an ID.{hint}")
        if len({frozenset(cross) for cross in crosses}) < len(crosses):
            raise ValueError("crosses: the same cross is listed twice.")
        if self.task != "click" and (self.data.keep_negatives < 1 or self.data.logged_negatives):
            raise ValueError("only clicks have negatives to down-sample.")
        return self
