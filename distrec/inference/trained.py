"""A trained model, as `distrec.load` returns it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from safetensors import SafetensorError

from distrec.config import Config
from distrec.data.reading import batch_rows
from distrec.data.sources import input_columns
from distrec.errors import InputError, did_you_mean
from distrec.features.catalogue import Catalogue
from distrec.features.encoder import load_encoder
from distrec.inference.recommender import Recommender, Scoring, require_both_ids
from distrec.inference.request import Request
from distrec.inference.seen import Seen
from distrec.inference.tables import as_table, by_keys, entity_rows, hiding, pair_rows
from distrec.inference.threads import score_in_threads
from distrec.storage import Checksums


@dataclass(frozen=True)
class Encoded:
    inputs: Any
    unknown: dict[str, int]
    """By ID or feature, the rows in which it is new or missing."""


class TrainedModel(Scoring, ABC):
    folder: str
    """Where it was loaded from."""
    reload: tuple[Callable, tuple]
    """How another process gets this model. That is what is pickled, and not the weights."""

    def __init__(self, config: Config, checksums: Checksums) -> None:
        folder = checksums.folder
        self.config, self.encoder = config, load_encoder(config, f"{folder}/encoder")
        self.catalogues = {
            side: Catalogue.load(f"{folder}/catalogue/{side}.arrow") for side in config.entities
        }
        self.seen = Seen(checksums, len(self.catalogues["item"]))

    def __reduce__(self) -> tuple[Callable, tuple]:
        return self.reload

    def predict(self, rows: Any, absent: Collection[str] = ()) -> np.ndarray:
        """One score for each row of an Arrow table or a data frame, such as a click's probability.

        A feature that is neither a column nor in a stored side table is an error, unless `absent` names it.
        A feature that `absent` names is missing from every row, whatever the rows or the model have.
        """
        wanted = [name for name in input_columns(self.config) if name not in absent]
        if not isinstance(rows, list):
            return self._predict_table(as_table(rows, wanted), absent)
        scores = np.empty(len(rows))
        for places in by_keys(rows, wanted):  # Each row brings its own features, or takes stored ones.
            scores[places] = self._predict_table(as_table([rows[it] for it in places], wanted), absent)
        return scores

    def recommend(
        self, users: Any = None, k: int = 100, *, exclude: Any = None, history: Any = None, items: Any = None
    ) -> pa.Table:
        """Each user's k best items that they have not seen: both IDs, `rank` from 1, and `score`.

        `users` and `items` are IDs, or rows with the ID and any features; by default, all that the model
        knows. `exclude` and `history` are rows with both IDs, which are left out too. A ranking model also
        learns about the users from their `history`.
        """
        require_both_ids(config := self.config)
        request = Request.of(
            config,
            k,
            [] if exclude is None else [pair_rows(config, exclude, "exclude")],
            [] if history is None else [pair_rows(config, history, "history")],
            None if items is None else entity_rows(config, "item", items),
        )
        recommender = Recommender(self, request)
        rows = (
            [self.catalogues["user"].rows.select([0])]
            if users is None
            else entity_rows(config, "user", users)
        )
        return pa.concat_tables(map(recommender, recommender.batches(rows)))

    def required_columns(self, absent: Collection[str] = ()) -> list[str]:
        for name in absent:
            if name not in self.config.features:
                raise InputError(f"{name!r} is not a feature.{did_you_mean(name, self.config.features)}")
        optional = self.stored_columns | set(absent)
        return [name for name in input_columns(self.config) if name not in optional]

    @property
    def stored_columns(self) -> set[str]:
        """The features that rows to score need not bring."""
        return self.encoder.stored_columns

    @abstractmethod
    def encode(self, rows: pa.Table) -> Encoded: ...

    @abstractmethod
    def score(self, inputs: Any) -> np.ndarray: ...

    def _scores(self, rows: pa.Table) -> np.ndarray:
        return self.score(self.encode(rows).inputs)

    def _predict_table(self, table: pa.Table, absent: Collection[str]) -> np.ndarray:
        given, size = set(table.schema.names), batch_rows(self.config)
        for name in self.required_columns(absent):
            if name not in given:
                cure = (
                    f" To score without it, pass absent=[{name!r}]." if name in self.config.features else ""
                )
                raise InputError(f"The rows have no column {name!r}.{cure}")
        table = hiding(table, absent)
        if table.num_rows <= size:
            return self._scores(table) if table.num_rows else np.empty(0)
        batches = (table.slice(at, size) for at in range(0, table.num_rows, size))
        return np.concatenate(list(score_in_threads(self._scores, batches)))


@contextmanager
def reading_bundle(folder: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, EOFError, KeyError, TypeError, ValueError, SafetensorError) as error:
        raise InputError(f"The model in {folder} is damaged or partly copied: {error}") from None
