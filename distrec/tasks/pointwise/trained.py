"""A click or rating model, which scores one row of user, item and context at a time."""

import copy
import threading
from collections.abc import Callable, Iterable
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import torch

from distrec import storage
from distrec.artifacts.counters import CounterFiles
from distrec.artifacts.paths import IN_BUNDLE, IN_PREPARED, BundlePaths, StatePaths
from distrec.artifacts.tables import MappedTables, join_tables
from distrec.config import Config
from distrec.config.schema import time_columns
from distrec.evaluation.metrics import probabilities
from distrec.features.counters import CounterEncoder, LiveCounters
from distrec.features.decayed_sums import Events
from distrec.features.layout import EMPTY, UNKNOWN
from distrec.features.parsing.columns import plain_values
from distrec.inference.model import Encoded, TrainedModel
from distrec.inference.recommender import FoldIn
from distrec.inference.seen import write_seen
from distrec.models import build_model
from distrec.models.base import load_weights
from distrec.readers.targets import TargetErrors, event_columns, optional_times, read_events
from distrec.shards.prepared import Prepared
from distrec.tasks.pointwise.scorer import SCORING_ROWS, Imputer, OutputTransform, Scorer

_UPDATING = threading.Lock()
_NOT_GIVEN = EMPTY - 1
"""In place of the code of a context feature that a candidate leaves to the user."""


