"""The settings that a sweep searches, and their ranges."""

import json
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from distrec.config import Config, Key, Range, flattened, with_settings
from distrec.config.section import is_under
from distrec.errors import InputError
from distrec.tasks.base import around, task_of
from distrec.tasks.settings import with_model_defaults, with_parent_settings


def check_space(config: Config) -> None:
    """Every end of a range, and every choice, must give a valid config."""
    assert config.tune
    for key, values in config.tune.space.items():
        if is_under(key, Config.keys_with(Key.FIXED_IN_SWEEP)) or key in ("data", "user", "item"):
            raise InputError(f"tune.space: {key} must be the same in all trials.")
        for value in [values.low, values.high] if isinstance(values, Range) else values:
            try:
                with_model_defaults(with_parent_settings(with_settings(config, {key: value})))
            except InputError as error:
                raise InputError(f"tune.space: {key} cannot be {value!r}. {error}") from None


def distributions(config: Config) -> dict[str, BaseDistribution]:
    """Optuna's choices must be plain values, so it gets them as JSON."""
    assert config.tune
    space: dict[str, BaseDistribution] = {}
    for key, values in (config.tune.space or _default_space(config)).items():
        if not isinstance(values, Range):
            space[key] = CategoricalDistribution([json.dumps(choice) for choice in values])
        elif isinstance(value_of(with_model_defaults(with_settings(config, {key: values.low})), key), int):
            space[key] = IntDistribution(int(values.low), int(values.high), values.log)
        else:
            space[key] = FloatDistribution(values.low, values.high, values.log)
    return space


def value_of(config: Config, key: str) -> Any:
    settings = config.model_dump()
    if key in (flat := flattened(settings)):
        return flat[key]
    for name in key.split("."):
        settings = settings.get(name) or {}
    return settings


def _default_space(config: Config) -> dict[str, Range | list]:
    """Around the resolved config's own values, where those follow from the data."""
    task, train = task_of(config), config.train
    learning = {"train.learning_rate": around(train.learning_rate, 4), "train.l2": around(train.l2, 8)}
    space, unsearched = task.search_space(config) | learning, task.model_class(config).unsearched
    return {key: values for key, values in space.items() if values and key not in unsearched}
