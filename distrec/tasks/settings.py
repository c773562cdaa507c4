"""The settings that a config leaves open: a parent run's, the model's, and those set by the data."""

import os
from typing import Any

from distrec import storage
from distrec.artifacts.bundle import read_manifest
from distrec.artifacts.warm_start import ParentRun
from distrec.config import Config, Key, ModelSettings, filled, flattened, typed_settings
from distrec.config.section import is_under
from distrec.errors import InputError
from distrec.shards.prepared import Size
from distrec.tasks.base import task_of

LEARNING_RATES = {"adagrad": 0.05, "adam": 0.004}


def with_model_defaults(config: Config) -> Config:
    task = task_of(config)
    config = filled(config, task.model_defaults(config))
    config = filled(config, {"train.learning_rate": LEARNING_RATES[config.train.optimizer]})
    typed = typed_settings(config.model, task.model_class(config).Settings)
    # Another built-in model's keys are dropped, so that one config can try several models.
    for key in typed.model_extra or ():
        if not any(key in model.Settings.model_fields for model in task.models.values()):
            raise InputError(f"model: {typed.refusal_of(key)}")
    # The config keeps plain values, so that a data task can unpickle it without the model's module.
    declared = type(typed).model_fields.keys()
    kept = (typed.model_fields_set & declared) | (declared - ModelSettings.model_fields.keys())
    return config.model_copy(update={"model": ModelSettings(**typed.model_dump(include=kept))})


def settings_with(config: Config, flags: Key) -> dict[str, Any]:
    """By dotted key, the values of those that have any of the flags, the model's own included."""
    model = typed_settings(config.model, task_of(config).model_class(config).Settings)
    keys = (*Config.keys_with(flags), *(f"model.{key}" for key in model.keys_with(flags)))
    unused = config.unused_keys
    dumped = config.model_dump(exclude=unused) | {"model": model.model_dump(exclude=unused["model"])}
    return {key: value for key, value in flattened(dumped).items() if is_under(key, keys)}


def resolve(config: Config, size: Size, on_gpus: bool | None = None) -> Config:
    """`on_gpus` is for a resumed run, which keeps the defaults of the hardware that it began on."""
    config = with_model_defaults(config)
    return task_of(config).with_data_defaults(config, size, config.on_gpus if on_gpus is None else on_gpus)


def with_parent_settings(config: Config) -> Config:
    """The config with the parent run's settings as its defaults. Stops if it describes another model."""
    if not config.train.warm_start:
        return config
    parent = ParentRun.open(config.train.warm_start)
    _check_apart(config.output, parent.path)
    before = read_manifest(parent.model)[1]
    inherited = {
        f"{section}.{key}": value
        for section, settings in before.model_dump(exclude=before.unused_keys).items()
        for key, value in (settings.items() if isinstance(settings, dict) else ())
        if is_under(f"{section}.{key}", Config.keys_with(Key.INHERITED))
    }
    config = filled(config, inherited | {"train.epochs": 1})  # More only overfit the one day.
    old, new = _fixed(before), _fixed(config)
    for key in old | new:
        if old.get(key) != new.get(key):
            raise InputError(
                f"train.warm_start: {key} is {old.get(key, 'not set')} in {parent.path}, and "
                f"{new.get(key, 'not set')} here. To change it, train without a warm start."
            )
    return _in_order_of(before, config)


def _fixed(config: Config) -> dict[str, Any]:
    settings = settings_with(config, Key.FIXED_IN_WARM_START)
    settings["data.logged_negatives"] = config.data.logged_negatives.get("train", 1)
    for side in ("user", "item", "context"):
        for name, feature in getattr(config, side).features.items():
            settings[f"{side}.features.{name}"] = feature.kind
    return settings


def _in_order_of(before: Config, config: Config) -> Config:
    """A field's place follows from the order of the features, which means nothing to the user.

    Its text is read as it was, or the parent's vocabulary would not find it.
    """
    sides = {}
    for side in ("user", "item", "context"):
        section = getattr(config, side)
        features = {
            name: section.features[name].model_copy(update={"normalize": feature.normalize})
            for name, feature in getattr(before, side).features.items()
        }
        sides[side] = section.model_copy(update={"features": features})
    return config.model_copy(update=sides)


def _check_apart(output: str, parent: str) -> None:
    paths = (output, parent)
    one, other = (f"{os.path.realpath(path) if storage.is_local(path) else path}/" for path in paths)
    if one.startswith(other) or other.startswith(one):
        raise InputError(
            f"output: a warm start never changes the run that it goes on from, {parent}. Give a folder "
            "beside that one."
        )
