"""What the training loop, sampling and scoring ask of a model, and the file of its weights."""

from typing import Any, ClassVar

import safetensors.torch
import torch
from torch import nn

from distrec import storage
from distrec.config import ModelSettings
from distrec.embeddings.tables import TableSpec
from distrec.models.blocks.batch import Batch
from distrec.models.blocks.field_embeddings import LargeField
from distrec.models.blocks.fields import Fields


class Configurable:
    """What any model says about its part of the config."""

    Settings: ClassVar[type[ModelSettings]] = ModelSettings
    """Subclass this to add keys under `model`."""
    defaults: ClassVar[dict[str, Any]] = {}
    """Its own defaults for keys of the config, such as {"model.dim": 16}."""
    unsearched: ClassVar[tuple[str, ...]] = ()
    """Keys in the task's default search space that have no effect on it."""


class Model(nn.Module, Configurable):
    """Built as `Model(layout, settings)`. Its outputs are relative to the training labels' mean."""

    prior: ClassVar[float] = 10.0
    """The default L2 weight times the training rows: a prior of fixed strength, however many there are."""
    layers_share_of_l2: ClassVar[float] = 0.05
    """For all but the fields' tables. In full, L2 can silence layers before the vectors say anything."""
    counts_by_default: ClassVar[bool] = False
    """Whether it gets counters where the config has no `counters` section."""
    head_weights: tuple[float, ...] = (1.0,)
    """Each head's weight in the loss."""

    def forward(self, batch: Batch) -> torch.Tensor:
        """Outputs [B] or [heads, B]. The first head is the prediction; only training needs others."""
        raise NotImplementedError

    def heads(self, batch: Batch) -> torch.Tensor:
        return self(batch).reshape(-1, len(batch))

    def l2_shares(self) -> list[float]:
        """For each of `parameters()`."""
        fields = [module for module in self.modules() if isinstance(module, Fields)]
        tables = {id(table) for module in fields for table in module.parameters(False)}
        return [1.0 if id(tensor) in tables else self.layers_share_of_l2 for tensor in self.parameters()]

    def table_specs(self) -> list[TableSpec]:
        return [module.spec for module in self.modules() if isinstance(module, LargeField)]


def save_weights(model: nn.Module, path: str) -> None:
    weights = {name: value.detach().cpu().clone() for name, value in model.state_dict().items()}
    storage.write_bytes(path, safetensors.torch.save(weights))


def load_weights(model: nn.Module, path: str) -> None:
    """A buffer that the file is too old to have keeps its first value, which must then change nothing."""
    stored = model.state_dict()
    buffers = {name: buffer for name, buffer in model.named_buffers() if name in stored}
    model.load_state_dict(buffers | safetensors.torch.load(storage.read_bytes(path)))
