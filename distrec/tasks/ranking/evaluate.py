"""The evaluator of rankings: for a run's held-out pairs, `evaluate` and `compare`."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import torch
from scipy.sparse import csr_array

from distrec.config import Config
from distrec.config.schema import id_columns
from distrec.distributed import Workers
from distrec.errors import InputError
from distrec.evaluation.metrics import Metrics
from distrec.evaluation.ranking import (
    RANKING_METRICS,
    RANKING_SLICES,
    USER_BATCH_SIZE,
    K,
    RankingBatch,
    RankingMetrics,
    top_k,
    user_metrics,
)
from distrec.evaluation.significance import (
    GROUPS,
    Estimate,
    PairedSums,
    groups_of,
    ratios,
    without_each_group,
)
from distrec.hashing import random_shares
from distrec.inference.recommender import Recommender, Request
from distrec.parallel import map_in_threads
from distrec.prepare.interactions import build_interactions
from distrec.prepare.scan import InputScan
from distrec.progress import Progress
from distrec.readers.chunks import read_files
from distrec.readers.files import File
from distrec.shards.interactions import PARTS, InteractionData, read_pairs
from distrec.tasks.ranking.side import SideLearner
from distrec.tasks.ranking.trained import FactorisedModel

# Between epochs, only as many users are evaluated as have about this many pairs.
QUICK_PAIRS = 50_000


def evaluate_factors(
    interactions: InteractionData,
    part: str,
    users: SideLearner,
    items: SideLearner,
    workers: Workers,
    quick: bool = False,
) -> dict[str, Metrics]:
    vectors = items.all_factors[: items.listed].numpy()
    slices = RANKING_SLICES[:1] if quick else RANKING_SLICES
    metrics = RankingMetrics(vectors, len(items.trained), items.foreseen, slices)
    share = QUICK_PAIRS / interactions.pairs[part] if quick else 1.0
    paths = interactions.shard_paths[workers.rank :: workers.count]
    for _, batch in ranking_batches(paths, part, users, items, share):
        metrics.add(batch)
    workers.all_reduce(torch.from_numpy(metrics.sums))
    return metrics.compute()


def ranking_batches(
    paths: list[str], part: str, users: SideLearner, items: SideLearner, share: float
) -> Iterator[tuple[np.ndarray, RankingBatch]]:
    """Each shard's evaluated users, and their batch. The pairs of all earlier parts count as seen."""
    for pairs in map_in_threads(read_pairs, paths):
        chosen = pairs.interactions(part)
        chosen = chosen.where(random_shares(chosen.users, "judged") < share)
        if len(numbers := np.unique(chosen.users)):
            seen = pairs.where((pairs.parts < PARTS.index(part)) & np.isin(pairs.users, numbers))
            shape = (len(numbers), len(items.all_factors))
            matrices = (_ones(numbers.searchsorted(kept.users), kept.items, shape) for kept in (seen, chosen))
            vectors, new = users.all_factors.numpy()[numbers], numbers >= len(users.trained)
            yield numbers, RankingBatch(vectors, new, *matrices)


def evaluate_pairs(
    model: FactorisedModel, scan: InputScan, seen: list[File], by: str | None
) -> dict[str, Metrics]:
    if by:
        raise InputError("--by slices rows, and a ranking model's metrics are of users.")
    recommender = Recommender(model, _without(model.config, seen))
    interactions, known = build_interactions(scan, {}, {}, weighted=True), model.catalogues
    users = interactions.catalogue("user").rows
    items = known["item"].index.find(interactions.catalogue("item").keys)
    # Items that the model lacks get columns of their own, past those that it can recommend.
    items = np.where(items < 0, len(known["item"]) + np.arange(len(items)), items)
    metrics = RankingMetrics(model.all_items(), known["item"].trained, len(known["item"]))
    for numbers, chosen in _answers(interactions, items, len(known["item"]) + len(items), scan.progress):
        rows = users.take(numbers)
        new = model.is_new("user", rows)
        metrics.add(RankingBatch(model.embed("user", rows), new, recommender.left_out(rows), chosen))
    report = metrics.compute()
    pairs = interactions.pairs["test"]
    if repeated := pairs - int(report["as_is"]["rows"] or 0):
        scan.progress.note(f"{repeated:,} of the {pairs:,} pairs were seen before, and are left out.")
    return report


class GroupedUsers:
    """One run's MAP, recall and NDCG."""

    def __init__(self) -> None:
        self.rows, self.finite = 0, True
        self._users, self._sums = np.zeros(GROUPS), np.zeros((GROUPS, len(RANKING_METRICS)))

    def add(self, metrics: np.ndarray, pairs: int, groups: np.ndarray) -> None:
        """`metrics` are [metrics, users], as `user_metrics` gives them."""
        self.rows += pairs
        self._users += np.bincount(groups, minlength=GROUPS)
        np.add.at(self._sums, groups, metrics.T)

    def estimates(self) -> dict[str, Estimate]:
        users, groups = self._users.sum(), int(np.count_nonzero(self._users))
        return {
            name: Estimate(
                float(sums.sum() / users) if users and self.finite else None,
                ratios(without_each_group(sums), without_each_group(self._users)),
                groups,
            )
            for name, sums in zip(RANKING_METRICS, self._sums.T, strict=True)
        }


