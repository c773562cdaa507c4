"""The models, in plain torch: one file each, built from `blocks`. The names here are for users' own."""

import importlib
import os
import sys

import torch

from distrec.config import Key, ModelSettings, typed_settings
from distrec.errors import InputError, did_you_mean
from distrec.features.layout import Layout
from distrec.hashing import seed_of
from distrec.models.base import Model
from distrec.models.blocks.batch import Batch
from distrec.models.blocks.fields import Fields
from distrec.models.blocks.lrp import LayerNorm, dot, gate, product
from distrec.models.cccc import ACCM, CCCC
from distrec.models.cccc_plus import CCCCPlus
from distrec.models.dcn_v2 import DCNv2
from distrec.models.wide_deep import NFM, WideDeep

__all__ = [
    "Batch",
    "Fields",
    "Key",
    "LayerNorm",
    "Layout",
    "Model",
    "ModelSettings",
    "dot",
    "gate",
    "product",
]

MODELS: dict[str, type[Model]] = {
    "cccc_plus": CCCCPlus,
    "cccc": CCCC,
    "accm": ACCM,
    "nfm": NFM,
    "wide_deep": WideDeep,
    "dcn_v2": DCNv2,
}


def model_class(name: str) -> type[Model]:
    if ":" in name:
        return _users_class(*name.split(":", 1))
    if name not in MODELS:
        hint = did_you_mean(name, MODELS) or f" Known: {', '.join(MODELS)}, or your own as module:Class."
        raise InputError(f"model.name: there is no model {name!r}.{hint}")
    return MODELS[name]


def build_model(layout: Layout, settings: ModelSettings, seed: int = 0) -> Model:
    """A model whose first weights follow from the seed. The caller's random state is left alone."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed_of("model", seed))
        kind = model_class(settings.name)
        return kind(layout, typed_settings(settings, kind.Settings))


def _users_class(module: str, name: str) -> type[Model]:
    if not all(part.isidentifier() for part in module.split(".")) or module.endswith(".py"):
        raise InputError(f"model.name: {module!r} is not a module. For my_model.py, write my_model:{name}.")
    if os.getcwd() not in sys.path:  # Python puts it there for `python -m`, but not for a command.
        sys.path.append(os.getcwd())
    try:
        kind = getattr(importlib.import_module(module), name, None)
    except ImportError as error:
        raise InputError(
            f"model.name: cannot import {module}: {error}. It must be installed, or in the working folder."
        ) from None
    if not (isinstance(kind, type) and issubclass(kind, Model)):
        raise InputError(f"model.name: {module} has no subclass of distrec.models.Model called {name!r}.")
    return kind
