"""The config of a stored model or run, which an earlier version may have written."""

from collections.abc import Mapping
from typing import Any

from distrec.config.loading import filled
from distrec.config.schema import Config

# A stored config lists every key. So one that lacks these is older than they are, and had these values.
_BEFORE_THE_KEY = {"train.refit": False}


def stored_config(settings: Mapping[str, Any]) -> Config:
    sides = {
        side: {**section, "features": {name: _stored_feature(it) for name, it in section["features"].items()}}
        for side, section in settings.items()
        if side in ("user", "item", "context")
    }
    return filled(Config.model_validate({**settings, **sides}), _BEFORE_THE_KEY)


def _stored_feature(settings: Mapping[str, Any]) -> Mapping[str, Any]:
    """A vocabulary holds hashes, so one that was made from text as it came can only find such text."""
    return settings if settings["kind"] in ("number", "vector") else {"normalize": False, **settings}
