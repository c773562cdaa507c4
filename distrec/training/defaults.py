"""The settings that follow from the data when a config leaves them open."""

import math

from distrec.config import Config

# A prior of fixed strength weighs against the mean loss by one over the rows.
L2_PRIOR = 8.0
STEPS_PER_EPOCH, SMALLEST_BATCH, LARGEST_BATCH = 64, 128, 4096
ROWS_TO_TRAIN_ON, MOST_EPOCHS = 20_000_000, 30


def resolve(config: Config, training_rows: int) -> Config:
    batch_size = 1 << int(math.log2(max(training_rows / STEPS_PER_EPOCH, 1)))
    defaults = {
        "batch_size": min(max(batch_size, SMALLEST_BATCH), LARGEST_BATCH),
        "epochs": min(math.ceil(ROWS_TO_TRAIN_ON / training_rows), MOST_EPOCHS),
        "l2": float(f"{L2_PRIOR / training_rows:.2g}"),
    }
    unset = {key: value for key, value in defaults.items() if getattr(config.train, key) is None}
    return config.model_copy(update={"train": config.train.model_copy(update=unset)})
