"""LightGBM, CatBoost and DeepCTR-Torch's DCN-v2 on one set, each after a search on its validation rows."""

import contextlib
import io

import numpy as np
import pandas as pd
from held_out import HeldOut
from peer_run import import_deepctr
from sklearn.metrics import roc_auc_score, root_mean_squared_error

SEARCHES = {
    "LightGBM": [
        {"ids": ids, "num_leaves": leaves, "cat_smooth": smooth}
        for ids in (True, False)
        for leaves, smooth in ((15, 10), (63, 50), (31, 200))
    ],
    "CatBoost": [
        {"depth": 6, "l2_leaf_reg": 3},
        {"depth": 4, "l2_leaf_reg": 10},
        {"depth": 8, "l2_leaf_reg": 10},
    ],
    "DCN-v2 (DeepCTR-Torch)": [{"l2": l2, "dim": 16} for l2 in (1e-2, 3e-2, 1e-1, 3e-1)],
}


class Columns:
    """Categories as codes from 1, with 0 for new and missing values. A set counts as one category."""

    def __init__(self, config, train: pd.DataFrame):
        self.ids = [config.user.id, config.item.id]
        self.numbers = [name for name, feature in config.features.items() if feature.kind == "number"]
        self.categories = self.ids + [name for name in config.features if name not in self.numbers]
        self.known = {name: pd.Index(_flat(train[name]).dropna().unique()) for name in self.categories}
        self.edges = {
            name: train[name].astype(float).quantile(np.arange(1, 16) / 16).unique() for name in self.numbers
        }

    def __call__(self, rows: pd.DataFrame) -> pd.DataFrame:
        codes = {name: known.get_indexer(_flat(rows[name])) + 1 for name, known in self.known.items()}
        return pd.DataFrame(
            codes | {name: rows[name].to_numpy(float, na_value=np.nan) for name in self.numbers}
        )

    def bucketed(self, rows: pd.DataFrame) -> dict[str, np.ndarray]:
        columns = {name: values.to_numpy() for name, values in self(rows).items()}
        for name, edges in self.edges.items():
            columns[name] = np.where(np.isnan(columns[name]), 0, np.searchsorted(edges, columns[name]) + 1)
        return columns


def _flat(column: pd.Series) -> pd.Series:
    return (
        column.map(lambda it: ",".join(it) if isinstance(it, np.ndarray) else it)
        if column.dtype == object
        else column
    )


def fit_lightgbm(columns, parts, labels, clicks, seed, ids, **settings):
    import lightgbm

    def encode(rows):
        return columns(rows).drop(columns=[] if ids else columns.ids)

    categories = [name for name in columns.categories if ids or name not in columns.ids]
    train, valid = (
        lightgbm.Dataset(encode(rows), y, categorical_feature=categories)
        for rows, y in zip(parts, labels, strict=True)
    )
    settings |= {"objective": "binary" if clicks else "l2", "learning_rate": 0.05, "feature_fraction": 0.7}
    stopping = [lightgbm.early_stopping(50, verbose=False)]
    model = lightgbm.train(
        {**settings, "seed": seed, "verbose": -1}, train, 2000, [valid], callbacks=stopping
    )
    return lambda rows: model.predict(encode(rows))


def fit_catboost(columns, parts, labels, clicks, seed, **settings):
    import catboost

    settings |= {"loss_function": "Logloss" if clicks else "RMSE", "learning_rate": 0.1, "iterations": 600}
    model = catboost.CatBoost(
        {**settings, "random_seed": seed, "thread_count": 1, "allow_writing_files": False}
    )
    valid = (columns(parts[1]), labels[1])
    model.fit(
        columns(parts[0]),
        labels[0],
        columns.categories,
        eval_set=valid,
        early_stopping_rounds=40,
        verbose=False,
    )
    return lambda rows: (
        model.predict(columns(rows), "Probability")[:, 1] if clicks else model.predict(columns(rows))
    )


def fit_dcn(columns, parts, labels, clicks, seed, l2, dim):
    deepctr, train, centre = import_deepctr(), columns.bucketed(parts[0]), 0 if clicks else labels[0].mean()
    fields = [deepctr.inputs.SparseFeat(name, int(codes.max()) + 2, dim) for name, codes in train.items()]
    settings = {
        "cross_parameterization": "matrix",
        "dnn_hidden_units": (128,),
        "l2_reg_embedding": l2,
        "l2_reg_linear": l2,
    }
    model = deepctr.models.DCN(
        fields, fields, task="binary" if clicks else "regression", seed=seed, **settings
    )
    model.compile("adam", "binary_crossentropy" if clicks else "mse")

    def predict(rows):
        return model.predict(columns.bucketed(rows), 8192)[:, 0] + centre

    best, best_weights, waited = -np.inf, None, 0
    while waited < 2:
        with contextlib.redirect_stdout(io.StringIO()):
            model.fit(dict(train), labels[0] - centre, batch_size=1024, epochs=1, verbose=0)
        waited += 1
        if (quality := _quality(labels[1], predict(parts[1]), clicks)) > best:
            best, best_weights, waited = (
                quality,
                {name: it.clone() for name, it in model.state_dict().items()},
                0,
            )
    model.load_state_dict(best_weights)
    return predict


FITTERS = {"LightGBM": fit_lightgbm, "CatBoost": fit_catboost, "DCN-v2 (DeepCTR-Torch)": fit_dcn}


def peer_scores(name: str, test: HeldOut) -> dict[str, np.ndarray]:
    """Test scores in each scenario, from the settings that did best on the validation rows."""
    data = test.config.data
    parts = [pd.read_parquet(paths) for paths in (data.train, data.valid)]
    labels, columns = [rows[data.label].to_numpy(float) for rows in parts], Columns(test.config, parts[0])
    tried = []
    for settings in SEARCHES[name]:
        predict = FITTERS[name](columns, parts, labels, test.clicks, 0, **settings)
        tried.append((_quality(labels[1], predict(parts[1]), test.clicks), predict))
        print(f"{name} {settings}: {abs(tried[-1][0]):.4f} on validation rows", flush=True)
    predict = max(tried, key=lambda entry: entry[0])[1]
    return {scenario: predict(rows) for scenario, rows in test.frames.items()}


def _quality(labels: np.ndarray, scores: np.ndarray, clicks: bool) -> float:
    return roc_auc_score(labels, scores) if clicks else -root_mean_squared_error(labels, scores)
