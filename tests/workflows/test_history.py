"""Scoring with the rows since training."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from feeds import DAY, feed_config, request_feed
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

import distrec
from distrec.cli import main
from distrec.errors import InputError

TRAIN, LATER = request_feed(5000, 0, 8), request_feed(800, 8.01, 1)
POSITION = "context.features.position={kind: category, training_only: true}"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    config = feed_config(tmp_path_factory.mktemp("history"), TRAIN)
    distrec.train(config, "data.request=request", POSITION, "train.epochs=3", quiet=True)
    return config["output"]


@pytest.fixture(scope="module")
def live(run):
    return updated(run, LATER).predict(LATER)


def updated(run, *batches):
    model = distrec.load(run)
    for rows in batches:
        model.update(rows)
    return model


def test_history_finds_the_good_new_items_and_evaluate_reports_what_predict_gives(run, live):
    metrics, stale = distrec.evaluate(run, LATER, quiet=True), distrec.load(run).predict(LATER)
    assert metrics["live"]["auc"] == pytest.approx(roc_auc_score(LATER["click"], live), abs=1e-3)
    assert metrics["as_is"]["auc"] == pytest.approx(roc_auc_score(LATER["click"], stale), abs=1e-3)
    assert metrics["live"]["request_auc"] > metrics["as_is"]["request_auc"] + 0.015


def test_evaluate_counts_a_history_as_it_does_earlier_rows(run, live):
    for history in (LATER[:2000], pd.concat([TRAIN[-500:], LATER])):
        found = distrec.evaluate(run, LATER[2000:], history=history, quiet=True)["live"]["auc"]
        assert found == pytest.approx(roc_auc_score(LATER["click"][2000:], live[2000:]), abs=1e-3)


@settings(max_examples=10)
@given(st.integers(0, 999), st.integers(2, 9))
def test_one_batch_equals_the_same_rows_piecemeal_twice_or_late(run, live, seed, pieces):
    rows = pd.concat([LATER, LATER.sample(500, random_state=seed), TRAIN[-300:]])
    rows = rows.sample(frac=1, random_state=seed)
    model = updated(run, *(rows[piece::pieces] for piece in range(pieces)))
    np.testing.assert_allclose(model.predict(LATER), live, atol=1e-3)


@settings(max_examples=10)
@given(st.integers(0, 3000))
def test_a_label_changes_no_score_before_its_time_plus_the_delay(run, live, row):
    changed = LATER.copy()
    changed.loc[row, "click"] ^= 1
    differs = updated(run, changed).predict(LATER) != live
    assert LATER["time"][differs].min() > LATER["time"][row] + 60


def test_predict_takes_history_files_and_changes_nothing_stored(run, live, tmp_path):
    LATER[:2000].to_csv(tmp_path / "a.csv", index=False)
    LATER[2000:].to_parquet(tmp_path / "b.parquet")
    before, history = distrec.load(run).predict(LATER), [tmp_path / "b.parquet", tmp_path / "a.csv"]
    distrec.predict(run, LATER, tmp_path / "scores.parquet", history=history, quiet=True)
    np.testing.assert_allclose(pd.read_parquet(tmp_path / "scores.parquet")["score"], live, atol=1e-5)
    assert (distrec.load(run).predict(LATER) == before).all()


def test_history_travels_with_a_pickled_model(run, live):
    assert (pickle.loads(pickle.dumps(updated(run, LATER))).predict(LATER) == live).all()


def test_recommend_scores_as_predict_does(run):
    users = pd.DataFrame({"user": [3, 4, 9999], "time": LATER["time"].max()})
    items = LATER[["item", "price"]].drop_duplicates()
    top = distrec.load(run).recommend(users, 5, items=items, history=LATER).to_pandas()
    pairs = top[["user", "item"]].merge(users).merge(items)
    np.testing.assert_allclose(top["score"], updated(run, LATER).predict(pairs), atol=1e-4)


def test_rows_with_no_time_are_scored_as_now(run, monkeypatch):
    now, model = LATER["time"].max() + 100.0, updated(run, LATER)
    monkeypatch.setattr("time.time", lambda: now)
    scores = model.predict(LATER.drop(columns="time"))
    assert np.corrcoef(scores, model.predict(LATER.assign(time=int(now))))[0, 1] > 0.97


def test_a_training_only_feature_changes_no_score(run):
    model = distrec.load(run)
    assert (model.predict(LATER) == model.predict(LATER.drop(columns="position"))).all()


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (LATER.drop(columns="click"), "no column 'click'"),
        (LATER.drop(columns="time"), "no column 'time'"),
        (LATER.assign(click=np.where(LATER.index == 9, 7, 0)), "row 10 of the history"),
        (LATER.assign(time=LATER["time"].where(LATER.index != 9)), "row 10 of the history"),
    ],
)
def test_bad_history_is_refused_and_none_of_it_is_taken(run, rows, message):
    model = distrec.load(run)
    before = model.predict(LATER)
    with pytest.raises(InputError, match=message):
        model.update(rows)
    assert (model.predict(LATER) == before).all()


def test_by_gives_each_value_the_metrics_of_its_rows(run, live):
    rows = LATER.assign(device=np.where(LATER["user"] % 3, "phone", "desk"))
    metrics, desk = distrec.evaluate(run, rows, by="device", quiet=True), rows["device"] == "desk"
    assert metrics["device=desk"]["rows"] + metrics["device=phone"]["rows"] == len(rows)
    wanted = roc_auc_score(rows["click"][desk], live[desk])
    assert metrics["live device=desk"]["auc"] == pytest.approx(wanted, abs=1e-3)


def test_the_command_prints_every_metric_in_full(run, tmp_path, capsys):
    LATER.to_parquet(tmp_path / "later.parquet")
    with pytest.raises(SystemExit):
        main(["evaluate", run, str(tmp_path / "later.parquet")])
    assert {"calibration", "request_auc", "cold_missing", "live"} <= set(capsys.readouterr().out.split())


def test_compare_goes_by_the_order_within_requests(run, tmp_path):
    config = feed_config(tmp_path, TRAIN)
    distrec.train(config, "counters.keys=[]", "train.epochs=3", quiet=True)
    report = distrec.compare(config["output"], run, LATER[1000:], history=LATER[:1000], quiet=True)
    assert report["worse"]
    assert not distrec.compare(run, run, LATER, quiet=True)["worse"]


def test_the_report_shows_accuracy_against_the_age_of_the_history(run):
    by_age = json.loads(Path(run, "metrics.json").read_text())["insights"]["history"]
    assert [metrics["age"] for metrics in by_age] == [60, 600, 3600, 21_600, DAY, None]
    assert by_age[0]["auc"] > by_age[-2]["auc"] + 0.02
    page = Path(run, "report.html").read_text()
    assert all(f"{metrics['request_auc']:.4f}" in page for metrics in by_age)


def test_a_warm_start_carries_the_counters_on(run, tmp_path):
    config = feed_config(tmp_path, LATER)
    distrec.train(
        config, f"train.warm_start={run}", "data.request=request", POSITION, "train.epochs=1", quiet=True
    )
    rows = pd.concat([TRAIN[-200:], LATER[-200:]]).assign(time=LATER["time"].max() + DAY / 24)
    child, parent = distrec.load(config["output"]), updated(run, LATER)
    for field in (field for field in child.encoder.layout.fields if field.kind == "counter"):
        found, wanted = (
            np.ascontiguousarray(model.encode(pa.table(rows)).inputs[:, field.slots][:, 1:]).view(np.float16)
            for model in (child, parent)
        )
        np.testing.assert_allclose(found, wanted, atol=0.005, rtol=0.005)
    before = child.predict(rows)
    child.update(LATER)
    assert (child.predict(rows) == before).all()
