"""The sections that say what is trained, how and where, and what a sweep searches."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from distrec.config.section import Key, Path, Section

MAX_WORKERS = 64

Widths = Annotated[list[Annotated[int, Field(ge=1, le=8192)]], Field(max_length=16)]
_LearningRate = Annotated[float, Key.INHERITED | Key.FREE_AFTER_DIVERGING]
_Imputation = Literal["unknown", "uniform", "most_frequent", "distribution"]


class ModelSettings(Section):
    """The keys that models share. A model declares more in its `Settings`, a subclass of this."""

    model_config = ConfigDict(extra="allow")  # Those are checked once the model's class is known.

    name: Annotated[str, Key.FIXED_IN_WARM_START] = "cccc_plus"
    """cccc_plus, cccc, accm, nfm, wide_deep, dcn_v2, or your own class as `module:Class`. For ranking: dha
    (its default), als, cdl, dcf, asdae or autorec."""
    dim: Annotated[int, Key.FIXED_IN_WARM_START] = Field(default=64, ge=1, le=1024)
    """The width of ID and feature vectors."""
    hidden: Annotated[Widths, Key.FIXED_IN_WARM_START] = []
    """The widths of hidden layers. For ranking, of each source's encoder from its input inwards."""
    dropout: float = Field(default=0.2, ge=0, lt=1)
    """The dropout rate. For ranking, the masking noise of the autoencoders."""
    gamma: Annotated[float, Key.POINTWISE_ONLY] = Field(default=0.3, ge=0)
    """The weight of the CF-only and content-only losses."""
    track_records: Annotated[bool, Key.POINTWISE_ONLY | Key.FIXED_IN_WARM_START | Key.SHAPES_DATA] = False
    """Target encoding: each user's and item's mean label and row count, from the other training folds.
    Counters take its place where a model has them."""
    confidence: Annotated[float, Key.RANKING_ONLY] = Field(default=2, gt=0, le=10_000)
    """How much more an average pair counts than an unseen one: the paper's alpha."""
    half_life: Annotated[float, Key.RANKING_ONLY] = Field(default=0, ge=0)
    """A pair's confidence halves for each such share of the training rows that is later. 0 for never."""
    ridge: Annotated[float, Key.RANKING_ONLY] = Field(default=1, ge=0)
    """The weight of the squared factors."""
    pull: Annotated[float, Key.RANKING_ONLY] = Field(default=0, ge=0)
    """The weight of the squared distance between the factors and the encoders' outputs."""
    reconstruction: Annotated[float, Key.RANKING_ONLY] = Field(default=1, ge=0)
    """The weight of each source's reconstruction loss, against that of predicting the factors."""
    popularity: Annotated[float | None, Key.RANKING_ONLY] = Field(default=None, ge=0)
    """How much of the average user is added to every user. By default, validation rows decide."""
    new_item_scale: Annotated[float | None, Key.RANKING_ONLY] = Field(default=None, ge=0)
    """What new items' factors are multiplied by. By default, validation rows decide."""


