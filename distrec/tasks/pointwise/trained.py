"""A click or rating model, which scores one row of user, item and context at a time."""

from dataclasses import asdict
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from distrec import storage
from distrec.artifacts.paths import IN_BUNDLE, BundlePaths, StatePaths
from distrec.artifacts.tables import MappedTables, join_tables
from distrec.config import Config
from distrec.evaluation.metrics import probabilities
from distrec.features.layout import EMPTY, UNKNOWN
from distrec.features.parsing.columns import plain_values
from distrec.inference.model import Encoded, TrainedModel
from distrec.inference.recommender import FoldIn
from distrec.inference.seen import write_seen
from distrec.models import build_model
from distrec.models.base import load_weights
from distrec.shards.prepared import Prepared
from distrec.tasks.pointwise.scorer import SCORING_ROWS, Imputer, OutputTransform, Scorer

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

    @staticmethod
    def gather(config: Config, prepared: Prepared, state: StatePaths, folder: BundlePaths) -> dict[str, Any]:
        storage.copy(state.weights, folder.weights)
        storage.copy(state.imputation, folder.imputation)
        join_tables(build_model(prepared.layout, config.model).table_specs(), state.tables, folder.tables)
        write_seen(prepared.interactions, None, folder.seen)
        return {"scale": asdict(OutputTransform.of(config, prepared.first_labels))}

    def encode(self, rows: pa.Table) -> Encoded:
        codes = self.encoder.encode(self.encoder.read(rows))
        counts = np.count_nonzero(codes == UNKNOWN, axis=0).tolist()
        fields = self.encoder.layout.fields
        return Encoded(codes, {field.name: counts[field.start] for field in fields if not field.parents})

    def score(self, inputs: np.ndarray) -> np.ndarray:
        return self.reported(self.scorer.score(inputs))

    def embed(self, side: str, rows: pa.Table, fold_in: FoldIn | None = None) -> np.ndarray:
        """Codes of the full width, with any context that the rows bring."""
        codes = np.ascontiguousarray(self.encode(self.catalogues[side].completed(rows)).inputs)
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
        codes = (users * ~of_item)[:, None] + items * of_item
        for field in layout.given("context"):  # A candidate's own context wins over the user's.
            if (given := items[:, field.start] != _NOT_GIVEN).any():
                codes[:, given, field.slots] = items[given, field.slots]
        codes = codes.reshape(-1, layout.width)
        for field in layout.fields:
            if field.parents:
                codes[:, field.slots] = self.encoder.derived(field, codes)
        return self.scorer.unbounded_score(codes).astype(np.float32).reshape(len(users), len(items))

    def reported(self, scores: np.ndarray) -> np.ndarray:
        return probabilities(scores) if self.config.task == "click" else self.scorer.scale.bounded(scores)

    @cached_property
    def _all_items(self) -> np.ndarray:
        return super().all_items()
