"""The one config: its keys in `schema`, and how it is read in `loading`."""

from distrec.config.loading import ConfigSource, load_config, to_yaml
from distrec.config.schema import (
    Cluster,
    Config,
    Data,
    Entity,
    Feature,
    ModelSettings,
    Sampling,
    Train,
)

__all__ = [
    "Cluster",
    "Config",
    "ConfigSource",
    "Data",
    "Entity",
    "Feature",
    "ModelSettings",
    "Sampling",
    "Train",
    "load_config",
    "to_yaml",
]
