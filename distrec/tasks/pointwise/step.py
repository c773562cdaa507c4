"""One training step: collating its inputs on the host, then the loss and the update on the device."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from distrec.artifacts.paths import IN_STATE
from distrec.config import Config
from distrec.distributed import Workers
from distrec.embeddings import build_tables
from distrec.embeddings.tables import RowWiseAdagrad, TableSpec, initialise, start_from
from distrec.features.layout import Layout
from distrec.models import MODELS, build_model
from distrec.models.blocks.batch import Batch, Fetched, Noise, fetch_wanted, to_device, wanted_rows
from distrec.models.blocks.field_embeddings import CounterNumbers
from distrec.prepare.pretrained import read_pretrained
from distrec.sampling import RAMP_STAGES, Sampler, stage_at
from distrec.shards.batches import BatchPlan
from distrec.shards.prepared import Prepared
from distrec.shards.rows import EncodedRows, first_rows
from distrec.tasks.pointwise.scorer import Imputer, OutputTransform, Scorer, importance, local_rows
from distrec.tasks.pointwise.warm_start import WarmStart
from distrec.training.checkpoints import State, buffers_of
from distrec.training.devices import Cpu, Device, Gpu
from distrec.training.optimiser import DenseOptimiser

# Relevance is estimated on one row for this many that a stage trains on, within these bounds.
ROWS_PER_PROBE_ROW, MIN_PROBE_ROWS, MAX_PROBE_ROWS = 96, 512, 16_384
EPSILON_ROWS = 0.2
# The running average counts the earlier steps as up to this many runs. The newest rows deserve a lead,
# and a refit on random ones only their share.
REMEMBERED_RUNS, REMEMBERED_BY_RANDOM_REFIT = 3, 16


@dataclass(frozen=True)
class Collator:
    """The host's part of a step. It needs no weights, so it can be done ahead, in other threads."""

    layout: Layout
    specs: list[TableSpec]
    imputer: Imputer
    sampler: Sampler
    first_position: int
    """Of this worker's rows in the global batch."""
    batch_weight: float
    few_shapes: bool
    """Whether to pad what differs in length from batch to batch."""
    lane_starts: np.ndarray | None
    """Given if the loss compares the rows of a request: where this worker's lanes begin in its batch."""

    def arrays(self, rows: EncodedRows, step: int) -> list[np.ndarray]:
        """The codes after sampling, the labels, the weights, the lists, and then what `wanted_rows` gives."""
        codes = self.imputer(rows.codes)
        lists = np.arange(len(rows), dtype=np.int32)
        if self.lane_starts is not None:  # A list is a run of one request's rows, named by its first.
            begins = (np.diff(rows.requests, prepend=0) != 0) | (rows.requests == 0)
            begins[self.lane_starts] = True
            lists = np.maximum.accumulate(lists * begins)
        positions = self.first_position + lists  # A list's rows lose the same fields, and so stay comparable.
        hidden = self.sampler.hidden(step, positions)
        wanted = wanted_rows(self.specs, codes, self.few_shapes)
        shown = self.layout.hide(codes, hidden)
        self.sampler.make_ids_new(shown, step, positions)
        return [shown, rows.labels, rows.weights / self.batch_weight, lists, *wanted]


def click_loss(
    outputs: Tensor, labels: Tensor, weights: Tensor, scale: OutputTransform, workers: Workers
) -> Tensor:
    """Log loss for each head, from outputs [heads, B] and weights that sum to about one over all workers."""
    logits = outputs + scale.centre
    return F.binary_cross_entropy_with_logits(logits, labels.expand_as(logits), reduction="none") @ weights


def listwise_loss(logits: Tensor, labels: Tensor, weights: Tensor, lists: Tensor) -> Tensor:
    """The cross entropy of each click against the others' probabilities in its list.

    True probabilities minimise this as they do the log loss, so the model stays calibrated (Bai et al.,
    "Regression Compatible Listwise Objectives for Calibrated Ranking with Binary Relevance").
    """
    logs = F.logsigmoid(logits)
    totals = torch.zeros_like(logs).index_add(0, lists, logs.exp() * weights)
    return (totals.index_select(0, lists).clamp(min=1e-30).log() - logs - weights.clamp(min=1e-30).log()) @ (
        labels * weights
    )


