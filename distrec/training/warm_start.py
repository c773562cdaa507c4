"""Starting from an earlier run's weights and optimiser state, in tables that have grown since."""

import numpy as np
import safetensors.torch
import torch

from distrec import storage
from distrec.config import Config
from distrec.data.handover import STATE, Earlier
from distrec.data.prepared import Prepared
from distrec.embeddings.files import gather_rows
from distrec.embeddings.tables import Part, Tables
from distrec.errors import InputError
from distrec.features.encoder import load_layout
from distrec.features.layout import Field
from distrec.inference.trained import reading_bundle
from distrec.inference.weights import TABLES
from distrec.models import build_model
from distrec.models.base import Model
from distrec.models.blocks.fields import Fields
from distrec.training.optimiser import DenseOptimiser
from distrec.training.state import BUFFER, REPLICATED


class WarmStart:
    """What is not taken over keeps the first value that any new model's would have."""

    def __init__(self, config: Config, prepared: Prepared, earlier: Earlier) -> None:
        self._earlier, self._origins = earlier, prepared.origins()
        self._state = earlier.checkpoint or f"{earlier.handover}/{STATE}"
        with reading_bundle(earlier.path):
            self._layout = load_layout(f"{earlier.model}/encoder")
            self._saved = safetensors.torch.load(storage.read_bytes(f"{self._state}/{REPLICATED}"))
        self._model = build_model(self._layout, config.model)

    def fill(self, model: Model, optimiser: DenseOptimiser, tables: Tables, rows_per_step: float) -> None:
        with reading_bundle(self._earlier.path):
            for kind, values in optimiser.tensors().items():
                self._fill_replicated(model, kind, values)
            for name in model.state_dict().keys() & dict(model.named_buffers()).keys():
                model.get_buffer(name).copy_(self._saved[BUFFER.format(name)])
            for part in tables.parts():
                self._fill_part(part, self._layout.fields[part.spec.field.index])
                # The loss is a mean, so a row's gradients are smaller in a larger batch.
                part.squares.mul_((self._earlier.lineage.rows_per_step / rows_per_step) ** 2)
        self._earlier.check_unchanged()

    def _fill_replicated(self, model: Model, kind: str, values: torch.Tensor) -> None:
        earlier = _by_parameter(self._model, self._saved[kind])
        for name, target in _by_parameter(model, values).items():
            owner = name.rpartition(".")[0]
            module, source = model.get_submodule(owner), earlier[name].to(target.device)
            if isinstance(module, Fields):
                for field in module.fields:
                    own = target[module.rows_of(field)]
                    before = source[self._model.get_submodule(owner).rows_of(field)]  # type: ignore[operator]
                    origins = torch.from_numpy(self._origins[field.index][: len(own)]).to(own.device)
                    taken = origins != 0 if kind in ("values", "average") else origins > 0
                    taken[0] = True
                    own[taken] = before[origins[taken].abs()]
            elif source.shape == target.shape:
                target.copy_(source)
            elif source.numel():  # It has none if a vector was missing from every earlier row.
                raise InputError(f"train.warm_start: the model's {name} changes its shape as the data grows.")

    def _fill_part(self, part: Part, before: Field) -> None:
        origins = self._origins[before.index][part.start :][: len(part.rows)]
        if not before.large:
            return self._fill_from_replicated(part, before, origins)
        parts, joined = (
            f"{self._state}/{TABLES}/{before.index}",
            f"{self._earlier.model}/{TABLES}/{before.index}.npy",
        )
        rows = f"{parts}/rows" if self._earlier.checkpoint else joined
        gather_rows(part.rows, np.where(origins, np.abs(origins), -1), before.size, rows)
        gather_rows(part.squares, np.where(origins > 0, origins, -1), before.size, f"{parts}/squares")

    def _fill_from_replicated(self, part: Part, before: Field, origins: np.ndarray) -> None:
        """A field that has outgrown the replicated table takes its rows along."""
        averages, spec = _by_parameter(self._model, self._saved["average"]), part.spec
        for name, module in self._model.named_modules():
            if isinstance(module, Fields) and before in module.fields and module.dim == spec.dim:
                rows = torch.cat(
                    [averages[f"{name}.vectors"], averages[f"{name}.weights"] / spec.weight_unit], 1
                )
                found = rows[module.rows_of(before)][np.abs(origins[origins != 0])]
                part.rows[origins != 0, : spec.dim + 1] = found.to(part.rows.device)


def _by_parameter(model: Model, values: torch.Tensor) -> dict[str, torch.Tensor]:
    """Views of a flat vector, as the optimiser lays the parameters out in it."""
    shapes = {name: parameter.shape for name, parameter in model.named_parameters()}
    if sum(shape.numel() for shape in shapes.values()) != len(values):
        raise InputError("train.warm_start: the model's class has other parameters than it had then.")
    parts = values.split([shape.numel() for shape in shapes.values()])
    return {name: part.view(shape) for (name, shape), part in zip(shapes.items(), parts, strict=True)}
