import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from logs import prepared_for, records_of, write_log
from sklearn import metrics as reference

from distrec.evaluation.metrics import ClickMetrics, Labelled, RatingMetrics
from distrec.evaluation.scenarios import scenario_codes
from distrec.features.keys import MISSING
from distrec.features.layout import UNKNOWN


def figures(kind, scores, labels, weights=None, users=None):
    counted, ones = kind(), np.ones(len(scores))
    scores, labels = np.array(scores, float), np.array(labels, float)
    weights, users = ones if weights is None else weights, ones.astype(int) if users is None else users
    counted.add(scores, Labelled(labels, weights, users, np.zeros_like(users)))
    return counted.compute()


@given(st.integers(0, 1000), st.sampled_from([0, 1, 3]))
def test_click_metrics_equal_scikit_learns(seed, decimals):
    random = np.random.default_rng(seed)
    scores = random.normal(-1, 1.5, 300).round(decimals)
    chances = 1 / (1 + np.exp(-scores))
    labels, weights, users = random.random(300) < chances, random.random(300) * 3, random.integers(0, 12, 300)
    mixed = [users == user for user in range(12) if len(set(labels[users == user])) == 2]
    aucs = [reference.roc_auc_score(labels[it], scores[it], sample_weight=weights[it]) for it in mixed]
    loss, rate = (
        reference.log_loss(labels, chances, sample_weight=weights),
        np.average(labels, weights=weights),
    )
    assert figures(ClickMetrics, scores, labels, weights, users) == pytest.approx(
        {
            "rows": 300,
            "auc": reference.roc_auc_score(labels, scores, sample_weight=weights),
            "gauc": np.average(aucs, weights=[weights[it].sum() for it in mixed]),
            "logloss": loss,
            "ne": loss / reference.log_loss(labels, np.full(300, rate), sample_weight=weights),
            "calibration": np.average(chances, weights=weights) / rate,
        }
    )


def test_auc_is_exact_enough_when_clicks_are_rare():
    random = np.random.default_rng(0)
    scores = random.normal(-6.7, 1, 300_000)
    labels = random.logistic(size=len(scores)) < scores
    assert labels.mean() < 0.003
    assert figures(ClickMetrics, scores, labels)["auc"] == pytest.approx(
        reference.roc_auc_score(labels, scores), abs=1e-6
    )


def test_rating_metrics_equal_scikit_learns():
    scores, labels, weights = np.random.default_rng(0).random((3, 100))
    rmse = reference.root_mean_squared_error(labels, scores, sample_weight=weights)
    mae = reference.mean_absolute_error(labels, scores, sample_weight=weights)
    assert figures(RatingMetrics, scores, labels, weights) == pytest.approx(
        {"rows": 100, "rmse": rmse, "mae": mae}
    )


def test_an_undefined_metric_is_none():
    one_class = figures(ClickMetrics, [0.1, 0.2], [0, 0])
    assert [key for key, value in one_class.items() if value is None] == ["auc", "gauc", "ne", "calibration"]
    assert set(figures(ClickMetrics, [0.1, 0.2], [0, 1], np.zeros(2)).values()) == {2, None}
    assert figures(ClickMetrics, [0.1, 0.2], [0, 1], users=np.full(2, MISSING))["gauc"] is None


def test_scenarios_take_away_what_they_say(tmp_path):
    _, prepared = prepared_for(write_log(tmp_path))
    rows, starts = records_of(prepared), {field.name: field.start for field in prepared.layout.fields}
    as_is, cold, missing = (
        codes[:, [starts[name] for name in ("user", "item", "genre", "page")]] == UNKNOWN
        for codes in scenario_codes(prepared.layout, rows, ["as_is", "cold", "cold_missing"])
    )
    assert (cold & ~as_is).mean(0) == pytest.approx([0.3, 0.3, 0, 0], abs=0.02)
    assert (missing & ~cold).mean(0) == pytest.approx([0, 0, 0.1, 0], abs=0.015)
    assert (cold[:, 0] & cold[:, 1]).mean() == pytest.approx(0.09, abs=0.015)
