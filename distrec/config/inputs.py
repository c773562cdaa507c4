"""The sections that describe the files and their columns."""

import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from distrec.config.section import Key, Paths, Section, as_paths

MAX_TABLE_ROWS = 2_000_000_000  # Codes are 32-bit integers.
MAX_COUNTERS = 15  # A counter's key has four bits for its group, and one group is that of all rows.


def _paths_or_none(value: Any) -> list[str] | str:
    return "none" if value in ("none", "None") else as_paths(value)


def _separator(value: Any) -> Any:
    if value in ("\\t", "tab"):
        return "\t"
    if value in ("\\x01", "\\001", "\\u0001"):  # Hive's default, which is hard to type.
        return "\x01"
    if not (isinstance(value, str) and len(value) == 1 and value.isascii() and value not in "\r\n"):
        raise ValueError("expected one ASCII character, or `tab`")
    return value


def _encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError(f"expected an encoding such as cp1252 or utf-16, but got {name!r}") from None
    return name


def _by_part(value: Any) -> Any:
    if isinstance(value, dict) and not set(value) <= {"train", "valid", "test"}:
        raise ValueError("expected a share, or one for some of train, valid and test")
    return value if isinstance(value, dict) else {"train": value}


def _dates(value: Any) -> str:
    first, dots, last = str(value).partition("..")
    ends = [first.strip(), (last if dots else first).strip()]
    try:
        ends = [end and str(datetime.date.fromisoformat(end)) for end in ends]
    except ValueError:
        ends = []
    if not any(ends) or (all(ends) and ends[0] > ends[1]):
        raise ValueError(f"expected a day or a range, such as 2027-01-01..2027-01-07, but got {value!r}")
    return "..".join(ends)


Share = Annotated[float, Field(gt=0, le=1)]
HeldOutPaths = Annotated[list[str] | Literal["none"], BeforeValidator(_paths_or_none)]


class Data(Section):
    train: Annotated[Paths, Key.FIXED_IN_SWEEP]
    """A file, folder, glob or list of them: Parquet, CSV or TSV."""
    dates: Annotated[Annotated[str, BeforeValidator(_dates)] | None, Key.FIXED_IN_SWEEP] = None
    """Only these days of `train`, by Hive folders: one day, `2027-01-01..2027-01-07` or `2027-01-01..`."""
    valid: Annotated[HeldOutPaths | None, Key.FIXED_IN_SWEEP] = None
    """Rows for early stopping. Cut from `train` if not given; `none` for no such part."""
    test: Annotated[HeldOutPaths | None, Key.FIXED_IN_SWEEP] = None
    """Rows for the final metrics. Cut from `train` if not given; `none` for no such part."""
    label: Annotated[str | None, Key.FIXED_IN_SWEEP | Key.FIXED_IN_WARM_START] = None
    """The column to predict: 0 or 1 for clicks, a number for ratings. Ranking needs none, and learns from
    the rows where it is above zero."""
    time: Annotated[str | None, Key.FIXED_IN_SWEEP | Key.FIXED_IN_WARM_START] = None
    """With this column, parts are cut from the latest rows; without it, at random."""
    request: Annotated[str | None, Key.FIXED_IN_SWEEP | Key.POINTWISE_ONLY] = None
    """The ID that rows share if they were shown together. It adds metrics and a loss within requests."""
    weight: Annotated[str | None, Key.FIXED_IN_SWEEP | Key.FIXED_IN_WARM_START] = None
    """A column of row weights, for the loss and the metrics."""
    holdout_share: Annotated[float, Key.FIXED_IN_SWEEP] = Field(default=0.1, gt=0, lt=0.5)
    """The share of `train` that each cut part takes."""
    holdout_max_rows: Annotated[int, Key.FIXED_IN_SWEEP] = Field(default=1_000_000, ge=1)
    """The most rows that each cut part takes."""
    holdout: Annotated[Literal["rows", "users", "items", "entities"], Key.FIXED_IN_SWEEP] = "rows"
    """What the cut parts are made of: rows, or all the rows of some users, some items or both."""
    keep_negatives: Annotated[Share, Key.FIXED_IN_WARM_START] = 1.0
    """Train on this share of the unclicked rows. The saved model corrects its probabilities for it."""
    logged_negatives: Annotated[dict[str, Share], BeforeValidator(_by_part), Key.FIXED_IN_SWEEP] = {}
    """The share of unclicked rows that the `train` files still have; or by part: {train: 0.1, ...}."""
    separator: Annotated[str, BeforeValidator(_separator)] | None = None
    """What separates the cells of a text file. By default it follows from the file's ending."""
    quoted: bool | Literal["backslash"] | None = None
    """Whether `"` quotes cells in text files; `backslash` if Spark escaped the quotes within. By default it
    does, and a quote that takes in other rows stops the run."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark in text files. With it, numbers may also have their thousands grouped."""
    encoding: Annotated[str, AfterValidator(_encoding)] = "utf8"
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
    normalize: bool = True
    """Whether categories and list members that differ only in Unicode form or kind of space are one."""
    training_only: bool = False
    """Learn from this context feature and leave it out when scoring, as for the position in a list."""


Features = dict[
    str,
    Annotated[Feature, BeforeValidator(lambda given: {"kind": given} if isinstance(given, str) else given)],
]


class Entity(Section):
    id: Annotated[str, Key.FIXED_IN_SWEEP | Key.FIXED_IN_WARM_START] = ""
    """The column that identifies the user or item. Clicks and ratings can do without it."""
    table: Paths | None = None
    """A side table with the ID and the features. Without it, they are columns of the log."""
    table_id: str | None = None
    """The name of the ID in `table`, if it differs from the log's."""
    features: Features = {}
    """Column names, each with its kind."""
    vectors: Annotated[Paths | None, Key.POINTWISE_ONLY] = None
    """Pre-trained vectors to start from: files with the ID and a column `vector` of `model.dim` numbers."""
    min_count: Annotated[int, Key.POINTWISE_ONLY] = Field(default=1, ge=1)
    """IDs in fewer training rows than this share one table row."""
    max_size: Annotated[int, Key.POINTWISE_ONLY] = Field(default=100_000_000, ge=4, le=MAX_TABLE_ROWS)
    """The most table rows for IDs. Past it, the less frequent IDs are hashed."""

    @model_validator(mode="after")
    def _check_id(self) -> Self:
        for key in ("table", "vectors"):
            if getattr(self, key) and not self.id:
                raise ValueError(f"`{key}` is joined to the log by an ID, so it needs `id`.")
        return self


def _counter_keys(value: Any) -> Any:
    groups = value if isinstance(value, list | tuple) else [None]
    if value != "auto" and not all(isinstance(group, list | tuple) and group for group in groups):
        raise ValueError("expected `auto`, or lists of names, such as [[video_id], [user_id, tag]]")
    if len(groups) > MAX_COUNTERS:
        raise ValueError(f"there can be up to {MAX_COUNTERS} counters")
    return value


class Counters(Section):
    keys: Annotated[list[list[str]] | Literal["auto"], BeforeValidator(_counter_keys), Key.POINTWISE_ONLY] = (
        "auto"
    )
    """The IDs, features or combinations whose recent rows are counted; `[]` for none. With `auto`, there are
    none unless `data.time` holds real times. Only `cccc_plus` has them without this section."""
    delay: Annotated[float, Key.POINTWISE_ONLY] = Field(default=60, ge=0, le=30 * 86_400)
    """Seconds from a row's time until its label is known."""


class Context(Section):
    features: Features = {}
    """Columns that belong to neither side, each with its kind."""
