"""What a run's report shows of a ranking model, beyond its metrics."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array, vstack

from distrec.csr import row_of_entries
from distrec.evaluation.ranking import K, top_k, user_metrics
from distrec.evaluation.scenarios import MISSING_SHARES, field_cost, fields_to_hide, with_gaps, without
from distrec.evaluation.significance import ClusteredSample
from distrec.features.layout import Field
from distrec.hashing import random_bits, seed_of
from distrec.shards.interactions import InteractionData
from distrec.tasks.ranking.evaluate import QUICK_PAIRS, ranking_batches
from distrec.tasks.ranking.side import SideLearner

# One user is ranked for this many pairs that were trained on, within these bounds.
PAIRS_PER_RANKING, MIN_USERS, MAX_USERS = 100, 256, 4096
# The more often the candidates must be placed, the fewer they are.
ITEM_PLACINGS, MIN_ITEMS, MAX_ITEMS = 1 << 16, 1024, 4096
# Users and items are grouped by their training pairs, from each of these counts up.
PAIR_COUNT_EDGES = (0, 1, 4, 16, 64, 256, 1024)
# Where there are too many features to hide each, so many placings with this share hidden choose among them.
SCREENINGS, SCREENED_SHARE = 16, 0.1
# Users are drawn from at most this many shards.
MAX_SHARDS = 4


@dataclass(frozen=True)
class SampledEvalSet:
    """A sample of held-out users and of items, small enough to be ranked many times over."""

    users: np.ndarray
    items: np.ndarray
    """The numbers of the candidates."""
    seen: csr_array
    """[users, candidates]."""
    chosen: csr_array
    """[users, the candidates and then the chosen items that cannot be recommended]."""

    @classmethod
    def draw(
        cls,
        interactions: InteractionData,
        part: str,
        users: SideLearner,
        items: SideLearner,
        sizes: tuple[int, int],
    ) -> "SampledEvalSet | None":
        """Every worker draws the same. The candidates are all that its users chose, and random others."""
        paths = interactions.shard_paths[:: -(-interactions.shards // MAX_SHARDS)]
        share = QUICK_PAIRS / interactions.pairs[part] * interactions.shards / len(paths)
        if not (batches := list(ranking_batches(paths, part, users, items, share))):
            return None
        seen = vstack([batch.seen for _, batch in batches])
        chosen = csr_array(vstack([batch.chosen for _, batch in batches]) > seen)
        if not len(rows := _random_subset(np.flatnonzero(np.diff(chosen.indptr)), sizes[0])):
            return None
        wanted = np.unique(chosen[rows].indices)
        offered, unforeseen = np.split(wanted, [np.searchsorted(wanted, items.foreseen)])
        others = np.setdiff1d(np.arange(items.foreseen), offered, assume_unique=True)
        candidates = np.union1d(offered, _random_subset(others, max(sizes[1] - len(offered), 0)))
        numbers = np.concatenate([evaluated for evaluated, _ in batches])[rows]
        columns = np.append(candidates, unforeseen)
        return cls(numbers, candidates, seen[rows][:, candidates], chosen[rows][:, columns])

    def ranked(self, user: np.ndarray, item: np.ndarray) -> np.ndarray:
        """Each user's top candidates, from the factors of both."""
        return top_k(user, item, self.seen, K)[0]

    def ndcg(self, ranked: np.ndarray) -> np.ndarray:
        return user_metrics(ranked, self.chosen)[2]


