"""Logs that lack the user's ID, the item's or both."""

import re

import pyarrow.parquet as pq
import pytest
from logs import make_rows

import distrec
from distrec.models import MODELS

IDS = {"neither": (), "user": ("user",), "item": ("item",)}


def train(folder, sides, *overrides):
    parts = {part: folder / f"{part}.parquet" for part in ("train", "test", "valid")}
    for seed, path in enumerate(parts.values()):
        pq.write_table(make_rows(1500, seed), path)
    settings = {
        "data": {**parts, "label": "click"},
        "context": {"features": {"genre": "category", "age": "number", "topics": "set"}},
        "model": {"dim": 8},
        "train": {"epochs": 4, "learning_rate": 0.02},
        "output": folder / "run",
    }
    return distrec.train(settings | {side: {"id": side} for side in sides}, *overrides, quiet=True)


@pytest.mark.parametrize("sides", IDS.values(), ids=IDS)
@pytest.mark.parametrize("name", MODELS)
def test_every_model_learns_and_scores(tmp_path, name, sides):
    if name == "accm" and not sides:
        with pytest.raises(distrec.InputError, match="reads no context features"):
            train(tmp_path, sides, "model.name=accm")
        return
    figures = train(tmp_path, sides, f"model.name={name}")["test"]["as_is"]
    assert figures["auc"] > 0.75 or name == "accm"  # It reads no context.
    rows = pq.read_table(tmp_path / "test.parquet", columns=[*sides, "genre", "age", "topics", "click"])
    calibration = distrec.load(tmp_path / "run").predict(rows).mean() / rows["click"].to_numpy().mean()
    assert calibration == pytest.approx(figures["calibration"], abs=1e-4)


@pytest.mark.parametrize("sides", IDS.values(), ids=IDS)
def test_nothing_is_said_of_an_id_that_is_not_there_and_the_context_goes_missing(tmp_path, sides):
    metrics = train(tmp_path, sides, "sampling.strategy=adaptive")
    figures, insights = metrics["test"], metrics["insights"]
    assert [figures[name]["rows"] for name in ("new_user", "new_item") if name[4:] not in sides] in (
        [0],
        [0, 0],
    )
    assert figures["known"]["rows"] > 1400
    assert figures["cold_missing"]["auc"] < figures["cold"]["auc"] - 0.01
    assert {it["name"] for it in insights["features"]} == {*sides, "genre", "age", "topics"}
    assert set(insights["sampling"][0]["hidden"]) == {"genre", "age", "topics"}
    curve = insights["missing"]["curves"]["as_is"]
    assert len(curve) == 6 and curve[-1] < curve[0] - 0.03

    page = (tmp_path / "run/report.html").read_text().partition("</style>")[2]
    unspoken = {"user", "item"} - set(sides) | (set() if sides else {"ids?", "cold", "known", "gauc"})
    assert not re.findall(
        rf"(?i)\b({'|'.join(unspoken)})s?\b", re.sub("<.*?>|Listing users and items", " ", page)
    )


@pytest.mark.parametrize("sides", IDS.values(), ids=IDS)
def test_a_warm_start_goes_on_and_can_be_compared(tmp_path, sides):
    train(tmp_path, sides)
    pq.write_table(make_rows(1500, 7), later := tmp_path / "later.parquet")
    again = (f"data.train={later}", f"train.warm_start={tmp_path}/run", f"output={tmp_path}/next")
    assert distrec.train(tmp_path / "run/config.yaml", *again, quiet=True)["test"]["as_is"]["auc"] > 0.75
    verdict = distrec.compare(tmp_path / "next", tmp_path / "run", tmp_path / "test.parquet", quiet=True)
    assert verdict["slices"]["as_is"]["rows"] == 1500
