"""The peer of counters: LightGBM on the same decayed sums, for keys chosen by hand. Prints its test metrics.

python benchmarks/counter_trees.py SETS/news binary|lambdarank
"""

import json
import sys
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.metrics import roc_auc_score

from distrec.config import load_config
from distrec.evaluation.requests import request_metrics
from distrec.features.decayed_sums import LIVES, NO_KEY, Events, Timeline, no_sums
from distrec.features.parsing.columns import as_times

PARTS = ("train", "valid", "test")
CONTEXTS, TASTES = ("tab", "front_page"), ("first_tag", "duration_bucket")
SETTINGS = {
    "learning_rate": 0.06,
    "feature_fraction": 0.3,
    "min_data_in_leaf": 200,
    "max_bin": 63,
    "eval_at": 10,
}


def inputs_of(config, rows: pd.DataFrame, times: np.ndarray, labels: np.ndarray) -> pd.DataFrame:
    columns = {}
    for name, feature in config.features.items():
        if feature.kind in ("number", "category"):
            columns[name] = (
                rows[name].astype(float) if feature.kind == "number" else rows[name].factorize()[0]
            )
    if "tag" in rows:
        rows = rows.assign(
            first_tag=rows["tag"].str[0], duration_bucket=pd.qcut(rows["video_duration"].astype(float), 6)
        )
    user, item, mean = config.user.id, config.item.id, labels[rows["part"] == "train"].mean()
    keys = [[user], [item], [user, item]]
    keys += [[side, name] for side in (user, item) for name in CONTEXTS if name in rows]
    for key in keys + [[user, name] for name in TASTES if name in rows]:
        groups = rows.groupby(key).ngroup().fillna(NO_KEY).to_numpy(np.int64)[:, None]
        timeline = Timeline(Events(groups, times, np.ones(len(rows)), labels - mean, np.arange(len(rows))))
        timeline.add_to(sums := no_sums(groups), groups, times, times - config.counters.delay)
        sums[:, 0, LIVES : 2 * LIVES] /= sums[:, 0, :LIVES] + 1 / (mean * (1 - mean))
        sums[np.isinf(sums)] = np.nan
        columns |= {f"{'_'.join(key)}_{place}": column for place, column in enumerate(sums[:, 0].T)}
    return pd.DataFrame(columns, dtype=np.float32)


def main(folder: Path, objective: str) -> None:
    config = load_config(folder / "config.yaml")
    request = config.data.request
    rows = pd.concat(pd.read_parquet(folder / f"{part}.parquet").assign(part=part) for part in PARTS)
    rows = rows.sort_values(request or config.data.time, ignore_index=True)
    times, labels = (
        as_times(pa.chunked_array([rows[config.data.time]])),
        rows[config.data.label].to_numpy(float),
    )
    inputs, (train, valid, test) = (
        inputs_of(config, rows, times, labels),
        (rows["part"] == it for it in PARTS),
    )
    few = [name for name, it in config.features.items() if it.kind == "category" and inputs[name].max() < 40]
    fit, check = (
        lightgbm.Dataset(
            inputs[part],
            labels[part],
            categorical_feature=few,
            group=rows[part].groupby(request).size() if objective == "lambdarank" else None,
        )
        for part in (train, valid)
    )
    settings = SETTINGS | {"objective": objective, "early_stopping_round": 50, "verbose": -1}
    models = [lightgbm.train(settings | {"num_leaves": leaves}, fit, 1500, [check]) for leaves in (7, 31)]
    best = (min if objective == "binary" else max)(
        models, key=lambda it: list(it.best_score["valid_0"].values())
    )
    scores = best.predict(inputs[test])
    metrics = {"auc": roc_auc_score(labels[test], scores)}
    if request:
        within = request_metrics(scores, labels[test], rows[request][test].factorize()[0] + 1)[1]
        metrics["request_auc"] = within[:, 0].mean()
    print(json.dumps(metrics))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
