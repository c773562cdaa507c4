"""The one config: its keys in `schema` and the sections that it names, and how it is read in `loading`."""

from distrec.config.inputs import Data, Entity, Feature
from distrec.config.learning import Cluster, ModelSettings, Range, Sampling, Train, Tune
from distrec.config.loading import (
    ConfigSource,
    filled,
    flattened,
    load_config,
    stored_config,
    to_yaml,
    typed_settings,
    with_settings,
)
from distrec.config.schema import Config
from distrec.config.section import Key

__all__ = [
    "Cluster",
    "Config",
    "ConfigSource",
    "Data",
    "Entity",
    "Feature",
    "Key",
    "ModelSettings",
    "Range",
    "Sampling",
    "Train",
    "Tune",
    "filled",
    "flattened",
    "load_config",
    "stored_config",
    "to_yaml",
    "typed_settings",
    "with_settings",
]