def rating_loss(
    outputs: Tensor, labels: Tensor, weights: Tensor, scale: OutputTransform, workers: Workers
) -> Tensor:
    """RMSE for each head, in units of the labels' deviation."""
    local = (outputs - (labels - scale.centre) / scale.spread).square() @ weights
    # A mean of the workers' roots is not the root of their mean, so the root is taken of the global sum.
    root = (workers.all_reduce(local.detach().clone()) + 1e-12).sqrt()
    return (local + local.detach()) / (2 * root)


# Each is one worker's part of the loss. The parts' gradients add up to the global batch's.
LOSSES = {"click": click_loss, "rating": rating_loss}


class SparseL2:
    """L2 for the large tables, whose rows are touched only when they occur.

    Sharing an epoch's penalty among a row's occurrences gives the same objective as penalising every row at
    every step. A rare ID thus pays far more for each occurrence, as it does in a dense table.
    """

    def __init__(
        self,
        l2: float,
        steps: float,
        specs: list[TableSpec],
        occurrences: dict[str, np.ndarray],
        device: torch.device,
    ) -> None:
        self._specs = specs
        self._by_row = {
            name: to_device(np.float32(2 * l2 * steps) * (counts > 0) / counts.clip(min=1), device)
            for name, counts in occurrences.items()
        }

    def gradients(self, fetched: dict[str, Fetched]) -> list[Tensor]:
        """For each table, the fetched rows' gradients from the loss, plus those of their penalty."""
        gradients = []
        for spec in self._specs:
            table = fetched[spec.field.name]
            rows = table.rows.detach()
            penalty = self._by_row[spec.field.name].index_select(0, table.codes)
            penalty = penalty if table.uses is None else penalty * table.uses
            gradient = torch.zeros_like(rows) if table.rows.grad is None else table.rows.grad
            gradient.addcmul_(rows, penalty[:, None])
            gradient[:, spec.dim].addcmul_(rows[:, spec.dim], penalty, value=spec.weight_unit**2 - 1)
            gradients.append(gradient)
        return gradients