class PointwiseModel(TrainedModel):
    block = (8, SCORING_ROWS // 8)

    def __init__(self, config: Config, manifest: dict[str, Any], checksums: storage.Checksums) -> None:
        super().__init__(config, manifest, checksums)
        model = build_model(self.encoder.layout, config.model).eval().requires_grad_(False)
        load_weights(model, (folder := BundlePaths(checksums.folder)).weights)
        tables = MappedTables(model.table_specs(), checksums, IN_BUNDLE.tables)
        transform, imputer = OutputTransform(**manifest["scale"]), Imputer.load(self.encoder, folder)
        self.scorer = Scorer(model, tables, transform, torch.device("cpu"), imputer)
        self.counter_files, self._counters = folder.counters, None
        if counters := CounterEncoder.of(self.encoder):
            files = CounterFiles.open(folder.counters)
            self._counters = LiveCounters(counters, files.stored(files.table()))

    def __reduce__(self) -> tuple[Callable, tuple]:
        history = self._counters and self._counters.history
        return (_with_history, (*self.reload, history)) if history else self.reload

    @property
    def scoring_columns(self) -> list[str]:
        return super().scoring_columns + (time_columns(self.config) if self._counters else [])

    def history_columns(self, required: bool = False) -> list[str]:
        if not self._counters:
            return []
        optional = {*self.stored_columns, self.config.data.weight, self.config.data.request}
        return [name for name in event_columns(self._counters.encoder) if not (required and name in optional)]

    def take_history(self, batches: Iterable[pa.Table]) -> None:
        if not self._counters:
            return
        config, counters, errors, events, done = self.config, self._counters.encoder, TargetErrors(), [], 0
        for rows in batches:
            if config.data.weight and config.data.weight not in rows.column_names:
                rows = rows.append_column(
                    config.data.weight, pa.repeat(counters.scale.usual_weight, rows.num_rows)
                )
            numbers, done = np.arange(done, done + rows.num_rows), done + rows.num_rows
            errors.check_targets(config, rows, numbers)
            errors.check_times(config, rows, numbers)
            events.append(read_events(counters, rows, counters.read(rows)))
        errors.raise_any(lambda row: f"row {row + 1:,} of the history")
        if events:
            with _UPDATING:
                self._counters = self._counters.plus(Events.joined(events))

    def after(self, history: Iterable[pa.Table]) -> Self:
        twin, needed = copy.copy(self), set(self.history_columns(required=True))
        twin.take_history(rows for rows in history if rows.num_rows and needed <= set(rows.column_names))
        return twin

    @staticmethod
    def gather(config: Config, prepared: Prepared, state: StatePaths, folder: BundlePaths) -> dict[str, Any]:
        storage.copy(state.weights, folder.weights)
        storage.copy(state.imputation, folder.imputation)
        join_tables(build_model(prepared.layout, config.model).table_specs(), state.tables, folder.tables)
        if any(field.kind == "counter" for field in prepared.layout.fields):
            storage.Checksums.load(prepared.folder).copy(IN_PREPARED.counters, folder.counters)
        write_seen(prepared.interactions, None, folder.seen)
        return {"scale": asdict(OutputTransform.of(config, prepared.first_labels))}

    def encode(self, rows: pa.Table) -> Encoded:
        codes = self.encoder.for_scoring(self.encoder.encode(values := self.encoder.read(rows)))
        if counters := self._counters:
            counters.fill(codes, counters.encoder.values(values), optional_times(self.config, rows))
        counts = np.count_nonzero(codes == UNKNOWN, axis=0).tolist()
        fields = (field for field in self.encoder.layout.fields if field.is_column)
        return Encoded(
            codes,
            {
                field.name: counts[field.start]
                for field in fields
                if field.name not in self.config.training_only
            },
        )

    def score(self, inputs: np.ndarray) -> np.ndarray:
        return self.reported(self.scorer.score(inputs))

    def embed(self, side: str, rows: pa.Table, fold_in: FoldIn | None = None) -> np.ndarray:
        """Codes of the full width, with any context that the rows bring; then the raw values of counters."""
        values = self.encoder.read(self.catalogues[side].completed(rows))
        codes = np.ascontiguousarray(self.encoder.for_scoring(self.encoder.encode(values)))
        if self._counters:
            raw = [self._counters.encoder.values(values), optional_times(self.config, rows).view(np.int64)]
            codes = np.hstack([codes, np.column_stack(raw).view(np.int32)])
        for field in self.encoder.layout.given("context") if side == "item" else ():
            if field.name in rows.column_names:
                missing = plain_values(rows[field.name]).is_null(nan_is_null=True)
                codes[missing.to_numpy(zero_copy_only=False), field.start] = _NOT_GIVEN
            else:
                codes[:, field.start] = _NOT_GIVEN
        return codes

    def all_items(self) -> np.ndarray:
        return self._all_items

    def score_matrix(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        layout = self.encoder.layout
        of_item = np.array([field.side == "item" for field in layout.fields])[layout.field_of_slot]
        raw = {
            field: slice(layout.width + 2 * at, layout.width + 2 * at + 2)
            for at, field in enumerate(self._counters.encoder.columns if self._counters else ())
        }
        if self._counters:  # The time comes last, and is the user's.
            of_item = np.append(of_item, np.repeat([*(field.side == "item" for field in raw), False], 2))
        codes = (users * ~of_item)[:, None] + items * of_item
        for field in layout.given("context"):  # A candidate's own context wins over the user's.
            if (given := items[:, field.start] != _NOT_GIVEN).any():
                for slots in (field.slots, raw.get(field, slice(0))):
                    codes[:, given, slots] = items[given, slots]
        codes, values = np.hsplit(codes.reshape(-1, codes.shape[2]), [layout.width])
        if self._counters:
            values = np.ascontiguousarray(values).view(np.int64)
            self._counters.fill(codes, np.ascontiguousarray(values[:, :-1]), values[:, -1].view(np.float64))
        for field in layout.fields:
            if field.kind in ("cross", "record"):
                codes[:, field.slots] = self.encoder.derived(field, codes)
        return self.scorer.unbounded_score(codes).astype(np.float32).reshape(len(users), len(items))

    def reported(self, scores: np.ndarray) -> np.ndarray:
        return probabilities(scores) if self.config.task == "click" else self.scorer.scale.bounded(scores)

    @cached_property
    def _all_items(self) -> np.ndarray:
        return super().all_items()


def _with_history(load: Callable[..., PointwiseModel], arguments: tuple, history: tuple) -> PointwiseModel:
    """The loaded model is shared within its process, so the history goes to a copy."""
    model = copy.copy(load(*arguments))
    assert model._counters
    model._counters = replace(model._counters, history=history)
    return model