def compare_rankings(
    models: Sequence[FactorisedModel], scans: list[InputScan], exclude: list[File]
) -> PairedSums:
    request, progress = _without(models[0].config, exclude), scans[0].progress
    # The users' features can differ between the two models, but the pairs are the same.
    interactions = [build_interactions(scan, {}, {}, weighted=True) for scan in scans]
    users, logged = interactions[0].catalogue("user"), interactions[0].catalogue("item").keys
    items = np.unique(np.concatenate([logged, *(model.catalogues["item"].keys for model in models)]))
    contenders = [_Contender(*run, items, request) for run in zip(models, interactions, strict=True)]
    allowed = dict.fromkeys(RANKING_SLICES, np.ones(len(items), bool))
    allowed["new_item"] = _new_items(contenders, len(items))
    slices = {name: [GroupedUsers() for _ in models] for name in RANKING_SLICES}
    for sums, model in zip(slices["as_is"], models, strict=True):
        sums.finite = bool(np.isfinite(model.all_items()).all())

    def add(numbers: np.ndarray, chosen: csr_array) -> None:
        rows, groups = users.rows.take(numbers), groups_of(users.keys[numbers], numbers)
        seen = contenders[0].seen(rows) + contenders[1].seen(rows)
        new = models[0].is_new("user", rows) & models[1].is_new("user", rows)
        vectors = [contender.vectors(rows) for contender in contenders]
        for name in RANKING_SLICES:
            answers = csr_array((chosen > seen).multiply(allowed[name]))
            answers.eliminate_zeros()
            counted = np.flatnonzero((np.diff(answers.indptr) > 0) & (new | (name != "new_user")))
            for sums, contender, factors in zip(slices[name], contenders, vectors, strict=True):
                sums.finite &= bool(np.isfinite(factors).all())
                if len(counted):
                    ranked = contender.rank(factors[counted], allowed[name], seen[counted])
                    sums.add(user_metrics(ranked, answers[counted]), answers[counted].nnz, groups[counted])

    for numbers, chosen in _answers(interactions[0], np.searchsorted(items, logged), len(items), progress):
        for start in range(0, len(numbers), USER_BATCH_SIZE):
            add(numbers[start : start + USER_BATCH_SIZE], chosen[start : start + USER_BATCH_SIZE])
    return slices


class _Contender:
    """One of the two models, with its items numbered by their place among all that anyone has."""

    def __init__(
        self, model: FactorisedModel, interactions: InteractionData, items: np.ndarray, request: Request
    ) -> None:
        self._model, self._recommender = model, Recommender(model, request)
        self._users, self._count = interactions.catalogue("user"), len(items)
        self.items = np.searchsorted(items, model.catalogues["item"].keys)
        self.trained_items = self.items[: model.catalogues["item"].trained]

    def vectors(self, users: pa.Table) -> np.ndarray:
        return self._model.embed("user", self._users.rows.take(self._users.numbers_of(users)))

    def seen(self, users: pa.Table) -> csr_array:
        rows, items = self._recommender.left_out(users).nonzero()
        return _ones(rows, self.items[items], (len(users), self._count))

    def rank(self, vectors: np.ndarray, allowed: np.ndarray, seen: csr_array) -> np.ndarray:
        offered = np.flatnonzero(allowed[self.items])
        best = top_k(vectors, self._model.all_items()[offered], seen[:, self.items[offered]], K)[0]
        return np.append(self.items[offered], -1)[best]


def _new_items(contenders: list[_Contender], count: int) -> np.ndarray:
    """Those that either model can offer, and that neither was trained on."""
    new = np.zeros(count, bool)
    new[np.concatenate([contender.items for contender in contenders])] = True
    new[np.concatenate([contender.trained_items for contender in contenders])] = False
    return new


def _answers(
    interactions: InteractionData, columns: np.ndarray, width: int, progress: Progress
) -> Iterator[tuple[np.ndarray, csr_array]]:
    """Each shard's users with test pairs, and what they chose [users, width], in these columns by item."""
    progress.stage("Ranking", interactions.shards)
    for done, shard in enumerate(map_in_threads(read_pairs, interactions.shard_paths), 1):
        pairs = shard.interactions("test")
        users, rows = np.unique(pairs.users, return_inverse=True)
        yield users, _ones(rows, columns[pairs.items], (len(users), width))
        progress.reached(done)


def _ones(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> csr_array:
    return csr_array((np.ones(len(rows), bool), (rows, columns)), shape)


def _without(config: Config, seen: list[File]) -> Request:
    return Request.of(config, 1, read_files(config, seen, id_columns(config)), [], None)
