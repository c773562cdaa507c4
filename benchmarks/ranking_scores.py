"""Judging recommendations without distrec's own metrics, and the peers' way of making them."""

import numpy as np
import pandas as pd
from implicit.cpu.als import AlternatingLeastSquares
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits

CUTS = (50, 100, 150, 200, 250, 300)


def validated(top: pd.DataFrame, chosen: pd.DataFrame) -> dict[str, float]:
    """MAP@100 and recall at each cut, over the users of `chosen`. Both start with the user and the item."""
    user, item = chosen.columns[:2]
    wanted = chosen.groupby(user).size()
    hits = top.merge(chosen[[user, item]]).sort_values([user, "rank"])
    precision = ((hits.groupby(user).cumcount() + 1) / hits["rank"]) * (hits["rank"] <= 100)
    sums = {"map@100": precision.groupby(hits[user]).sum() / wanted.clip(upper=100)}
    sums |= {f"recall@{cut}": (hits["rank"] <= cut).groupby(hits[user]).sum() / wanted for cut in CUTS}
    return {name: float(own.sum() / len(wanted)) for name, own in sums.items()}


def top_of(users: pd.DataFrame, items: pd.DataFrame, seen: pd.DataFrame, k: int) -> pd.DataFrame:
    """The best unseen items, from vectors whose indexes are the IDs."""
    user, item = seen.columns[:2]
    who, what = users.index.get_indexer(seen[user]), items.index.get_indexer(seen[item])
    parts, k = [], min(k, len(items))
    for start in range(0, len(users), 2048):
        scores = users.to_numpy()[start : start + 2048] @ items.to_numpy().T
        barred = (who >= start) & (who < start + len(scores)) & (what >= 0)
        scores[who[barred] - start, what[barred]] = -np.inf
        parts.append(np.argsort(-scores, axis=1)[:, :k].ravel())
    ranks = np.tile(np.arange(1, k + 1), len(users))
    return pd.DataFrame(
        {user: users.index.repeat(k), item: items.index[np.concatenate(parts)], "rank": ranks}
    )


def as_matrix(pairs: pd.DataFrame) -> tuple[csr_matrix, pd.Index, pd.Index]:
    (who, users), (what, items) = (pairs.iloc[:, side].factorize() for side in (0, 1))
    return csr_matrix((np.ones(len(pairs), np.float32), (who, what))), users, items


def implicit_als(pairs: pd.DataFrame, **settings: float) -> tuple[pd.DataFrame, pd.DataFrame]:
    matrix, users, items = as_matrix(pairs)
    with threadpool_limits(1, "blas"):  # As implicit asks: it has threads of its own.
        model = AlternatingLeastSquares(random_state=0, **settings)
        model.fit(matrix, show_progress=False)
    return pd.DataFrame(model.user_factors, users), pd.DataFrame(model.item_factors, items)


def popular(train: pd.DataFrame, users: pd.Index, seen: pd.DataFrame, k: int) -> pd.DataFrame:
    return top_of(pd.DataFrame(1.0, users, [0]), train.iloc[:, 1].value_counts().to_frame() * 1.0, seen, k)
