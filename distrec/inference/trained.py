"""A trained model, as `distrec.load` returns it."""

import shutil
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow as pa

from distrec import storage
from distrec.config import Config
from distrec.data.reading import batch_rows
from distrec.data.sources import input_columns
from distrec.errors import InputError, did_you_mean
from distrec.features.encoder import Encoder
from distrec.inference.bundle import MANIFEST, read_bundle
from distrec.models.scorer import SCORING_ROWS, Scorer, probabilities


class TrainedModel:
    def __init__(self, encoder: Encoder, scorer: Scorer) -> None:
        self.encoder, self.scorer = encoder, scorer

    @property
    def config(self) -> Config:
        return self.encoder.config

    def predict(self, rows: Any, absent: Collection[str] = ()) -> np.ndarray:
        """One score for each row of an Arrow table or a data frame: a click's probability, or a rating.

        A feature that is neither a column nor in a stored side table is an error, unless `absent` names it.
        """
        if isinstance(rows, list):
            return self._predict_dicts(rows, absent)
        table, size = self._as_table(rows), batch_rows(self.config)
        for name in self.required_columns(absent):
            if name not in table.schema.names:
                cure = f" To score without it, pass absent=[{name!r}]." * (name in self.config.features)
                raise InputError(f"The rows have no column {name!r}.{cure}")
        batches = (table.slice(start, size) for start in range(0, table.num_rows, size))
        scores = [self.score(self.encoder.encode(self.encoder.read(batch))) for batch in batches]
        return np.concatenate([np.empty(0), *scores])

    def required_columns(self, absent: Collection[str] = ()) -> list[str]:
        for name in absent:
            if name not in self.config.features:
                raise InputError(f"{name!r} is not a feature.{did_you_mean(name, self.config.features)}")
        optional = self.encoder.stored_columns | set(absent)
        return [name for name in input_columns(self.config) if name not in optional]

    def score(self, codes: np.ndarray) -> np.ndarray:
        batches = (codes[start : start + SCORING_ROWS] for start in range(0, len(codes), SCORING_ROWS))
        scores = np.concatenate([self.scorer.score(batch) for batch in batches])
        return probabilities(scores) if self.config.task == "click" else scores

    def _predict_dicts(self, rows: list[dict], absent: Collection[str]) -> np.ndarray:
        """Rows with the same keys go together, so that each brings its own features or takes stored ones."""
        places, scores = defaultdict(list), np.empty(len(rows))
        for place, row in enumerate(rows):
            places[tuple(name for name in input_columns(self.config) if name in row)].append(place)
        for names, own in places.items():
            scores[own] = self.predict({name: [rows[place][name] for place in own] for name in names}, absent)
        return scores

    def _as_table(self, rows: Any) -> pa.Table:
        if isinstance(rows, pa.Table):
            return rows
        if hasattr(rows, "columns") and not isinstance(rows, pa.RecordBatch):
            # A data frame's other columns may hold anything, so they are left unconverted.
            wanted = set(input_columns(self.config))
            rows = rows[[name for name in rows.columns if name in wanted]]
        try:
            return pa.table(rows)
        except (TypeError, ValueError, OverflowError) as error:
            raise InputError(f"Cannot read the rows as an Arrow table or a data frame: {error}") from None


def load(run: storage.PathLike) -> TrainedModel:
    """The model of a run's folder, or of a `model` folder that was copied out of one."""
    path = storage.absolute(run)
    folder = next((it for it in (f"{path}/model", path) if storage.exists(f"{it}/{MANIFEST}")), None)
    if folder is None:
        raise InputError(f"There is no trained model in {path}. Give the `output` of a finished run.")
    if storage.is_local(folder):
        return TrainedModel(*read_bundle(folder))
    copy = tempfile.mkdtemp(prefix="distrec-model-")
    storage.copy(folder, copy)
    model = TrainedModel(*read_bundle(copy))
    weakref.finalize(model, shutil.rmtree, copy, ignore_errors=True)
    return model
