"""The whole config, the rules that span its sections, and the columns that it names."""

from collections import Counter
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, model_validator

from distrec.config.inputs import Context, Counters, Data, Entity, Feature
from distrec.config.learning import Cluster, ModelSettings, Sampling, Train, Tune
from distrec.config.section import Key, Path, Section
from distrec.errors import did_you_mean


@dataclass(frozen=True)
class TaskRules:
    """What the passes over the data must know of a task. They cannot import it, since it imports torch."""

    label_hint: str
    binary_labels: bool = False
    measured_labels: bool = False
    """Whether a label's size counts, so that a wild one does harm."""
    harmful_weight_ratio: float = 2
    """A row's weight does harm at this many times that of all smaller ones together."""
    tolerated_repeats: float = 0.2
    """The share of held-out rows that may equal training rows. Without times, a second showing does."""
    unused_keys: Key = Key.RANKING_ONLY


_RULES = {
    "click": TaskRules(
        "A click label is 0 or 1: write 1 for the outcome to predict, and 0 for all others.",
        binary_labels=True,
    ),
    "rating": TaskRules("A rating is one plain number in each row, such as 4.5.", measured_labels=True),
    "ranking": TaskRules(
        "Write 1 for the rows to learn from and 0 for the others, or leave data.label out to use all.",
        harmful_weight_ratio=1000,  # It takes their logarithm.
        tolerated_repeats=1.0,  # Its metrics leave repeated pairs out, so only a whole copy is a mistake.
        unused_keys=Key.POINTWISE_ONLY,
    ),
}


def _crosses(value: Any) -> Any:
    groups = value if isinstance(value, list | tuple) else [None]
    if value != "auto" and not all(isinstance(group, list | tuple) and len(group) > 1 for group in groups):
        raise ValueError("expected `auto`, or groups of two or more names, such as [[gender, author]]")
    return value


class Config(Section):
    task: Annotated[
        Literal["click", "rating", "ranking"], Key.SHAPES_DATA | Key.FIXED_IN_WARM_START | Key.FIXED_IN_SWEEP
    ] = "click"
    """Clicks train on log loss, ratings on RMSE, and ranking learns each user's top items."""
    data: Annotated[Data, Key.SHAPES_DATA]
    user: Annotated[Entity, Key.SHAPES_DATA] = Entity()
    item: Annotated[Entity, Key.SHAPES_DATA] = Entity()
    context: Annotated[Context, Key.SHAPES_DATA] = Context()
    crosses: Annotated[
        list[list[str]] | Literal["auto"],
        BeforeValidator(_crosses),
        Key.SHAPES_DATA | Key.FIXED_IN_WARM_START,
    ] = []
    """Groups of features or IDs whose combinations each get a linear weight; or `auto`."""
    counters: Annotated[Counters, Key.SHAPES_DATA | Key.INHERITED | Key.FIXED_IN_WARM_START] = Counters()
    model: Annotated[ModelSettings, Key.INHERITED] = ModelSettings()
    sampling: Annotated[Sampling, Key.INHERITED] = Sampling()
    train: Train = Train()
    cluster: Annotated[Cluster | None, Key.FIXED_IN_SWEEP | Key.FREE_ON_RESUMING] = None
    """With this section the run is on Ray; without it, in the calling process."""
    tune: Annotated[Tune | None, Key.FIXED_IN_SWEEP] = None
    """Only `distrec tune` reads this section."""
    output: Annotated[Path, Key.FIXED_IN_SWEEP | Key.INCIDENTAL]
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
    def training_only(self) -> list[str]:
        return [name for name, feature in self.features.items() if feature.training_only]

    @property
    def rules(self) -> TaskRules:
        return _RULES[self.task]

    @property
    def workers(self) -> int:
        return self.cluster.workers if self.cluster else 1

    @property
    def unused_keys(self) -> dict[str, set[str]]:
        """By section, the keys that only other tasks have."""
        unused: dict[str, set[str]] = {}
        for section, key in (dotted.split(".") for dotted in self.keys_with(self.rules.unused_keys)):
            unused.setdefault(section, set()).add(key)
        return unused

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
        if self.model.half_life and not self.data.time:
            raise ValueError("model.half_life needs data.time.")
        return self

    @model_validator(mode="after")
    def _check_columns(self) -> Self:
        inputs = [entity.id for entity in self.entities.values() if entity.id]
        inputs += [*self.user.features, *self.item.features, *self.context.features]
        if not inputs:
            raise ValueError("there is nothing to learn from. Give user.id, item.id or some features.")
        for name, count in Counter([*inputs, self.data.label, *filter(None, [self.data.request])]).items():
            if count > 1:
                raise ValueError(
                    f"column {name!r} is named twice. A column is the label, an ID or one side's feature."
                )
        crosses = [] if self.crosses == "auto" else self.crosses
        keys = [] if self.counters.keys == "auto" else self.counters.keys
        for place, noun, groups in (("crosses", "cross", crosses), ("counters.keys", "key", keys)):
            for name in (name for group in groups for name in group):
                if name in self.features and self.features[name].kind == "vector":
                    raise ValueError(f"{place}: {name!r} is a vector, which has no values to combine.")
                if name not in inputs:
                    hint = did_you_mean(name, inputs)
                    raise ValueError(f"{place}: {name!r} is neither a feature nor an ID.{hint}")
            if len({frozenset(group) for group in groups}) < len(groups):
                raise ValueError(f"{place}: the same {noun} is listed twice.")
        if keys and not self.data.time:
            raise ValueError("counters.keys needs data.time.")
        for name in set(self.training_only) - set(self.context.features):
            raise ValueError(f"{name!r} is training_only, which is for context features.")
        if self.task != "click" and (self.data.keep_negatives < 1 or self.data.logged_negatives):
            raise ValueError("only clicks have negatives to down-sample.")
        return self


def id_columns(config: Config) -> list[str]:
    return [entity.id for entity in config.entities.values() if entity.id]


def input_columns(config: Config) -> list[str]:
    return [*id_columns(config), *config.features]


def needed_columns(config: Config, part: str) -> list[str]:
    """What every file of the part must have."""
    times = [] if part in ("valid", "test") else time_columns(config)
    return id_columns(config) + target_columns(config) + times


def entity_columns(config: Config, side: str) -> list[str]:
    """What can describe a user or an item to recommend. The context goes with the user."""
    entity = config.entities[side]
    return [entity.id, *entity.features, *(config.context.features if side == "user" else ())]


def target_columns(config: Config) -> list[str]:
    return [name for name in (config.data.label, config.data.weight, config.data.request) if name]


def time_columns(config: Config) -> list[str]:
    return [config.data.time] if config.data.time else []
