"""Each user's top items under any kind of model, with raw IDs and without the items they have seen."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from distrec.config import Config
from distrec.data.reading import batch_rows
from distrec.errors import InputError
from distrec.evaluation.top_k import top_k
from distrec.features.catalogue import Catalogue
from distrec.features.keys import KeyIndex
from distrec.features.values import id_keys
from distrec.inference.request import Request, each_once
from distrec.inference.score_files import SCORE
from distrec.inference.seen import Seen
from distrec.models.ranking.sources import row_of_entries

RANK = "rank"
MOST_USERS_AT_ONCE, MOST_RESULTS_AT_ONCE = 1 << 13, 1 << 20


@dataclass(frozen=True)
class Fresh:
    """Interactions that the model was not trained on, each user's latest first."""

    rows: np.ndarray
    item_keys: np.ndarray
    weights: np.ndarray


class Scoring:
    """What recommending needs of a model."""

    config: Config
    catalogues: dict[str, Catalogue]
    seen: Seen
    block: tuple[int, int]
    """How many users and items to score at once."""

    @abstractmethod
    def represent(self, side: str, rows: pa.Table, fresh: Fresh | None = None) -> np.ndarray:
        """What `cross` needs to know of each user or item."""

    @abstractmethod
    def cross(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Scores [users, items] in float32, which `reported` keeps in order."""

    def reported(self, scores: np.ndarray) -> np.ndarray:
        return scores

    def all_items(self) -> np.ndarray:
        return self.represent_all("item", [self.catalogues["item"].rows])

    def represent_all(self, side: str, tables: list[pa.Table]) -> np.ndarray:
        size = batch_rows(self.config)
        batches = (rows.slice(at, size) for rows in tables for at in range(0, max(rows.num_rows, 1), size))
        return np.concatenate([self.represent(side, rows) for rows in batches])


def require_both_ids(config: Config) -> None:
    if lacking := [f"{side}.id" for side, entity in config.entities.items() if not entity.id]:
        raise InputError(
            f"This model was trained without {' and '.join(lacking)}, so it cannot recommend items to users. "
            "Score rows of candidates with `predict`, or train with both IDs."
        )


class Recommender:
    def __init__(self, model: Scoring, request: Request) -> None:
        self._model, self._request = model, request
        config, catalogue = model.config, model.catalogues["item"]
        if {RANK, SCORE} & {config.user.id, config.item.id}:
            raise InputError(f"An ID column cannot be named {RANK!r} or {SCORE!r}, as the results' own are.")
        if request.items == []:
            raise InputError("There are no items to choose from.")
        if request.items is None:
            self._ids, self._index, self._items = catalogue.rows.column(0), catalogue.index, model.all_items()
        else:
            self._ids = pa.chunked_array([it for rows in request.items for it in rows.column(0).chunks])
            self._index = KeyIndex(id_keys(config.item.id, self._ids))
            self._items = model.represent_all("item", request.items)

    @property
    def candidates(self) -> int:
        return len(self._items)

    def batches(self, users: Iterable[pa.Table]) -> Iterator[pa.Table]:
        """The users' rows, each user once, in batches whose results take bounded memory."""
        results = max(min(self._request.k, self.candidates), 1)
        size = int(np.clip(MOST_RESULTS_AT_ONCE // results, 1, MOST_USERS_AT_ONCE))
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
        model, config = self._model, self._model.config
        rows, item_keys, weights = self._request.pairs.by(id_keys(config.user.id, users.column(0)))
        fresh = Fresh(*(it[weights != 0] for it in (rows, item_keys, weights)))
        represented, left_out = model.represent("user", users, fresh), self.left_out(users)
        best, scores = top_k(represented, self._items, left_out, self._request.k, model.cross, model.block)
        who, place = np.nonzero(best >= 0)
        return pa.table(
            {
                config.user.id: users.column(0).take(who),
                config.item.id: self._ids.take(best[who, place]),
                RANK: (place + 1).astype(np.int32),
                SCORE: model.reported(scores[who, place].astype(np.float64)),
            }
        )
