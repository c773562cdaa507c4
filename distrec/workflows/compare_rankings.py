"""Ranking with two models for the same users, who have the same answers and the same items left out."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from distrec.data.cataloguing import write_directory
from distrec.data.directory import Directory
from distrec.data.files import File
from distrec.data.pairs import read_pairs
from distrec.data.sources import id_columns
from distrec.data.survey import Survey
from distrec.evaluation.grouped import GroupedUsers, groups_of
from distrec.evaluation.ranking import SLICES, USERS_AT_ONCE, K, user_figures
from distrec.evaluation.top_k import top_k
from distrec.evaluation.verdict import Slices
from distrec.inference.factorised import FactorisedModel
from distrec.inference.recommender import Recommender
from distrec.inference.request import Request
from distrec.threads import map_in_threads
from distrec.workflows.recommend import rows_of


class _Rival:
    """One of the two models, with its items numbered by their place among all that anyone has."""

    def __init__(
        self, model: FactorisedModel, directory: Directory, items: np.ndarray, request: Request
    ) -> None:
        self._model, self._recommender = model, Recommender(model, request)
        self._users, self._count = directory.catalogue("user"), len(items)
        self.items = np.searchsorted(items, model.catalogues["item"].keys)
        self.trained_items = self.items[: model.catalogues["item"].trained]

    def vectors(self, users: pa.Table) -> np.ndarray:
        return self._model.represent("user", self._users.rows.take(self._users.numbers_of(users)))

    def is_new(self, users: pa.Table) -> np.ndarray:
        numbers = (known := self._model.catalogues["user"]).numbers_of(users)
        return (numbers < 0) | (numbers >= known.trained)

    def seen(self, users: pa.Table) -> csr_array:
        rows, items = self._recommender.left_out(users).nonzero()
        return csr_array((np.ones(len(rows), bool), (rows, self.items[items])), (len(users), self._count))

    def rank(self, vectors: np.ndarray, allowed: np.ndarray, seen: csr_array) -> np.ndarray:
        offered = np.flatnonzero(allowed[self.items])
        best = top_k(vectors, self._model.all_items()[offered], seen[:, self.items[offered]], K)[0]
        return np.append(self.items[offered], -1)[best]


def sum_rankings(models: Sequence[FactorisedModel], surveys: list[Survey], exclude: list[File]) -> Slices:
    config, ids = models[0].config, id_columns(models[0].config)
    request = Request.of(config, 1, rows_of(config, exclude, ids), [], None)
    # The users' features can differ between the directories, but the pairs are the same.
    directories, progress = [write_directory(survey, {}, {}) for survey in surveys], surveys[0].progress
    users, logged = directories[0].catalogue("user"), directories[0].catalogue("item").keys
    items = np.unique(np.concatenate([logged, *(model.catalogues["item"].keys for model in models)]))
    rivals = [_Rival(*own, items, request) for own in zip(models, directories, strict=True)]
    allowed = dict.fromkeys(SLICES, np.ones(len(items), bool)) | {"new_item": _new_items(rivals, len(items))}
    slices = {name: [GroupedUsers() for _ in models] for name in SLICES}
    for sums, model in zip(slices["as_is"], models, strict=True):
        sums.finite = bool(np.isfinite(model.all_items()).all())

    def add(judged: np.ndarray, chosen: csr_array) -> None:
        rows, groups = users.rows.take(judged), groups_of(users.keys[judged], judged)
        seen, new = (
            rivals[0].seen(rows) + rivals[1].seen(rows),
            rivals[0].is_new(rows) & rivals[1].is_new(rows),
        )
        vectors = [rival.vectors(rows) for rival in rivals]
        for name in SLICES:
            answers = csr_array((chosen > seen).multiply(allowed[name]))
            answers.eliminate_zeros()
            some = np.flatnonzero((np.diff(answers.indptr) > 0) & (new | (name != "new_user")))
            for sums, rival, own in zip(slices[name], rivals, vectors, strict=True):
                sums.finite &= bool(np.isfinite(own).all())
                if len(some):
                    ranked = rival.rank(own[some], allowed[name], seen[some])
                    sums.add(user_figures(ranked, answers[some]), answers[some].nnz, groups[some])

    progress.stage("Ranking", directories[0].shards)
    for done, shard in enumerate(map_in_threads(read_pairs, directories[0].shard_paths), 1):
        pairs = shard.interactions("test")
        judged, places = np.unique(pairs.users, return_inverse=True)
        columns = np.searchsorted(items, logged[pairs.items])
        chosen = csr_array((np.ones(len(places), bool), (places, columns)), (len(judged), len(items)))
        for start in range(0, len(judged), USERS_AT_ONCE):
            add(judged[start : start + USERS_AT_ONCE], chosen[start : start + USERS_AT_ONCE])
        progress.reached(done)
    return slices


def _new_items(rivals: list[_Rival], count: int) -> np.ndarray:
    """Those that either model can offer, and that neither was trained on."""
    new = np.zeros(count, bool)
    new[np.concatenate([rival.items for rival in rivals])] = True
    new[np.concatenate([rival.trained_items for rival in rivals])] = False
    return new
