"""The config of a stored model or run, which an earlier version may have written."""

from collections.abc import Mapping
from typing import Any

from distrec.config.loading import filled
from distrec.config.schema import Config

# A stored config lists every key. So one that lacks these is older than they are, and had these values.
_BEFORE_THE_KEY = {"train.refit": False}


def stored_config(settings: Mapping[str, Any]) -> Config:
    return filled(Config.model_validate(settings), _BEFORE_THE_KEY)
