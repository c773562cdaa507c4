"""Every key of the config, with its type, bounds, default and meaning."""

import os
from collections import Counter
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from distrec import storage
from distrec.errors import did_you_mean

MAX_WORKERS = 64
MAX_TABLE_ROWS = 2_000_000_000  # Codes are 32-bit integers.


def _path(value: Any) -> str:
    if not isinstance(value, str | os.PathLike) or not value:
        raise ValueError(f"expected a path, but got {value!r}")
    return storage.absolute(value)


def _paths(value: Any) -> list[str]:
    if value == []:
        raise ValueError("expected at least one path")
    return [_path(path) for path in (value if isinstance(value, list | tuple) else [value])]


def _paths_or_none(value: Any) -> list[str] | str:
    return "none" if value in ("none", "None") else _paths(value)


def _crosses(value: Any) -> Any:
    groups = value if isinstance(value, list | tuple) else [None]
    if value != "auto" and not all(isinstance(group, list | tuple) and len(group) > 1 for group in groups):
        raise ValueError("expected `auto`, or groups of two or more names, such as [[gender, author]]")
    return value


def _separator(value: Any) -> Any:
    if value in ("\\t", "tab"):
        return "\t"
    if not (isinstance(value, str) and len(value) == 1 and value.isascii() and value not in "\r\n"):
        raise ValueError("expected one ASCII character, or `tab`")
    return value


def _by_part(value: Any) -> Any:
    if isinstance(value, dict) and not set(value) <= {"train", "valid", "test"}:
        raise ValueError("expected a share, or one for some of train, valid and test")
    return value if isinstance(value, dict) else {"train": value}


Share = Annotated[float, Field(gt=0, le=1)]
Path = Annotated[str, BeforeValidator(_path)]
Paths = Annotated[list[str], BeforeValidator(_paths)]
HeldOutPaths = Annotated[list[str] | Literal["none"], BeforeValidator(_paths_or_none)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: Any) -> Any:
        """Refuse unknown keys by name, and let a key with no value take its default."""
        if not isinstance(given, dict):
            return given
        for key in given:
            if key not in cls.model_fields:
                hint = did_you_mean(str(key), cls.model_fields)
                raise ValueError(f"unknown key {key!r}.{hint or ' Known: ' + ', '.join(cls.model_fields)}")
        return {key: value for key, value in given.items() if value is not None}


class Data(Section):
    train: Paths
    """A file, folder, glob or list of them: Parquet, CSV or TSV."""
    valid: HeldOutPaths | None = None
    """Rows for early stopping. Cut from `train` if not given; `none` for no such part."""
    test: HeldOutPaths | None = None
    """Rows for the final figures. Cut from `train` if not given; `none` for no such part."""
    label: str | None = None
    """The column to predict: 0 or 1 for clicks, a number for ratings. Ranking needs none, and learns from
    the rows where it is above zero."""
    time: str | None = None
    """With this column, parts are cut from the latest rows; without it, at random."""
    weight: str | None = None
    """A column of row weights, for the loss and the metrics."""
    holdout_share: float = Field(default=0.1, gt=0, lt=0.5)
    """The share of `train` that each cut part takes."""
    holdout_max_rows: int = Field(default=1_000_000, ge=1)
    """The most rows that each cut part takes."""
    holdout: Literal["rows", "users", "items", "entities"] = "rows"
    """What the cut parts are made of: rows, or all the rows of some users, some items or both."""
    keep_negatives: Share = 1.0
    """Train on this share of the unclicked rows. The saved model corrects its probabilities for it."""
    logged_negatives: Annotated[dict[str, Share], BeforeValidator(_by_part)] = {}
    """The share of unclicked rows that the `train` files still have; or by part: {train: 0.1, ...}."""
    separator: Annotated[str, BeforeValidator(_separator)] | None = None
    """What separates the cells of a text file. By default a tab for `.tsv`, else a comma."""
    quoted: bool | None = None
    """Whether `"` quotes cells in text files. By default it does, unless a cell then seems to hold rows."""
    encoding: str = "utf8"
    """The character encoding of text files."""


