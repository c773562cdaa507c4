"""A trained model, as `distrec.load` returns it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import torch

from distrec.artifacts.encoder import load_catalogue, load_encoder
from distrec.artifacts.paths import BundlePaths, StatePaths
from distrec.config import Config
from distrec.config.schema import input_columns
from distrec.errors import InputError, did_you_mean
from distrec.inference.inputs import as_table, by_keys, entity_rows, hiding, pair_rows
from distrec.inference.recommender import Recommendable, Recommender, Request, require_both_ids
from distrec.inference.seen import Seen
from distrec.parallel import MAX_THREADS, Item, Result, map_in_threads
from distrec.readers.chunks import batch_rows
from distrec.shards.prepared import Prepared
from distrec.storage import Checksums


@dataclass(frozen=True)
class Encoded:
    inputs: Any
    unknown: dict[str, int]
    """By ID or feature, the rows in which it is new or missing."""


class TrainedModel(Recommendable, ABC):
    folder: BundlePaths
    """Where it was loaded from."""
    reload: tuple[Callable, tuple]
    """How another process gets this model. That is what is pickled, and not the weights."""

    def __init__(self, config: Config, manifest: dict[str, Any], checksums: Checksums) -> None:
        folder = BundlePaths(checksums.folder)
        self.config, self.encoder = config, load_encoder(config, folder.encoder)
        self.catalogues = {side: load_catalogue(folder.catalogue(side)) for side in config.entities}
        self.seen = Seen(checksums, len(self.catalogues["item"]))

    def __reduce__(self) -> tuple[Callable, tuple]:
        return self.reload

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def update(self, rows: Any) -> None:
        """Take in labelled rows from since training. From now on, a scored row sees those before its time.

        Rows may come in any order and more than once. Only this object changes, and not the saved model.
        """
        table, size = as_table(rows, self.history_columns()), batch_rows(self.config)
        if table.num_rows:
            for name in set(self.history_columns(required=True)).difference(table.column_names):
                raise InputError(
                    f"The history has no column {name!r}.{did_you_mean(name, table.column_names)}"
                )
        self.take_history(table.slice(at, size) for at in range(0, table.num_rows, size))

    def history_columns(self, required: bool = False) -> list[str]:
        """What is read of the rows since training. There is nothing if the model has no use for them."""
        raise InputError("A ranking model takes history only in `recommend`.")

    def take_history(self, batches: Iterable[pa.Table]) -> None:
        """Either all are taken, or none."""

    def after(self, history: Iterable[pa.Table]) -> Self:
        """A copy that has also taken in those of the batches that have all that history needs."""
        return self

    @property
    def scoring_columns(self) -> list[str]:
        """All that is read of a row to score."""
        return input_columns(self.config)

    def predict(self, rows: Any, absent: Collection[str] = ()) -> np.ndarray:
        """One score for each row of an Arrow table or a data frame, such as a click's probability.

        A feature that is neither a column nor in a stored side table is an error, unless `absent` names it.
        A feature that `absent` names is missing from every row, whatever the rows or the model have.
        """
        wanted = [name for name in self.scoring_columns if name not in absent]
        if not isinstance(rows, list):
            return self._predict_table(as_table(rows, wanted), absent)
        scores = np.empty(len(rows))
        for places in by_keys(rows, wanted):  # Each row brings its own features, or takes stored ones.
            scores[places] = self._predict_table(as_table([rows[at] for at in places], wanted), absent)
        return scores

    def recommend(
        self, users: Any = None, k: int = 100, *, exclude: Any = None, history: Any = None, items: Any = None
    ) -> pa.Table:
        """Each user's k best items that they have not seen: both IDs, `rank` from 1, and `score`.

        `users` and `items` are IDs, or rows with the ID and any features; by default, all that the model
        knows. `exclude` and `history` are rows with both IDs, which are left out too. A ranking model also
        learns about the users from their `history`, and counters take it in if it has labels and times.
        """
        require_both_ids(config := self.config)
        recent = [] if history is None else [pair_rows(config, history, "history")]
        request = Request.of(
            config,
            k,
            [] if exclude is None else [pair_rows(config, exclude, "exclude")],
            recent,
            None if items is None else entity_rows(config, "item", items),
        )
        recommender = Recommender(self.after(recent), request)
        known = self.catalogues["user"]
        rows = [known.rows.select([0])] if users is None else entity_rows(config, "user", users)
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
        return self.encoder.stored_columns | set(self.config.training_only)

    @property
    def factors(self) -> dict[str, np.ndarray]:
        """By side, in the catalogue's order: the vectors whose dot products are the scores."""
        raise InputError(f"A {self.config.task} model's score is no dot product. Only ranking has vectors.")

    @staticmethod
    @abstractmethod
    def gather(config: Config, prepared: Prepared, state: StatePaths, folder: BundlePaths) -> dict[str, Any]:
        """Write this kind's files into a bundle, and give its part of the manifest."""

    @abstractmethod
    def encode(self, rows: pa.Table) -> Encoded: ...

    @abstractmethod
    def score(self, inputs: Any) -> np.ndarray: ...

    def _scores(self, rows: pa.Table) -> np.ndarray:
        return self.score(self.encode(rows).inputs)

    def _predict_table(self, table: pa.Table, absent: Collection[str]) -> np.ndarray:
        given, features, size = set(table.schema.names), self.config.features, batch_rows(self.config)
        for name in self.required_columns(absent):
            if name not in given:
                hint = f" To score without it, pass absent=[{name!r}]."
                raise InputError(f"The rows have no column {name!r}.{hint if name in features else ''}")
        table = hiding(table, absent)
        if table.num_rows <= size:
            return self._scores(table) if table.num_rows else np.empty(0)
        batches = (table.slice(at, size) for at in range(0, table.num_rows, size))
        return np.concatenate(list(score_in_threads(self._scores, batches)))


def score_in_threads(score: Callable[[Item], Result], batches: Iterable[Item]) -> Iterator[Result]:
    """torch's threads are shared out meanwhile. Its own would stall whenever encoding took a core."""
    cores = torch.get_num_threads()
    threads = min(cores, MAX_THREADS)
    torch.set_num_threads(cores // threads)
    try:
        yield from map_in_threads(score, batches, threads)
    finally:
        torch.set_num_threads(cores)
