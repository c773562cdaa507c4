"""The one config: its keys in `schema`, and how it is read in `loading`."""

from distrec.config.loading import ConfigSource, flattened, load_config, to_yaml, with_settings
from distrec.config.schema import (
    Cluster,
    Config,
    Data,
    Entity,
    Feature,
    ModelSettings,
    Range,
    Sampling,
    Train,
    Tune,
)

__all__ = [
    "Cluster",
    "Config",
    "ConfigSource",
    "Data",
    "Entity",
    "Feature",
    "ModelSettings",
    "Range",
    "Sampling",
    "Train",
    "Tune",
    "flattened",
    "load_config",
    "to_yaml",
    "with_settings",
]
