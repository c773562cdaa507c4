"""One peer, from a set's raw files to its test scores. Prints its figures as a line of JSON.

    python benchmarks/peer_run.py LightGBM|DeepFM|WDL|NFM CONFIG [--rows N] [--dim 16]

The neural peers are DeepCTR-Torch's, with one hidden layer of 64, for one epoch at batch 4,096. LightGBM
has its default 100 trees and no IDs, which is what makes it fast. Lists are left out, in the peers' favour.
The training rate counts only `fit`, on columns that are encoded and in memory.
"""

import argparse
import json
import sys
import time
import types

import pandas as pd
import yaml
from sklearn.metrics import roc_auc_score

BATCH_SIZE, HIDDEN = 4096, 64


def import_deepctr():
    # At import it would ask PyPI for its latest version.
    sys.modules["deepctr_torch.utils"] = types.SimpleNamespace(check_version=lambda version: None)
    import deepctr_torch.inputs
    import deepctr_torch.models

    return deepctr_torch


def fit_lightgbm(codes: pd.DataFrame, labels, arguments):
    import lightgbm

    features = list(codes.columns[2:])
    rows = lightgbm.Dataset(codes[features], labels, categorical_feature=features)
    began = time.perf_counter()
    model = lightgbm.train({"objective": "binary", "verbose": -1}, rows)
    return time.perf_counter() - began, lambda codes: model.predict(codes[features])


def fit_deepctr(codes: pd.DataFrame, labels, arguments):
    deepctr = import_deepctr()
    fields = [
        deepctr.inputs.SparseFeat(name, int(own.max()) + 1, arguments.dim) for name, own in codes.items()
    ]
    model = getattr(deepctr.models, arguments.peer)(fields, fields, dnn_hidden_units=(HIDDEN,))
    model.compile("adagrad", "binary_crossentropy")

    def arrays(codes: pd.DataFrame) -> dict:
        return {name: own.to_numpy() for name, own in codes.items()}

    began = time.perf_counter()
    model.fit(arrays(codes), labels, BATCH_SIZE, epochs=1, verbose=0)
    return time.perf_counter() - began, lambda codes: model.predict(arrays(codes), BATCH_SIZE)[:, 0]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("peer", choices=["LightGBM", "DeepFM", "WDL", "NFM"])
    parser.add_argument("config", type=argparse.FileType())
    parser.add_argument("--rows", type=int, help="train on only the first so many")
    parser.add_argument("--dim", type=int, default=16)
    arguments = parser.parse_args()
    config = yaml.safe_load(arguments.config)
    sides, label = [config["user"], config["item"]], config["data"]["label"]
    names = [side["id"] for side in sides]
    names += [name for side in sides for name, kind in side["features"].items() if kind == "category"]
    tables = [pd.read_parquet(side["table"]) for side in sides if "table" in side]

    def read(part: str, count: int | None = None) -> pd.DataFrame:
        logged = [name for name in names if not any(name in table.columns[1:] for table in tables)]
        rows = pd.read_parquet(config["data"][part], columns=[*logged, label])[:count]
        for table in tables:
            rows = rows.merge(table, "left")
        return rows

    train = read("train", arguments.rows)
    known = {name: pd.Index(train[name].dropna().unique()) for name in names}

    def encoded(rows: pd.DataFrame) -> pd.DataFrame:
        return pd.DataFrame(
            {name: (own.get_indexer(rows[name]) + 1).astype("int32") for name, own in known.items()}
        )

    fit = fit_lightgbm if arguments.peer == "LightGBM" else fit_deepctr
    seconds, predict = fit(encoded(train), train[label].to_numpy(), arguments)
    began = time.perf_counter()
    scores = predict(encoded(test := read("test")))
    figures = {"scoring": len(test) / (time.perf_counter() - began), "training": len(train) / seconds}
    print(json.dumps(figures | {"auc": roc_auc_score(test[label], scores)}))


if __name__ == "__main__":
    main()