def ranking_diagnostics(
    interactions: InteractionData,
    users: SideLearner,
    items: SideLearner,
    lift: np.ndarray,
    pairs_trained: int,
) -> dict[str, Any]:
    """`lift` is what the saved model adds to every user's factors."""
    began, sides = time.perf_counter(), (users, items)
    report: dict[str, Any] = {"sampling": [side.learner.sampler.schedule() for side in sides if side.learner]}
    user_passes, item_passes = (fields_to_hide(len(_features(side))) + len(MISSING_SHARES) for side in sides)
    sizes = (
        min(max(pairs_trained // PAIRS_PER_RANKING // (user_passes + item_passes), MIN_USERS), MAX_USERS),
        min(max(ITEM_PLACINGS // item_passes, MIN_ITEMS), MAX_ITEMS),
    )
    part = next((part for part in ("valid", "test") if interactions.pairs[part]), None)
    if part and (eval_set := SampledEvalSet.draw(interactions, part, users, items, sizes)):
        report |= {"part": part, **_diagnose(interactions, eval_set, users, items, lift)}
    return report | {"seconds": time.perf_counter() - began}


def _diagnose(
    interactions: InteractionData,
    eval_set: SampledEvalSet,
    users: SideLearner,
    items: SideLearner,
    lift: np.ndarray,
) -> dict[str, Any]:
    user, item = users.all_factors.numpy()[eval_set.users], items.all_factors.numpy()[eval_set.items]
    ranked = eval_set.ranked(user, item)
    ndcg, curves, fields = eval_set.ndcg(ranked), {}, []
    for side, numbers, ndcg_of in (
        (users, eval_set.users, lambda placed: eval_set.ndcg(eval_set.ranked(placed + lift, item))),
        (items, eval_set.items, lambda placed: eval_set.ndcg(eval_set.ranked(user, placed))),
    ):
        if _features(side):
            rows = interactions.catalogue(side.name).rows.take(numbers)
            codes = side.encoder.encode(side.encoder.read(rows))
            curves[side.name], costs = _as_if_new(side, codes, numbers, ndcg_of)
            fields += costs

    offered = eval_set.chosen[:, : len(eval_set.items)]
    choosers, choices = row_of_entries(offered), offered.indices
    hits = (ranked[choosers] == choices[:, None]).any(1)
    missing = {"rows": len(eval_set.users), "items": len(eval_set.items), "shares": list(MISSING_SHARES)}
    means = {name: curve.mean(1).tolist() for name, curve in curves.items()}
    errors = (_sample(eval_set.users).error(curve[-1] - curve[0]) for curve in curves.values())
    return {
        "missing": missing | {"curves": means, "error": next(errors, None), "trained": float(ndcg.mean())},
        "features": fields,
        "by_activity": _grouped(users.pair_counts()[eval_set.users], ndcg, eval_set.users),
        "by_popularity": _grouped(items.pair_counts()[eval_set.items[choices]], hits, choosers),
    }


def _as_if_new(
    side: SideLearner, codes: np.ndarray, numbers: np.ndarray, ndcg_of: Callable[[np.ndarray], np.ndarray]
) -> tuple[np.ndarray, list[dict[str, Any]]]:
    """With entities placed by their features alone: NDCG [shares missing, users], and each feature's part."""
    layout, whole = side.encoder.layout, side.placed(codes)
    before, costs, moves = ndcg_of(whole), [], []
    gaps = (with_gaps(layout, codes, numbers, 0, share) for share in MISSING_SHARES[1:])
    curve = np.stack([before, *(ndcg_of(side.placed(gappy)) for gappy in gaps)])
    sample = _sample(np.arange(len(before)))
    features, tried = _screened(side, codes, whole), fields_to_hide(len(_features(side)))
    for field in features[:tried]:
        placed = side.placed(without(layout, codes, field))
        moves.append(float(np.linalg.norm(placed - whole, axis=1).sum()))
        growth, error = sample.growth(before, ndcg_of(placed))
        costs.append(field_cost(field, len(before), growth and -growth, error))
    for cost, move in zip(costs, moves, strict=True):
        cost["relevance"] = move / (sum(moves) or 1)
    return curve, costs + [field_cost(field) | {"relevance": None} for field in features[tried:]]


def _screened(side: SideLearner, codes: np.ndarray, whole: np.ndarray) -> list[Field]:
    """The features. If not all can be tried, those come first whose loss seems to move the placing most."""
    features, layout = _features(side), side.encoder.layout
    if fields_to_hide(len(features)) == len(features):
        return features
    random = np.random.default_rng(seed_of("screening"))
    masks = [random.random((len(codes), len(layout.fields))) < SCREENED_SHARE for _ in range(SCREENINGS)]
    moves = np.stack([np.square(side.placed(layout.hide(codes, mask)) - whole).sum(1) for mask in masks])
    effects = np.sum([move @ mask for move, mask in zip(moves - moves.mean(0), masks, strict=True)], 0)
    return sorted(features, key=lambda field: -effects[field.index])


def _features(side: SideLearner) -> list[Field]:
    """Those that the model reads."""
    read = {field.name for source in side.prior.sources for field in source.fields}
    return [field for field in side.encoder.layout.given(side.name) if field.name in read]


def _grouped(pairs: np.ndarray, values: np.ndarray, users: np.ndarray) -> list[dict[str, Any]]:
    groups, report = np.searchsorted(PAIR_COUNT_EDGES, pairs, side="right") - 1, []
    for group in np.unique(groups):
        rows = np.flatnonzero(groups == group)
        size = {"fewest": int(pairs[rows].min()), "most": int(pairs[rows].max()), "rows": len(rows)}
        sample = _sample(users[rows])
        report.append(size | {"mean": sample.mean(values[rows]), "error": sample.error(values[rows])})
    return report


def _sample(users: np.ndarray) -> ClusteredSample:
    return ClusteredSample(np.ones(len(users)), users)


def _random_subset(numbers: np.ndarray, count: int) -> np.ndarray:
    return numbers[np.argsort(random_bits(numbers, "panel"))[:count]]