class Feature(Section):
    kind: Literal["category", "number", "set", "text", "sequence", "vector"]
    """How the column is read. `name: kind` is short for `name: {kind: kind}`."""
    min_count: int = Field(default=5, ge=1)
    """Values in fewer training rows than this share one table row."""
    max_size: int = Field(default=1_000_000, ge=4, le=MAX_TABLE_ROWS)
    """The most table rows. Past it, the less frequent values are hashed."""
    buckets: int = Field(default=16, ge=2, le=1024)
    """The most quantile buckets that a number is cut into."""
    separator: str | None = Field(default=None, min_length=1)
    """What separates a list's members where they are typed into one cell."""
    max_length: int = Field(default=128, ge=1, le=4096)
    """The most that is read of one row: a set's first members, a text's first words, a sequence's last."""


Features = dict[
    str, Annotated[Feature, BeforeValidator(lambda it: {"kind": it} if isinstance(it, str) else it)]
]


class Entity(Section):
    id: str
    """The column that identifies the user or item."""
    table: Paths | None = None
    """A side table with the ID and the features. Without it, they are columns of the log."""
    features: Features = {}
    """Column names, each with its kind."""
    vectors: Paths | None = None
    """Pre-trained vectors to start from: files with the ID and a column `vector` of `model.dim` numbers."""
    min_count: int = Field(default=1, ge=1)
    """IDs in fewer training rows than this share one table row."""
    max_size: int = Field(default=100_000_000, ge=4, le=MAX_TABLE_ROWS)
    """The most table rows for IDs. Past it, the less frequent IDs are hashed."""


class Context(Section):
    features: Features = {}
    """Columns that belong to neither side, each with its kind."""


Widths = Annotated[list[Annotated[int, Field(ge=1, le=8192)]], Field(max_length=16)]


class ModelSettings(Section):
    """A setting that is not given takes the model's own default."""

    name: str = "cccc_plus"
    """cccc_plus, cccc, accm, nfm, wide_deep, dcn_v2, or your own class as `module:Class`. For ranking: dha
    (its default), als, cdl, dcf, asdae or autorec."""
    dim: int = Field(default=64, ge=1, le=1024)
    """The width of ID and feature vectors."""
    hidden: Widths = []
    """The widths of hidden layers. For ranking, of each source's encoder from its input inwards."""
    dropout: float = Field(default=0.2, ge=0, lt=1)
    """The dropout rate. For ranking, the masking noise of the autoencoders."""
    gamma: float = Field(default=0.3, ge=0)
    """The weight of the CF-only and content-only losses."""
    linear: bool = True
    """Whether `cccc` has its linear module."""
    bi_interaction: bool = True
    """Whether the towers of `cccc` have their bi-interaction layer."""
    track_records: bool = False
    """Add each user's and item's mean label and row count, from other folds of the training rows."""
    confidence: float = Field(default=2, gt=0, le=10_000)
    """How much more an average pair counts than an unseen one: the paper's alpha."""
    half_life: float = Field(default=0, ge=0)
    """A pair's confidence halves for each such share of the training rows that is later. 0 for never."""
    ridge: float = Field(default=1, ge=0)
    """The weight of the squared factors."""
    pull: float = Field(default=0, ge=0)
    """The weight of the squared distance between the factors and the encoders' outputs."""
    reconstruction: float = Field(default=1, ge=0)
    """The weight of each source's reconstruction loss, against that of predicting the factors."""
    fusion_layers: int = Field(default=1, ge=1, le=8)
    """The layers that join the sources of `dha`."""
    history: int = Field(default=0, ge=0, le=4096)
    """The length of the sequence that `dha` builds from each user's latest items. It needs `data.time`."""
    user_sources: dict[str, Widths] = {}
    """A source's own widths, by its name, in place of `hidden`. `[]` leaves the source out."""
    item_sources: dict[str, Widths] = {}
    """The same for items."""


class Sampling(Section):
    strategy: Literal["adaptive", "random", "none"] = "adaptive"
    """How feature values are hidden in training."""
    max_ratio: float = Field(default=0.2, ge=0, lt=1)
    """The share of values hidden: the paper's beta, or beta' at the end of the adaptive schedule."""
    cold_ratio: float = Field(default=0.2, ge=0, lt=1)
    """The share of user and item IDs hidden: the paper's alpha. For ranking, their interactions are."""
    impute: Literal["unknown", "uniform", "most_frequent", "distribution"] = "unknown"
    """What stands in for a missing value. Anything but `unknown` needs `strategy: none`."""

    @model_validator(mode="after")
    def _check_treatment(self) -> Self:
        if self.impute != "unknown" and self.strategy != "none":
            raise ValueError(
                f"impute: {self.impute} takes the place of feature sampling. Set strategy: none."
            )
        return self


