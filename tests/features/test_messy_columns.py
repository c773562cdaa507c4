"""Text in several Unicode forms, cells that are no numbers, and columns that cannot be read."""

import json
import unicodedata

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import distrec
from distrec import InputError, storage
from distrec.config import Feature
from distrec.features.keys import MISSING
from distrec.features.parsing.columns import as_categories, as_numbers
from distrec.features.values import feature_values

CITIES = ["S\u00e3o Paulo", "Z\u00fcrich", "\uc11c\uc6b8", "\u30ac\u30b6", "Vi\u1ec7t Tr\u00ec", "New York"]
RETYPED = [unicodedata.normalize("NFD", it).replace(" ", "\u00a0") + "\u202f" for it in CITIES]


def frame(seed=0, **columns):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {name: random.integers(0, size, 120) for name, size in {"u": 20, "i": 9, "y": 2}.items()} | columns
    )


def train(folder, rows, features=None, *overrides):
    folder.mkdir(exist_ok=True)
    rows.to_parquet(folder / "log.parquet")
    data, user = {"train": folder / "log.parquet", "label": "y"}, {"id": "u", "features": features}
    settings = {"data": data, "user": user, "item": {"id": "i"}, "output": folder / "run"}
    return distrec.train(settings, "train.epochs=1", *overrides, quiet=True)


@pytest.mark.parametrize(
    ("kind", "cell"), [("category", str), ("set", str.split), ("sequence", lambda it: [it])]
)
def test_unicode_forms_and_kinds_of_space_are_one_value(kind, cell):
    def read(texts):
        return pa.array(feature_values("f", Feature(kind=kind), pa.array([cell(it) for it in texts])))

    assert read(RETYPED).equals(read(CITIES))
    assert read(CITIES[-1:]).equals(read(CITIES)[-1:])
    assert pa.array(feature_values("f", Feature(kind=kind), read(RETYPED))).equals(read(CITIES))


def test_accents_and_case_still_count():
    keys = as_categories(pa.array(["cafe", "caf\u00e9", "Caf\u00e9", "\u00a0", None]))
    assert len(set(keys)) == 4 and keys[3] == MISSING


def test_a_model_from_before_text_was_normalised_finds_its_values_and_so_does_its_warm_start(tmp_path):
    first, second = (frame(seed, city=CITIES * 20) for seed in (0, 1))
    train(tmp_path / "old", first, {"city": {"kind": "category", "normalize": False}})
    expected = distrec.load(old := tmp_path / "old/run").predict(first)
    manifest = json.loads((old / "model/model.json").read_text())
    del manifest["config"]["user"]["features"]["city"]["normalize"]
    (old / "model/model.json").write_text(json.dumps(manifest | {"stamp": "older"}))
    storage.seal(str(old / "model"))
    assert distrec.load(old).predict(first) == pytest.approx(expected)
    warm = train(tmp_path / "new", second, {"city": "category"}, f"train.warm_start={old}")
    assert "city" not in warm["warm_start"]["added"]
    assert distrec.load(tmp_path / "new/run").encode(pa.table(second)).unknown["city"] == 0


def test_a_spreadsheets_errors_are_missing_numbers():
    errors = ["#DIV/0!", "#VALUE!", " #REF! ", "#NAME?", "#NUM!", "#WERT!", "#NV", "#####", "Err:502"]
    assert np.array_equal(as_numbers(pa.array([*errors, "1.5"])), [np.nan] * 9 + [1.5], equal_nan=True)


WORDS, NESTED = ["view", "buy"] * 60, [[[1, 2], [3]]] * 120


@pytest.mark.parametrize(
    ("columns", "features", "message", "fixed"),
    [
        ({"y": WORDS}, None, "'y' .* 'view' and 'buy'. A click label is 0 or 1", {"y": [0, 1] * 60}),
        ({"y": [[0], [1]] * 60}, None, "'y' holds list.* A click label is 0 or 1", {"y": [0, 1] * 60}),
        (
            {"h": NESTED},
            {"h": "sequence"},
            "'h' holds lists of lists. Join [^.]*.$",
            {"h": [[1, 2, 3]] * 120},
        ),
        ({"h": NESTED}, {"h": "vector"}, "'h' holds lists of lists. Join [^.]*.$", {"h": [[1, 2, 3]] * 120}),
        ({"i": [[1, 2]] * 120}, None, "'i' holds list.* each member of a list a row", {"i": [1, 2] * 60}),
        (
            {"p": ["4.5", "unknown"] * 60},
            {"p": "number"},
            "'p' .* 'unknown'.* empty cell",
            {"p": ["4.5", ""] * 60},
        ),
        (
            {"p": ["$477.76"] * 120},
            {"p": "number"},
            r"'p' .* '\$477.76'. Write plain",
            {"p": ["477.76"] * 120},
        ),
    ],
)
def test_a_column_that_cannot_be_read_is_named_with_a_hint_that_works(
    tmp_path, columns, features, message, fixed
):
    with pytest.raises(InputError, match=message):
        train(tmp_path, frame(**columns), features)
    assert train(tmp_path, frame(**fixed), features)["train"]["rows"]
