"""The settings that a config leaves open: each model's own, and those that follow from the data."""

import math
from typing import Any

from distrec.config import Config, load_config
from distrec.models import model_class

STEPS_PER_EPOCH, SMALLEST_BATCH, LARGEST_BATCH = 64, 128, 4096
ROWS_TO_TRAIN_ON, MOST_EPOCHS = 20_000_000, 40
LEARNING_RATES = {"adagrad": 0.05, "adam": 0.004}


def with_model_defaults(config: Config) -> Config:
    config = _filled(config, model_class(config.model.name).defaults)
    return _filled(config, {"train.learning_rate": LEARNING_RATES[config.train.optimizer]})


def resolve(config: Config, training_rows: int) -> Config:
    batch_size = 1 << int(math.log2(max(training_rows / STEPS_PER_EPOCH, 1)))
    from_rows = {
        "train.batch_size": min(max(batch_size, SMALLEST_BATCH), LARGEST_BATCH),
        "train.epochs": min(math.ceil(ROWS_TO_TRAIN_ON / training_rows), MOST_EPOCHS),
        "train.l2": float(f"{model_class(config.model.name).prior / training_rows:.2g}"),
    }
    return _filled(with_model_defaults(config), from_rows)


def _filled(config: Config, defaults: dict[str, Any]) -> Config:
    settings = config.model_dump(exclude_unset=True)
    for key, value in defaults.items():
        section, name = key.split(".")
        settings.setdefault(section, {}).setdefault(name, value)
    return load_config(settings)
