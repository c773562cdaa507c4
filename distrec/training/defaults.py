"""The settings that a config leaves open: each model's own, and those that follow from the data."""

import math
from typing import Any

from distrec.config import Config, filled
from distrec.data.prepared import Size
from distrec.models import model_class
from distrec.models.ranking import ranker_class

STEPS_PER_EPOCH, SMALLEST_BATCH, LARGEST_BATCH = 64, 128, 4096
# A GPU needs large batches, and they cost no accuracy while an epoch has this many: see docs/scaling.md.
STEPS_ON_GPUS, LARGEST_BATCH_ON_GPUS = 640, 1 << 18
ROWS_TO_TRAIN_ON, MOST_EPOCHS, MOST_UNCHECKED_EPOCHS = 20_000_000, 40, 8
LEARNING_RATES = {"adagrad": 0.05, "adam": 0.004}

RANKING = {
    "model.dropout": 0.2,
    "model.reconstruction": 0.1,
    "sampling.strategy": "random",
    "sampling.max_ratio": 0.15,
    "sampling.cold_ratio": 0.6,
    "train.epochs": 5,
    "train.learning_rate": 0.01,
    "train.batch_size": 2048,
    "train.l2": 0.15,
}
HALF_LIFE, HISTORY = 0.1, 10
CONFIDENCE, MOST_CONFIDENCE, REGULARISATION = 0.6, 40, 0.53


def with_model_defaults(config: Config) -> Config:
    if config.task == "ranking":
        config = filled(config, {"model.name": "dha"})
        config = filled(config, RANKING | ranker_class(config.model.name).defaults | _from_time(config))
    else:
        config = filled(config, model_class(config.model.name).defaults)
    return filled(config, {"train.learning_rate": LEARNING_RATES[config.train.optimizer]})


def resolve(config: Config, size: Size, on_gpus: bool | None = None) -> Config:
    """`on_gpus` is for a resumed run, which keeps the defaults of the hardware that it began on."""
    config = with_model_defaults(config)
    if config.task == "ranking":
        return _for_pairs(config, size)
    return _for_rows(config, size, config.on_gpus if on_gpus is None else on_gpus)


def _for_rows(config: Config, size: Size, on_gpus: bool) -> Config:
    rows = size.rows + size.earlier_rows
    batch_size = min(max(_power_of_two(rows / STEPS_PER_EPOCH), SMALLEST_BATCH), LARGEST_BATCH)
    if on_gpus and size.table_rows:
        batch_size = min(max(_power_of_two(size.rows / STEPS_ON_GPUS), batch_size), LARGEST_BATCH_ON_GPUS)
    epochs = min(math.ceil(ROWS_TO_TRAIN_ON / rows), MOST_EPOCHS)
    if config.data.valid == "none" and size.table_rows:
        epochs = min(epochs, _unchecked_epochs(rows, size.table_rows))
    from_rows = {
        "train.batch_size": batch_size,
        "train.epochs": epochs,
        "train.l2": _rounded(model_class(config.model.name).prior / rows),
    }
    return filled(config, from_rows)


def _unchecked_epochs(rows: int, table_rows: int) -> int:
    """With no early stopping. The fewer rows each ID and value has, the sooner it is memorised."""
    epochs = min(math.isqrt(rows // table_rows), MOST_UNCHECKED_EPOCHS)
    # A tiny log that is not sparse needs as many steps as a larger one's first epoch.
    return max(epochs, STEPS_PER_EPOCH * SMALLEST_BATCH // max(rows, SMALLEST_BATCH)) if epochs > 1 else 1


def _from_time(config: Config) -> dict[str, Any]:
    if not config.data.time:
        return {}
    has_sequence = any(feature.kind == "sequence" for feature in config.user.features.values())
    return {
        "model.half_life": HALF_LIFE,
        "model.history": HISTORY * (config.model.name == "dha" and not has_sequence),
    }


def _for_pairs(config: Config, size: Size) -> Config:
    """The sparser the log, the less an unseen pair says.

    A ridge silences the directions of the pairs' matrix that are weaker than it. It is set a little above
    the strength that chance alone would give, which grows as the root of the pairs in a row or a column.
    """
    density = size.rows / (size.users * size.items)
    # With a decay, the latest pairs get several times the mean confidence.
    confidence = CONFIDENCE * density**-0.5 / (2 if config.model.half_life else 1)
    config = filled(config, {"model.confidence": _rounded(min(confidence, MOST_CONFIDENCE))})
    chance = (size.user_crowding**0.5 + size.item_crowding**0.5) * (1 + config.model.confidence) ** (2 / 3)
    total, share = REGULARISATION * chance, ranker_class(config.model.name).pull_share
    laps = max(size.users, size.items) / config.train.batch_size
    from_pairs = {
        "model.ridge": _rounded(total * (1 - share)),
        "model.pull": _rounded(total * share),
        "train.steps": max(STEPS_PER_EPOCH, math.ceil(laps / 4)),
    }
    return filled(config, from_pairs)


def _power_of_two(most: float) -> int:
    return 1 << int(math.log2(max(most, 1)))


def _rounded(value: float) -> float:
    return float(f"{value:.2g}")
