"""What a run's report shows of a ranking model, beyond its figures."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from distrec.data.directory import Directory
from distrec.evaluation.estimates import Sample
from distrec.evaluation.scenarios import MISSING_SHARES, fields_to_hide, with_gaps, without
from distrec.features.layout import Field
from distrec.hashing import seed_of
from distrec.models.ranking.sources import row_of_entries
from distrec.training.insights import field_cost
from distrec.training.ranking.panel import Panel
from distrec.training.ranking.side_learner import SideLearner

# One user is ranked for this many pairs that were trained on, within these bounds for a panel.
PAIRS_PER_RANKING, FEWEST_USERS, MOST_USERS = 100, 256, 4096
# The more often the candidates must be placed, the fewer they are.
ITEM_PLACINGS, FEWEST_ITEMS, MOST_ITEMS = 1 << 16, 1024, 4096
# Users and items are grouped by their training pairs, from each of these counts up.
GROUPS = (0, 1, 4, 16, 64, 256, 1024)
# Where there are too many features to hide each, so many placings with this share hidden choose among them.
SCREENINGS, SCREENED_SHARE = 16, 0.1


def ranking_insights(
    directory: Directory, users: SideLearner, items: SideLearner, lift: np.ndarray, pairs_trained: int
) -> dict[str, Any]:
    """`lift` is what the saved model adds to every user's factors."""
    began, sides = time.perf_counter(), (users, items)
    found: dict[str, Any] = {"sampling": [side.learner.sampler.schedule() for side in sides if side.learner]}
    user_passes, item_passes = (fields_to_hide(len(_features(side))) + len(MISSING_SHARES) for side in sides)
    sizes = (
        min(max(pairs_trained // PAIRS_PER_RANKING // (user_passes + item_passes), FEWEST_USERS), MOST_USERS),
        min(max(ITEM_PLACINGS // item_passes, FEWEST_ITEMS), MOST_ITEMS),
    )
    part = next((part for part in ("valid", "test") if directory.pairs[part]), None)
    if part and (panel := Panel.draw(directory, part, users, items, sizes)):
        found |= {"part": part, **_study(directory, panel, users, items, lift)}
    return found | {"seconds": time.perf_counter() - began}


def _study(
    directory: Directory, panel: Panel, users: SideLearner, items: SideLearner, lift: np.ndarray
) -> dict[str, Any]:
    user, item = users.all_factors.numpy()[panel.users], items.all_factors.numpy()[panel.items]
    ranked = panel.ranked(user, item)
    ndcg, curves, fields = panel.ndcg(ranked), {}, []
    for side, numbers, judge in (
        (users, panel.users, lambda placed: panel.ndcg(panel.ranked(placed + lift, item))),
        (items, panel.items, lambda placed: panel.ndcg(panel.ranked(user, placed))),
    ):
        if _features(side):
            rows = directory.catalogue(side.name).rows.take(numbers)
            codes = side.encoder.encode(side.encoder.read(rows))
            curves[side.name], own = _as_if_new(side, codes, numbers, judge)
            fields += own

    offered = panel.chosen[:, : len(panel.items)]
    choosers, choices = row_of_entries(offered), offered.indices
    hits = (ranked[choosers] == choices[:, None]).any(1)
    missing = {"rows": len(panel.users), "items": len(panel.items), "shares": list(MISSING_SHARES)}
    means = {name: curve.mean(1).tolist() for name, curve in curves.items()}
    errors = (_sample(panel.users).error(curve[-1] - curve[0]) for curve in curves.values())
    return {
        "missing": missing | {"curves": means, "error": next(errors, None), "trained": float(ndcg.mean())},
        "features": fields,
        "by_activity": _grouped(users.pair_counts()[panel.users], ndcg, panel.users),
        "by_popularity": _grouped(items.pair_counts()[panel.items[choices]], hits, choosers),
    }


def _as_if_new(
    side: SideLearner, codes: np.ndarray, numbers: np.ndarray, judge: Callable[[np.ndarray], np.ndarray]
) -> tuple[np.ndarray, list[dict[str, Any]]]:
    """With entities placed by their features alone: NDCG [shares missing, users], and each feature's part."""
    layout, whole = side.encoder.layout, side.placed(codes)
    before, fields, moves = judge(whole), [], []
    gaps = (with_gaps(layout, codes, numbers, 0, share) for share in MISSING_SHARES[1:])
    curve = np.stack([before, *(judge(side.placed(it)) for it in gaps)])
    sample = _sample(np.arange(len(before)))
    features, tried = _screened(side, codes, whole), fields_to_hide(len(_features(side)))
    for field in features[:tried]:
        placed = side.placed(without(layout, codes, field))
        moves.append(float(np.linalg.norm(placed - whole, axis=1).sum()))
        growth, error = sample.growth(before, judge(placed))
        fields.append(field_cost(field, len(before), growth and -growth, error))
    fields = [it | {"relevance": move / (sum(moves) or 1)} for it, move in zip(fields, moves, strict=True)]
    return curve, fields + [field_cost(field) | {"relevance": None} for field in features[tried:]]


def _screened(side: SideLearner, codes: np.ndarray, whole: np.ndarray) -> list[Field]:
    """The features. If not all can be tried, those come first whose loss seems to move the placing most."""
    features, layout = _features(side), side.encoder.layout
    if fields_to_hide(len(features)) == len(features):
        return features
    random = np.random.default_rng(seed_of("screening"))
    masks = [random.random((len(codes), len(layout.fields))) < SCREENED_SHARE for _ in range(SCREENINGS)]
    moves = np.stack([np.square(side.placed(layout.hide(codes, it)) - whole).sum(1) for it in masks])
    effects = np.sum([move @ mask for move, mask in zip(moves - moves.mean(0), masks, strict=True)], 0)
    return sorted(features, key=lambda field: -effects[field.index])


def _features(side: SideLearner) -> list[Field]:
    """Those that the model reads."""
    read = {field.name for source in side.prior.sources for field in source.fields}
    return [field for field in side.encoder.layout.given(side.name) if field.name in read]


def _grouped(pairs: np.ndarray, values: np.ndarray, users: np.ndarray) -> list[dict[str, Any]]:
    groups, found = np.searchsorted(GROUPS, pairs, side="right") - 1, []
    for group in np.unique(groups):
        own = groups == group
        sample, size = _sample(users[own]), {"rows": int(own.sum())}
        bounds = {"fewest": int(pairs[own].min()), "most": int(pairs[own].max())}
        found.append(bounds | size | {"mean": sample.mean(values[own]), "error": sample.error(values[own])})
    return found


def _sample(users: np.ndarray) -> Sample:
    return Sample(np.ones(len(users)), users)