class Sampling(Section):
    strategy: Literal["adaptive", "random", "none"] = "adaptive"
    """How feature values are hidden in training."""
    max_ratio: float = Field(default=0.2, ge=0, lt=1)
    """The share of values hidden: the paper's beta, or beta' at the end of the adaptive schedule."""
    cold_ratio: float = Field(default=0.2, ge=0, lt=1)
    """The share of user and item IDs hidden: the paper's alpha. For ranking, their interactions are."""
    new_user_ratio: Annotated[float, Key.POINTWISE_ONLY] = Field(default=0, ge=0, lt=1)
    """The share of user IDs hidden without their counters. With counters, the default is the share of new
    users in the validation rows, times 1.25 and up to 0.9."""
    new_item_ratio: Annotated[float, Key.POINTWISE_ONLY] = Field(default=0, ge=0, lt=1)
    """The same for items."""
    impute: Annotated[_Imputation, Key.POINTWISE_ONLY] = "unknown"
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

    epochs: int = Field(default=1, ge=0)
    """The most epochs that early stopping may use. For ranking, rounds of encoder steps and sweeps."""
    batch_size: Annotated[int, Key.INHERITED] = Field(default=4096, ge=1, le=1 << 22)
    """Rows in one step, over all workers together. For ranking, the most users or items."""
    steps: Annotated[int, Key.RANKING_ONLY] = Field(default=64, ge=1)
    """Gradient steps of each side's encoder in an epoch, and in each stage of pre-training."""
    sweeps: Annotated[int, Key.RANKING_ONLY] = Field(default=2, ge=1)
    """Updates of all factors in an epoch."""
    optimizer: Annotated[Literal["adagrad", "adam"], Key.INHERITED | Key.FIXED_IN_WARM_START] = "adam"
    """What trains the layers and the small tables."""
    learning_rate: _LearningRate = Field(default=0.05, gt=0)
    """That optimiser's step size."""
    table_learning_rate: _LearningRate = Field(default=0.05, gt=0)
    """The step size of row-wise Adagrad, which trains the large tables."""
    l2: float = Field(default=0, ge=0)
    """The weight of the squared parameters in the loss: the paper's tau."""
    listwise: Annotated[float, Key.POINTWISE_ONLY | Key.INHERITED] = Field(default=1.5, ge=0)
    """With `data.request`, the weight of a click model's loss within each request, beside its log loss."""
    patience: int = Field(default=3, ge=1)
    """Training stops after this many epochs without a better validation loss, or `request_auc`."""
    seed: int = Field(default=0, ge=0)
    """Fixes the initial weights, the order of rows, the masks and dropout."""
    refit: Annotated[bool, Key.FIXED_IN_SWEEP] = True
    """Once the metrics are measured, also learn the parts that were cut from `data.train`."""
    warm_start: Annotated[Path | None, Key.POINTWISE_ONLY | Key.FIXED_IN_SWEEP] = None
    """A finished run to go on from. Model and sampling settings that are not given are then that run's."""
    accept_drift: Annotated[bool, Key.POINTWISE_ONLY | Key.INCIDENTAL] = False
    """Learn rows whose mean label has collapsed or leapt, which otherwise stop a warm start or a refit."""
    forget_after: Annotated[int | None, Key.POINTWISE_ONLY | Key.SHAPES_DATA] = Field(default=None, ge=1)
    """Drop the IDs and values that this many runs in a row have not met. By default, none are dropped."""
    checkpoint_every: Annotated[float, Key.INCIDENTAL] = Field(default=60, ge=0)
    """Seconds between checkpoints. Where saving is slow, they are spaced out to take a tenth of the time."""
    mlflow: Annotated[str | None, Key.INCIDENTAL] = None
    """An MLflow experiment to send the curves and results to, at `MLFLOW_TRACKING_URI`."""
    device: Annotated[Literal["cpu", "cuda"], Key.FIXED_IN_SWEEP | Key.FREE_ON_RESUMING] = "cpu"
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
    for key, values in given.items():
        if isinstance(values, dict) and {"low", "high"} & set(values):
            space[f"{prefix}{key}"] = Range(**values)
        elif values and isinstance(values, list | Range):
            space[f"{prefix}{key}"] = values
        else:
            space |= _space(values, f"{prefix}{key}.")
    return space


class Tune(Section):
    trials: int = Field(default=20, ge=1, le=10_000)
    """How many settings are tried. The first trial is the config as given."""
    space: Annotated[dict[str, Range | list], BeforeValidator(lambda given: _space(given))] = {}
    """Config keys, each with {low, high, log} or a list of choices. It replaces the default space."""
    parallel: Annotated[int | None, Key.FREE_ON_RESUMING] = Field(default=None, ge=1)
    """The most trials at once. By default up to 4, as far as the cluster has room."""
