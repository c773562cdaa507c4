"""The settings of a run that goes on from another: which it inherits, and which cannot change."""

import os
from typing import Any

from distrec import storage
from distrec.config import Config, filled, flattened
from distrec.data.handover import Earlier
from distrec.errors import InputError
from distrec.inference.bundle import read_manifest

_INHERITED = ("model.", "sampling.", "train.batch_size", "train.optimizer")
_INHERITED += ("train.learning_rate", "train.table_learning_rate")  # type: ignore[assignment]
_FIXED = {
    "task": True,
    "data": {"label", "time", "weight", "keep_negatives"},
    "user": {"id"},
    "item": {"id"},
    "crosses": True,
    "model": {"name", "dim", "hidden", "linear", "bi_interaction", "track_records"},
    "train": {"optimizer"},
}


def continuing(config: Config) -> Config:
    """The config with the earlier run's settings as its defaults. Stops if it describes another model."""
    if not config.train.warm_start:
        return config
    earlier = Earlier.open(config.train.warm_start)
    _check_apart(config.output, earlier.path)
    before = read_manifest(earlier.model)[1]
    settings = flattened(before.model_dump(exclude=before.unused_keys))
    inherited = {key: it for key, it in settings.items() if key.startswith(_INHERITED)}
    config = filled(config, inherited | {"train.epochs": 1})  # More only overfit the one day.
    then, now = _fixed(before), _fixed(config)
    for key in then | now:
        if then.get(key) != now.get(key):
            raise InputError(
                f"train.warm_start: {key} is {then.get(key, 'not set')} in {earlier.path}, and "
                f"{now.get(key, 'not set')} here. To change it, train without a warm start."
            )
    return _in_order_of(before, config)


def _fixed(config: Config) -> dict[str, Any]:
    settings = flattened(config.model_dump(include=_FIXED))  # type: ignore[arg-type]
    settings["data.logged_negatives"] = config.data.logged_negatives.get("train", 1)
    for side in ("user", "item", "context"):
        settings |= {
            f"{side}.features.{name}": it.kind for name, it in getattr(config, side).features.items()
        }
    return settings


def _in_order_of(before: Config, config: Config) -> Config:
    """A field's place follows from the order of the features, which means nothing to the user.

    Its text is read as it was, or the earlier vocabulary would not find it.
    """
    sides = {}
    for side in ("user", "item", "context"):
        section = getattr(config, side)
        features = {
            name: section.features[name].model_copy(update={"normalize": then.normalize})
            for name, then in getattr(before, side).features.items()
        }
        sides[side] = section.model_copy(update={"features": features})
    return config.model_copy(update=sides)


def _check_apart(output: str, earlier: str) -> None:
    one, other = (f"{os.path.realpath(it) if storage.is_local(it) else it}/" for it in (output, earlier))
    if one.startswith(other) or other.startswith(one):
        raise InputError(
            f"output: a warm start never changes the run that it goes on from, {earlier}. Give a folder "
            "beside that one."
        )
