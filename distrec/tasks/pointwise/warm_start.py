"""Saving the optimiser's state for the next run, and starting from a parent run's in grown tables."""

from dataclasses import replace

import numpy as np
import torch

from distrec import storage
from distrec.artifacts.bundle import reading_bundle
from distrec.artifacts.encoder import load_layout
from distrec.artifacts.paths import IN_PREPARED, IN_STATE, HandoverPaths
from distrec.artifacts.tables import gather_rows
from distrec.artifacts.warm_start import ParentRun, RunChain
from distrec.config import Config
from distrec.embeddings.tables import LocalShard, Tables
from distrec.errors import InputError
from distrec.features.layout import Field
from distrec.models import build_model
from distrec.models.base import Model
from distrec.models.blocks.fields import Fields
from distrec.shards.prepared import Prepared
from distrec.training.checkpoints import BUFFER, Job, Position, read_replicated
from distrec.training.optimiser import STATE_KINDS, DenseOptimiser


class WarmStart:
    """What is not taken over keeps the first value that any new model's would have."""

    def __init__(self, config: Config, prepared: Prepared, parent: ParentRun) -> None:
        self._parent, self._origins = parent, prepared.origins()
        self._state = parent.checkpoint or parent.handover.state
        with reading_bundle(parent.path):
            self._layout = load_layout(parent.model.encoder)
        self._model = build_model(self._layout, config.model)
        parameters = dict(self._model.named_parameters())
        expected = {f"{kind} {name}": value for kind in STATE_KINDS for name, value in parameters.items()}
        with reading_bundle(parent.path):
            self._saved = read_replicated(self._state, expected)

    def fill(self, model: Model, optimiser: DenseOptimiser, tables: Tables, rows_per_step: float) -> None:
        with reading_bundle(self._parent.path):
            for key, target in optimiser.tensors().items():
                self._fill_replicated(model, key, target)
            for name in model.state_dict().keys() & dict(model.named_buffers()).keys():
                model.get_buffer(name).copy_(self._saved[BUFFER.format(name)])
            for shard in tables.local_shards():
                self._fill_shard(shard, self._layout.fields[shard.spec.field.index])
                # The loss is a mean, so a row's gradients are smaller in a larger batch.
                shard.accumulator.mul_((self._parent.chain.rows_per_step / rows_per_step) ** 2)
        self._parent.check_unchanged()

    def _fill_replicated(self, model: Model, key: str, target: torch.Tensor) -> None:
        kind, name = key.split(" ", 1)
        owner = name.rpartition(".")[0]
        module, source = model.get_submodule(owner), self._saved[key].to(target.device)
        if isinstance(module, Fields):
            for field in module.fields:
                rows = target[module.rows_of(field)]
                before = source[self._model.get_submodule(owner).rows_of(field)]  # type: ignore[operator]
                origins = torch.from_numpy(self._origins[field.index][: len(rows)]).to(rows.device)
                taken = origins != 0 if kind in ("values", "average") else origins > 0
                taken[0] = True
                rows[taken] = before[origins[taken].abs()]
        elif source.shape == target.shape:
            target.copy_(source)
        elif source.numel():  # It has none if a vector was missing from all of the parent's rows.
            raise InputError(f"train.warm_start: the model's {name} changes its shape as the data grows.")

    def _fill_shard(self, shard: LocalShard, before: Field) -> None:
        origins = self._origins[before.index][shard.start :][: len(shard.rows)]
        if not before.large:
            return self._fill_from_replicated(shard, before, origins)
        tables, index = self._state.tables, before.index
        rows = tables.rows(index) if self._parent.checkpoint else self._parent.model.tables.joined(index)
        gather_rows(shard.rows, np.where(origins, np.abs(origins), -1), before.size, rows)
        kept = np.where(origins > 0, origins, -1)
        gather_rows(shard.accumulator, kept, before.size, tables.accumulator(index))

    def _fill_from_replicated(self, shard: LocalShard, before: Field, origins: np.ndarray) -> None:
        """A field that has outgrown the replicated table takes its rows along."""
        saved, spec = self._saved, shard.spec
        for name, module in self._model.named_modules():
            if isinstance(module, Fields) and before in module.fields and module.dim == spec.dim:
                vectors, weights = saved[f"average {name}.vectors"], saved[f"average {name}.weights"]
                rows = torch.cat([vectors, weights / spec.weight_unit], 1)
                carried = rows[module.rows_of(before)][np.abs(origins[origins != 0])]
                shard.rows[origins != 0, : spec.dim + 1] = carried.to(shard.rows.device)


def save_warm_start_state(job: Job, position: Position, folder: HandoverPaths) -> bool:
    """The tables' rows are left out, since the model has them."""
    storage.Checksums.load(job.prepared.folder).copy(IN_PREPARED.handover, folder)
    state = storage.Checksums.load(best := job.folder.state(position.best))
    names = [IN_STATE.replicated, *map(IN_STATE.tables.accumulator, storage.names_in(best.tables))]
    storage.map_requests(lambda name: state.copy(name, folder.state.entry(name)), names, folder)
    trained_chain(job, position).save(folder)
    storage.seal(folder)
    return True


def trained_chain(job: Job, position: Position) -> RunChain:
    """With the steps that led to the job's best state."""
    chain, rows = RunChain.load(job.prepared.folder.handover), job.prepared.rows("train")
    if not position.best_epoch:
        return chain
    before, steps = job.prepared.parent, -(-rows // job.config.train.batch_size)
    total = (before.chain.steps if before else 0) + position.best_epoch * steps
    return replace(chain, steps=total, rows_per_step=rows / steps)
