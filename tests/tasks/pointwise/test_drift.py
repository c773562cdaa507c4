"""A warm start on a day that was logged wrongly."""

import numpy as np
import pytest
from feeds import feed, feed_config

import distrec
from distrec import InputError


@pytest.fixture(scope="module", params=["click", "rating"])
def go_on(request, tmp_path_factory):
    """Trains on the next day, after a change to its rows."""
    folder, task = tmp_path_factory.mktemp("before"), f"task={request.param}"
    distrec.train(feed_config(folder, feed(6000, 0, 3)), task, "train.epochs=1", quiet=True)

    def train(tmp_path, change, *overrides):
        config = feed_config(tmp_path, change(feed(3000, 3, 1)))
        return distrec.train(config, task, f"train.warm_start={folder}/run", *overrides)

    return train


BROKEN = {
    "no clicks": lambda rows: rows.assign(click=0),
    "all clicks": lambda rows: rows.assign(click=1),
    "most clicks lost": lambda rows: rows.assign(click=rows.click * (rows.user % 4 == 0)),
}


@pytest.mark.parametrize("fault", BROKEN)
def test_a_label_that_collapses_or_leaps_stops_the_run_unless_it_is_accepted(go_on, tmp_path, fault):
    with pytest.raises(InputError, match=r"The mean of 'click' has moved .*train\.accept_drift=true"):
        go_on(tmp_path, BROKEN[fault])
    drift = go_on(tmp_path, BROKEN[fault], "train.accept_drift=true")["warm_start"]["drift"]
    assert [it["feature"] for it in drift if it["share"] == "mean"] == ["click"]


@pytest.mark.parametrize(("factor", "named"), [(100, True), (0.01, True), (1.02, False)])
def test_a_number_that_moved_is_named(go_on, tmp_path, capsys, factor, named):
    go_on(tmp_path, lambda rows: rows.assign(price=rows.price * factor))
    assert ("The mean of 'price' has moved from" in capsys.readouterr().err) == named


def test_a_few_rows_with_no_click_are_no_collapse(go_on, tmp_path):
    assert go_on(tmp_path, lambda rows: rows[:12].assign(click=0))["warm_start"]["drift"] == []


def test_the_parent_model_is_reported_on_the_new_runs_test_rows(go_on, tmp_path):
    metrics = go_on(tmp_path, lambda rows: rows)
    feed(3000, 3, 1)[-300:].to_parquet(tmp_path / "tail.parquet")
    expected = distrec.evaluate(metrics["warm_start"]["from"], tmp_path / "tail.parquet", quiet=True)
    assert metrics["warm_start"]["earlier_test"]["as_is"] == pytest.approx(expected["as_is"])
    assert metrics["test"]["as_is"]["rows"] == 300


def test_a_mean_near_zero_has_moved_only_by_a_deviation(tmp_path):
    """Twice nothing is no leap."""

    def train(day, mean, *earlier):
        values = mean + np.tile([-1.0, 1.0], 5000)
        config = feed_config(tmp_path, feed(10_000, day, 1).assign(click=values, price=values), f"day{day}")
        return distrec.train(config, "task=rating", "train.epochs=1", *earlier, quiet=True)

    train(0, 0.05)
    earlier = f"train.warm_start={tmp_path}/day0"
    assert "mean" not in [it["share"] for it in train(1, -0.05, earlier)["warm_start"]["drift"]]
    with pytest.raises(InputError, match="The mean of 'click' has moved"):
        train(2, 2, earlier)