class TrainStep:
    """One worker's model, tables and optimiser, and the step that trains them."""

    def __init__(self, config: Config, prepared: Prepared, workers: Workers) -> None:
        """The config must have been resolved."""
        train, device = config.train, workers.device
        self.epochs, self.layout, self._workers = train.epochs, prepared.layout, workers
        blocks = prepared.parts["train"]
        self.plan = BatchPlan(blocks, self.layout, train.batch_size, train.seed, workers.rank, workers.count)

        self.model = build_model(self.layout, config.model, train.seed).to(device)
        # The loss is a mean, so this epsilon gives one row's evidence the same step at any batch size.
        optimiser = RowWiseAdagrad(train.table_learning_rate, EPSILON_ROWS * self.plan.steps / self.plan.rows)
        self.tables = build_tables(self.model.table_specs(), optimiser, workers, self.plan.local_size)
        initialise(self.tables, train.seed)
        for field in self.layout.ids:
            for codes, vectors in read_pretrained(prepared.folder.pretrained(field.side)):
                start_from(self.tables, field, torch.from_numpy(codes), torch.from_numpy(vectors))
        self.optimiser = DenseOptimiser(self.model, self.model.l2_shares(), train, workers)
        self._steps_before, self._remembered, rows_per_step = 0, 0, self.plan.rows / self.plan.steps
        if parent := prepared.parent:
            self._steps_before = parent.chain.steps
            newest = not parent.checkpoint or (config.data.time and config.data.holdout == "rows")
            runs = REMEMBERED_RUNS if newest else REMEMBERED_BY_RANDOM_REFIT
            self._remembered = min(self._steps_before, runs * self.epochs * self.plan.steps)
            scale = rows_per_step if train.epochs else parent.chain.rows_per_step
            WarmStart(config, prepared, parent).fill(self.model, self.optimiser, self.tables, scale)
        elif counters := [module for module in self.model.modules() if isinstance(module, CounterNumbers)]:
            sample = to_device(first_rows(blocks, MAX_PROBE_ROWS).codes, device)
            for module in counters:
                module.fit(sample)
        self.imputer = Imputer.fit(config, prepared)
        transform = OutputTransform.of(config, prepared.first_labels)
        self.scorer = Scorer(self.model, self.tables, transform, device, self.imputer)

        self.sampler = Sampler(self.layout, config.sampling, train.seed)
        self._importance = partial(importance, self.scorer, self.layout, self._probe(), workers)

        self._loss = LOSSES[config.task]
        self._listwise = train.listwise if config.data.request and config.task == "click" else 0
        self._head_weights = torch.tensor(self.model.head_weights, device=device)
        self._noise = Noise(train.seed, self.plan.first_position, device)
        lap = (self.plan.rows + prepared.size.earlier_rows) / rows_per_step
        self._penalty = SparseL2(train.l2, lap, self.tables.specs, prepared.occurrences(), device)

        on_gpu, weight = device.type == "cuda", prepared.labels.weight / self.plan.steps
        self.in_bfloat16 = on_gpu and torch.cuda.is_bf16_supported(including_emulation=False)
        # Sharded tables wait for the host, and a user's model may do in Python what a replay would leave out.
        replay = on_gpu and workers.count == 1 and config.model.name in MODELS
        specs, first = self.tables.specs, self.plan.first_position
        self._collator = Collator(
            self.layout,
            specs,
            self.imputer,
            self.sampler,
            first,
            weight,
            replay,
            self.plan.lane_starts if self._listwise else None,
        )
        self.device: Device = Gpu(self._learn, device, replay) if on_gpu else Cpu(self._learn)

    def enter_stage(self, stage: int) -> None:
        self.sampler.enter_stage(stage, self._importance)

    def collate(self, rows: EncodedRows, step: int) -> Any:
        """The inputs of `step`, from this worker's rows of that global batch. Its stage must have begun."""
        schedule = self.optimiser.schedule(self._steps_before + step, self._remembered + step)
        scalars = np.array([*schedule, self._noise.random_key(step)], np.float32)
        return self.device.send([scalars, *self._collator.arrays(rows, step)])

    def step(self, inputs: Any, step: int) -> Tensor:
        """Returns this worker's part of the prediction's loss."""
        if not self.model.training:
            self.model.train()
        return self.device.run(inputs)

    def _learn(self, inputs: list[Tensor]) -> Tensor:
        (rate, share, random_key), codes, labels, weights, lists, *wanted = inputs
        fetched = fetch_wanted(self.tables, wanted)
        for table in fetched.values():
            table.rows.requires_grad_()
        self._noise.begin(random_key)
        with torch.autocast(codes.device.type, torch.bfloat16, self.in_bfloat16, cache_enabled=False):
            outputs = self.model.heads(Batch(codes, fetched, self._noise))
        losses = self._loss(outputs.float(), labels, weights, self.scorer.scale, self._workers)
        total = losses @ self._head_weights
        if self._listwise:
            logits = outputs[0].float() + self.scorer.scale.centre
            total = total + self._listwise * listwise_loss(logits, labels, weights, lists)
        total.backward()

        self.tables.update(self._penalty.gradients(fetched))
        self.optimiser.update(rate, share)
        return losses[0].detach()

    def stage_at(self, step: int) -> int:
        """Of adaptive sampling. A warm start is past its ramp."""
        if self._steps_before:
            return RAMP_STAGES + step // self.plan.steps
        return stage_at(step, self.plan.steps, self.epochs)

    def state(self) -> State:
        replicated = self.optimiser.tensors() | buffers_of(self.model)
        return State(replicated, {IN_STATE.tables: self.tables}, samplers={"sampler": self.sampler})

    def _probe(self) -> EncodedRows:
        """This worker's shard of a random sample of the training rows."""
        stage_rows = self.plan.rows * min(self.epochs, RAMP_STAGES) // RAMP_STAGES
        count = min(max(stage_rows // ROWS_PER_PROBE_ROW, MIN_PROBE_ROWS), MAX_PROBE_ROWS)
        return local_rows(first_rows(self.plan.blocks, count), self.layout, self._workers)
