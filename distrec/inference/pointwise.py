"""A click or rating model, which scores one row of user, item and context at a time."""

from dataclasses import asdict
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from distrec import storage
from distrec.config import Config
from distrec.data.prepared import Prepared
from distrec.embeddings.files import join_parts, map_tables
from distrec.features.layout import UNKNOWN
from distrec.inference.recommender import Fresh
from distrec.inference.seen import write_seen
from distrec.inference.trained import Encoded, TrainedModel
from distrec.inference.weights import TABLES, WEIGHTS, load_weights
from distrec.models import build_model
from distrec.models.scorer import SCORING_ROWS, Scale, Scorer, probabilities
from distrec.sampling.imputation import IMPUTATION, Imputer


class PointwiseModel(TrainedModel):
    block = (8, SCORING_ROWS // 8)

    def __init__(self, config: Config, manifest: dict[str, Any], folder: str) -> None:
        super().__init__(config, folder)
        model = build_model(self.encoder.layout, config.model).eval().requires_grad_(False)
        load_weights(model, folder)
        tables = map_tables(model.table_specs(), f"{folder}/{TABLES}")
        imputer = Imputer.load(self.encoder, folder)
        self.scorer = Scorer(model, tables, Scale(**manifest["scale"]), torch.device("cpu"), imputer)

    @staticmethod
    def gather(config: Config, prepared: Prepared, weights_folder: str, folder: str) -> dict[str, Any]:
        """Write this kind's files into a bundle, and give its part of the manifest."""
        for name in (WEIGHTS, IMPUTATION):
            storage.copy(f"{weights_folder}/{name}", f"{folder}/{name}")
        join_parts(
            build_model(prepared.layout, config.model).table_specs(),
            f"{weights_folder}/{TABLES}",
            f"{folder}/{TABLES}",
        )
        write_seen(prepared.directory, None, f"{folder}/catalogue/seen.arrow")
        return {"scale": asdict(Scale.of(config, prepared.first_labels))}

    def encode(self, rows: pa.Table) -> Encoded:
        codes = self.encoder.encode(self.encoder.read(rows))
        counts = np.count_nonzero(codes == UNKNOWN, axis=0).tolist()
        return Encoded(
            codes, {it.name: counts[it.start] for it in self.encoder.layout.fields if not it.parents}
        )

    def score(self, inputs: np.ndarray) -> np.ndarray:
        return self.reported(self.scorer.score(inputs))

    def represent(self, side: str, rows: pa.Table, fresh: Fresh | None = None) -> np.ndarray:
        """Codes of the full width. A user's row also brings the context, which is else unknown."""
        return np.ascontiguousarray(self.encode(self.catalogues[side].completed(rows)).inputs)

    def all_items(self) -> np.ndarray:
        return self._all_items

    def cross(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        layout = self.encoder.layout
        of_item = np.array([field.side == "item" for field in layout.fields])[layout.field_of_slot]
        codes = ((users * ~of_item)[:, None] + items * of_item).reshape(-1, layout.width)
        for field in layout.fields:
            if field.parents:
                codes[:, field.slots] = self.encoder.derived(field, codes)
        return self.scorer.score(codes).astype(np.float32).reshape(len(users), len(items))

    def reported(self, scores: np.ndarray) -> np.ndarray:
        return probabilities(scores) if self.config.task == "click" else scores

    @cached_property
    def _all_items(self) -> np.ndarray:
        return super().all_items()
