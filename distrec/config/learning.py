"""The sections that say what is trained, how, and where."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from distrec.config.section import Path, Section

MAX_WORKERS = 64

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
    popularity: float | None = Field(default=None, ge=0)
    """How much of the average user is added to every user. By default, validation rows decide."""
    new_item_scale: float | None = Field(default=None, ge=0)
    """What new items' factors are multiplied by. By default, validation rows decide."""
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

    epochs: int = Field(default=1, ge=0)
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
    refit: bool = True
    """Once the figures are measured, also learn the parts that were cut from `data.train`."""
    warm_start: Path | None = None
    """A finished run to go on from. Model and sampling settings that are not given are then that run's."""
    accept_drift: bool = False
    """Learn rows whose mean label has collapsed or leapt, which otherwise stop a warm start or a refit."""
    forget_after: int | None = Field(default=None, ge=1)
    """Drop the IDs and values that this many runs in a row have not met. By default, none are dropped."""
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