class Train(Section):
    """A setting that is not given follows from the model and from the training rows."""

    epochs: int = Field(default=1, ge=1)
    """The most epochs that early stopping may use. For ranking, rounds of encoder steps and sweeps."""
    batch_size: int = Field(default=4096, ge=1, le=1 << 22)
    """Rows in one step, over all workers together. For ranking, the most users or items."""
    steps: int = Field(default=64, ge=1)
    """Gradient steps of each side's encoder in an epoch, and in each stage of pre-training."""
    sweeps: int = Field(default=2, ge=1)
    """Updates of all factors in an epoch."""
    optimizer: Literal["adagrad", "adam"] = "adam"
    """What trains the layers and the small tables."""
    learning_rate: float = Field(default=0.05, gt=0)
    """That optimiser's step size."""
    table_learning_rate: float = Field(default=0.05, gt=0)
    """The step size of row-wise Adagrad, which trains the large tables."""
    l2: float = Field(default=0, ge=0)
    """The weight of the squared parameters in the loss: the paper's tau."""
    patience: int = Field(default=3, ge=1)
    """Training stops after this many epochs without a better validation loss."""
    seed: int = Field(default=0, ge=0)
    """Fixes the initial weights, the order of rows, the masks and dropout."""
    checkpoint_every: float = Field(default=60, ge=0)
    """Seconds between checkpoints. Where saving is slow, they are spaced out to take a tenth of the time."""
    mlflow: str | None = None
    """An MLflow experiment to send the curves and results to, at `MLFLOW_TRACKING_URI`."""
    device: Literal["cpu", "cuda"] = "cpu"
    """Where a run with no `cluster` section trains."""


class Cluster(Section):
    workers: int = Field(default=1, ge=1, le=MAX_WORKERS)
    """Ray Train workers. The ID tables and large feature tables are sharded across them."""
    gpu: bool = False
    """Give each worker one GPU."""


class Range(Section):
    low: float
    high: float
    log: bool = False

    @model_validator(mode="after")
    def _check_ends(self) -> Self:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("low must be below high and, with log, above zero")
        return self


def _space(given: Any, prefix: str = "") -> dict[str, Any]:
    """Keys may be dotted or nested."""
    if not isinstance(given, dict):
        raise ValueError(
            f"expected {{low: ..., high: ...}} or a list of choices, but {prefix[:-1] or 'it'} is {given!r}"
        )
    space: dict[str, Any] = {}
    for key, it in given.items():
        if isinstance(it, dict) and {"low", "high"} & set(it):
            space[f"{prefix}{key}"] = Range(**it)
        else:
            space |= (
                {f"{prefix}{key}": it}
                if it and isinstance(it, list | Range)
                else _space(it, f"{prefix}{key}.")
            )
    return space


class Tune(Section):
    trials: int = Field(default=20, ge=1, le=10_000)
    """How many settings are tried. The first trial is the config as given."""
    space: Annotated[dict[str, Range | list], BeforeValidator(lambda it: _space(it))] = {}
    """Config keys, each with {low, high, log} or a list of choices. It replaces the default space."""
    parallel: int | None = Field(default=None, ge=1)
    """The most trials at once. By default up to 4, as far as the cluster has room."""


RANKING_KEYS = {
    "model": {"confidence", "half_life", "ridge", "pull", "reconstruction", "fusion_layers", "history"}
    | {"user_sources", "item_sources"},
    "train": {"steps", "sweeps"},
}
ROW_KEYS = {
    "user": {"vectors", "min_count", "max_size"},
    "item": {"vectors", "min_count", "max_size"},
    "model": {"gamma", "linear", "bi_interaction", "track_records"},
    "sampling": {"impute"},
}


class Config(Section):
    task: Literal["click", "rating", "ranking"] = "click"
    """Clicks train on log loss, ratings on RMSE, and ranking learns each user's top items."""
    data: Data
    user: Entity
    item: Entity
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
        inputs = [self.user.id, self.item.id, *self.user.features, *self.item.features]
        inputs += self.context.features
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
