"""The models, in plain torch: one file each, built from `blocks`."""

import torch

from distrec.config import ModelSettings
from distrec.errors import InputError, did_you_mean
from distrec.features.layout import Layout
from distrec.hashing import seed_of
from distrec.models.base import Model
from distrec.models.cccc import CCCC

MODELS: dict[str, type[Model]] = {"cccc": CCCC}


def model_class(name: str) -> type[Model]:
    if name not in MODELS:
        hint = did_you_mean(name, MODELS) or f" Known: {', '.join(MODELS)}."
        raise InputError(f"model.name: there is no model {name!r}.{hint}")
    return MODELS[name]


def build_model(layout: Layout, settings: ModelSettings, seed: int = 0) -> Model:
    """A model whose first weights follow from the seed. The caller's random state is left alone."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed_of("model", seed))
        return model_class(settings.name)(layout, settings)
