"""Each user's top items under any kind of model, with raw IDs and without the items they have seen."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from distrec.config import Config
from distrec.config.schema import id_columns
from distrec.csr import concatenated_ranges, row_of_entries
from distrec.errors import InputError
from distrec.evaluation.ranking import top_k
from distrec.features.catalogue import Catalogue
from distrec.features.keys import MISSING, KeyIndex
from distrec.features.parsing.columns import picked
from distrec.features.values import id_keys
from distrec.inference.inputs import described_by
from distrec.inference.outputs import SCORE
from distrec.inference.seen import Seen
from distrec.readers.chunks import batch_rows
from distrec.readers.targets import LARGEST_FLOAT32, read_labels, read_times, read_weights

_PAIR = np.dtype([("user", "i8"), ("item", "i8"), ("weight", "f4"), ("time", "f8")])

RANK = "rank"
MAX_USERS_PER_BATCH, MAX_RESULTS_PER_BATCH = 1 << 13, 1 << 20


@dataclass(frozen=True)
class GivenPairs:
    """Pairs by their keys, in order of user, and each user's latest first. No ID is one user."""

    users: np.ndarray
    items: np.ndarray
    weights: np.ndarray
    """Zero for a pair that is only to be left out, and NaN for one of ordinary weight."""

    @classmethod
    def of(cls, config: Config, exclude: Iterable[pa.Table], history: Iterable[pa.Table]) -> "GivenPairs":
        parts = [_pairs(config, rows, learnt=False) for rows in exclude]
        parts += [_pairs(config, rows, learnt=True) for rows in history]
        pairs = np.concatenate([np.empty(0, _PAIR), *parts])[::-1]
        pairs = pairs[pairs["item"] != MISSING]
        order = np.lexsort((-pairs["time"], pairs["user"]))
        return cls(pairs["user"][order], pairs["item"][order], pairs["weight"][order])

    def by(self, user_keys: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The pairs of these users: the user's place among them, the item's key, and the weight."""
        starts, stops = (np.searchsorted(self.users, user_keys, end) for end in ("left", "right"))
        at = concatenated_ranges(starts, stops - starts)
        return np.repeat(np.arange(len(user_keys)), stops - starts), self.items[at], self.weights[at]


@dataclass(frozen=True)
class Request:
    """What a caller asks of `recommend`, read once and then shared by all batches of users."""

    k: int
    pairs: GivenPairs
    items: list[pa.Table] | None
    """The candidates, each once; or None for all that the model knows."""

    @classmethod
    def of(
        cls,
        config: Config,
        k: int,
        exclude: Iterable[pa.Table],
        history: Iterable[pa.Table],
        items: Iterable[pa.Table] | None,
    ) -> "Request":
        if not isinstance(k, int | np.integer) or k < 1:
            raise InputError(f"k must be a whole number of 1 or more, not {k!r}.")
        candidates = None if items is None else list(each_once(config, "item", items))
        return cls(int(k), GivenPairs.of(config, exclude, history), candidates)


def each_once(config: Config, side: str, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Each entity's first row. A user with no ID is one cold user, and an item with none is no candidate."""
    columns = described_by(config, side)
    indexes = [KeyIndex(np.array([MISSING] if side == "item" else [], np.int64))]
    for rows in tables:
        keys = id_keys(columns[0], rows[columns[0]])
        first = KeyIndex(keys).find(keys) == np.arange(len(keys))
        for index in indexes:
            first &= index.find(keys) < 0
        keys = keys[first]
        while indexes and len(indexes[-1].keys) <= len(keys):  # Merging equal sizes keeps the indexes few.
            keys = np.concatenate([indexes.pop().keys, keys])
        indexes.append(KeyIndex(keys))
        yield picked(rows, columns, np.flatnonzero(first))


@dataclass(frozen=True)
class FoldIn:
    """Interactions that the model was not trained on, each user's latest first."""

    rows: np.ndarray
    item_keys: np.ndarray
    weights: np.ndarray


class Recommendable:
    """What recommending needs of a model."""

    config: Config
    catalogues: dict[str, Catalogue]
    seen: Seen
    block: tuple[int, int]
    """How many users and items to score at once."""

    @abstractmethod
    def embed(self, side: str, rows: pa.Table, fold_in: FoldIn | None = None) -> np.ndarray:
        """What `score_matrix` needs to know of each user or item."""

    @abstractmethod
    def score_matrix(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Scores [users, items] in float32, which `reported` keeps in order."""

    def reported(self, scores: np.ndarray) -> np.ndarray:
        return scores

    def all_items(self) -> np.ndarray:
        return self.embed_all("item", [self.catalogues["item"].rows])

    def embed_all(self, side: str, tables: list[pa.Table]) -> np.ndarray:
        size = batch_rows(self.config)
        batches = (rows.slice(at, size) for rows in tables for at in range(0, max(rows.num_rows, 1), size))
        return np.concatenate([self.embed(side, rows) for rows in batches])


def require_both_ids(config: Config) -> None:
    if lacking := [f"{side}.id" for side, entity in config.entities.items() if not entity.id]:
        raise InputError(
            f"This model was trained without {' and '.join(lacking)}, so it cannot recommend items to users. "
            "Score rows of candidates with `predict`, or train with both IDs."
        )


class Recommender:
    def __init__(self, model: Recommendable, request: Request) -> None:
        self._model, self._request = model, request
        config, catalogue = model.config, model.catalogues["item"]
        if {RANK, SCORE} & {config.user.id, config.item.id}:
            raise InputError(f"An ID column cannot be named {RANK!r} or {SCORE!r}, as the results' own are.")
        if request.items == []:
            raise InputError("There are no items to choose from.")
        if request.items is None:
            self._ids, self._index, self._items = catalogue.rows.column(0), catalogue.index, model.all_items()
        else:
            self._ids = pa.chunked_array([ids for rows in request.items for ids in rows.column(0).chunks])
            self._index = KeyIndex(id_keys(config.item.id, self._ids))
            self._items = model.embed_all("item", request.items)

    @property
    def candidates(self) -> int:
        return len(self._items)

    def batches(self, users: Iterable[pa.Table]) -> Iterator[pa.Table]:
        """The users' rows, each user once, in batches whose results take bounded memory."""
        results = max(min(self._request.k, self.candidates), 1)
        size = int(np.clip(MAX_RESULTS_PER_BATCH // results, 1, MAX_USERS_PER_BATCH))
        for rows in each_once(self._model.config, "user", users):
            # Copies, because a pickled slice would carry its whole table.
            for start in range(0, max(rows.num_rows, 1), size):
                yield rows.take(np.arange(start, min(start + size, rows.num_rows)))

    def left_out(self, users: pa.Table) -> csr_array:
        """[users, candidates]: what they have seen, by the model's pairs or the request's."""
        model = self._model
        rows, item_keys, _ = self._request.pairs.by(id_keys(model.config.user.id, users.column(0)))
        seen = model.seen.by(model.catalogues["user"].numbers_of(users))
        rows = np.concatenate([rows, row_of_entries(seen)])
        places = self._index.find(np.concatenate([item_keys, model.catalogues["item"].keys[seen.indices]]))
        barred = (np.ones((places >= 0).sum(), bool), (rows[places >= 0], places[places >= 0]))
        return csr_array(barred, (users.num_rows, self.candidates))

    def __call__(self, users: pa.Table) -> pa.Table:
        """The first column of `users` is their ID."""
        model, config, request = self._model, self._model.config, self._request
        rows, item_keys, weights = request.pairs.by(id_keys(config.user.id, users.column(0)))
        fold_in = FoldIn(*(column[weights != 0] for column in (rows, item_keys, weights)))
        embedded, left_out = model.embed("user", users, fold_in), self.left_out(users)
        best, scores = top_k(embedded, self._items, left_out, request.k, model.score_matrix, model.block)
        who, place = np.nonzero(best >= 0)
        ids = {config.user.id: users.column(0).take(who), config.item.id: self._ids.take(best[who, place])}
        reported = model.reported(scores[who, place].astype(np.float64))
        return pa.table(ids | {RANK: (place + 1).astype(np.int32), SCORE: reported})


def _pairs(config: Config, rows: pa.Table, learnt: bool) -> np.ndarray:
    pairs, data = np.zeros(rows.num_rows, _PAIR), config.data
    pairs["user"], pairs["item"] = (id_keys(name, rows[name]) for name in id_columns(config))
    if learnt:
        weights = read_weights(config, rows) if data.weight in rows.column_names else np.nan
        if np.greater(weights, LARGEST_FLOAT32).any() or np.less(weights, 0).any():
            raise InputError(f"The weight {data.weight!r} must be a finite number, zero or more.")
        chosen = read_labels(config, rows) > 0 if data.label in rows.column_names else True
        pairs["weight"] = np.where(chosen, weights, 0)
        timed = data.time in rows.column_names
        pairs["time"] = np.nan_to_num(read_times(config, rows), nan=np.inf) if timed else np.inf
    return pairs
