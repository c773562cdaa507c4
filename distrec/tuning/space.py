"""The settings that a sweep searches, and their ranges."""

import json
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from distrec.config import Config, Range, flattened, with_settings
from distrec.errors import InputError
from distrec.training.continuing import continuing
from distrec.training.defaults import with_model_defaults

# With any of these changed, trials would be judged on different rows, or not run as the sweep planned.
_FIXED: tuple[str, ...] = (
    "task",
    "output",
    "cluster",
    "tune",
    "train.device",
    "user.id",
    "item.id",
    "train.warm_start",
    "train.refit",
)
_FIXED += tuple(
    f"data.{key}"
    for key in ("train", "dates", "valid", "test", "label", "time", "weight", "holdout", "logged")
)


def default_space(config: Config) -> dict[str, Range | list]:
    """Around the resolved config's own values, where those follow from the data."""

    def around(value: float, factor: float) -> Range | None:
        return (
            Range(low=float(f"{value / factor:.2g}"), high=float(f"{value * factor:.2g}"), log=True)
            if value
            else None
        )

    model, train, name = config.model, config.train, config.model.name
    learning = {"train.learning_rate": around(train.learning_rate, 4), "train.l2": around(train.l2, 8)}
    noise = {"model.dropout": Range(low=0, high=0.5)}
    if config.task == "ranking":
        solved = {
            "model.confidence": around(model.confidence, 4),
            "model.ridge": around(model.ridge, 3),
            "model.pull": around(model.pull, 2),
            "model.half_life": around(model.half_life, 5),
        }
        rebuilt = noise | {"model.reconstruction": around(model.reconstruction, 10)}
        parts = {"als": solved, "dcf": solved | rebuilt, "autorec": noise | learning}
        space = parts.get(name, solved | rebuilt | learning)
    else:
        space = {
            "sampling.max_ratio": Range(low=0, high=0.5) if config.sampling.strategy != "none" else None,
            "model.gamma": None if name in ("nfm", "wide_deep", "dcn_v2") else Range(low=0, high=1),
            **noise,
            **learning,
        }
    return {key: it for key, it in space.items() if it}


def check_space(config: Config) -> None:
    """Every end of a range, and every choice, must give a valid config."""
    assert config.tune
    for key, values in config.tune.space.items():
        if key.startswith(_FIXED) or key in ("data", "user", "item"):
            raise InputError(f"tune.space: {key} must be the same in all trials.")
        for value in [values.low, values.high] if isinstance(values, Range) else values:
            try:
                with_model_defaults(continuing(with_settings(config, {key: value})))
            except InputError as error:
                raise InputError(f"tune.space: {key} cannot be {value!r}. {error}") from None


def distributions(config: Config) -> dict[str, BaseDistribution]:
    """Optuna's choices must be plain values, so it gets them as JSON."""
    assert config.tune
    found: dict[str, BaseDistribution] = {}
    for key, it in (config.tune.space or default_space(config)).items():
        if not isinstance(it, Range):
            found[key] = CategoricalDistribution([json.dumps(choice) for choice in it])
        elif isinstance(value_of(with_settings(config, {key: it.low}), key), int):
            found[key] = IntDistribution(int(it.low), int(it.high), it.log)
        else:
            found[key] = FloatDistribution(it.low, it.high, it.log)
    return found


def value_of(config: Config, key: str) -> Any:
    settings = config.model_dump()
    if key in (flat := flattened(settings)):
        return flat[key]
    for name in key.split("."):
        settings = settings.get(name) or {}
    return settings
