"""Users, and then items, that are held out of training altogether: `dha` against a ridge regression."""

import itertools
import tempfile

import numpy as np
import pandas as pd
from ranking_runs import Runs, Split
from ranking_scores import judged, popular, top_of
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import Ridge

FOLDS = 5
# The ridge's strength, and the weight of its many-valued feature: zip codes, or the title's words.
GRID = list(itertools.product((1, 3, 10, 30, 100, 300), (0, 0.25, 0.5, 1)))


def cold_start_table(runs: Runs, tables: dict, settings: dict) -> pd.DataFrame:
    rows, columns = pd.concat([tables[part] for part in ("train", "valid", "test")]), {}
    for side in ("user", "item"):
        ids = np.random.default_rng(0).permutation(tables[f"{side}s"][f"{side}_id"])
        folds = rows[f"{side}_id"].map(pd.Series(np.arange(len(ids)) % FOLDS, ids))
        splits = [
            Split(f"new-{side}-{it}", tables, settings, rows[folds != it], rows[folds == it])
            for it in range(FOLDS)
        ]
        columns[f"New {side}s"] = pd.DataFrame(runs.all(((it, side) for it in splits), _compare)).mean()
    return pd.DataFrame(columns)


def _compare(split: Split, side: str) -> dict[str, float]:
    """New users rank all trained items. New items are ranked among themselves, for every trained user."""
    column, train = f"{side}_id", split.train
    inner = train[column].isin(pd.Series(train[column].unique()).sample(frac=0.25, random_state=0))
    search = _ridges(Split("", split.tables, split.settings, train[~inner], train[inner]), side, GRID)
    figures = {"ridge to ALS factors": _ridges(split, side, [GRID[np.argmax(search)]])[0]}

    users = pd.Index(split.chosen["user_id"].unique())
    items = split.chosen["item_id"].unique() if side == "item" else train["item_id"].unique()
    with tempfile.TemporaryDirectory() as folder:
        top = split.trained(folder).recommend(users.to_numpy(), items=items).to_pandas()
    # No new item has any popularity yet, so there it is a random order.
    counted = (
        train if side == "user" else split.chosen.drop_duplicates("item_id").sample(frac=1, random_state=0)
    )
    figures = {"popularity": judged(popular(counted, users, train, 100), split.chosen)["map@100"]} | figures
    return figures | {"dha": judged(top, split.chosen)["map@100"]}


def _ridges(split: Split, side: str, grid: list[tuple[float, float]]) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        model = split.trained(folder, "model.name=als")
        vectors = {
            name: pd.DataFrame(np.array(model.factors[name]), it.rows.column(0).to_numpy())[: it.trained]
            for name, it in model.catalogues.items()
        }
    few, many = _features(split.tables[f"{side}s"].set_index(f"{side}_id"), side)
    new, figures = split.chosen[f"{side}_id"].unique(), []
    for strength, weight in grid:
        features = pd.DataFrame(np.hstack([few, many * weight]), few.index)
        ridge = Ridge(strength).fit(features.loc[vectors[side].index], vectors[side])
        placed = vectors | {side: pd.DataFrame(ridge.predict(features.loc[new]), new)}
        figures.append(
            judged(top_of(placed["user"], placed["item"], split.train, 100), split.chosen)["map@100"]
        )
    return figures


def _features(table: pd.DataFrame, side: str) -> tuple[pd.DataFrame, np.ndarray]:
    number = table["age" if side == "user" else "year"].astype(float)
    buckets = pd.get_dummies(pd.qcut(number, 16, duplicates="drop"))
    if side == "user":
        few, words = pd.get_dummies(table[["gender", "occupation"]]), table["zip_code"].astype(str)
    else:
        few, words = pd.get_dummies(table["genres"].explode()).groupby(level=0).max(), table["movie_title"]
    many = CountVectorizer(binary=True).fit_transform(words.fillna("")).toarray()
    return buckets.join(few).astype(float), many
