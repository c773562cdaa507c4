"""The saved model has learnt all of `data.train`, and the metrics are of rows that it had not met."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from feeds import feed, feed_config
from logs import OTHER_KINDS, make_rows, settings_for
from sklearn.metrics import log_loss

import distrec
from distrec.artifacts.counters import CounterFiles
from distrec.artifacts.paths import RunPaths
from distrec.artifacts.warm_start import RunChain
from distrec.features.decayed_sums import LIVES
from distrec.models import MODELS
from distrec.tasks.ranking.models import RANKERS
from distrec.training.loop import Loop

UNCUT = ("data.valid=none", "data.test=none")


def tomorrows(config, tmp_path, metric, *overrides):
    feed(4000, 10, 0.5).to_parquet(tmp_path / "next.parquet")
    metrics = distrec.train(config, *overrides, overwrite=True, quiet=True)
    return metrics, distrec.evaluate(config["output"], tmp_path / "next.parquet", quiet=True)["as_is"][metric]


def test_the_saved_model_is_as_good_tomorrow_as_one_trained_on_all_rows(tmp_path):
    config = feed_config(tmp_path, feed(20_000, 0, 10))
    refitted, auc = tomorrows(config, tmp_path, "auc")
    plain, stale = tomorrows(config, tmp_path, "auc", "train.refit=false")
    whole = tomorrows(config, tmp_path, "auc", *UNCUT, f"train.epochs={plain['train']['best_epoch']}")[1]
    assert auc > whole - 0.01 > stale + 0.05
    assert (refitted["valid"], refitted["test"]) == (plain["valid"], plain["test"])
    assert refitted["refit"]["rows"] == 4000 and "refit" not in plain


@pytest.mark.parametrize("name", ["dha", "als"])
def test_so_is_a_ranking_model(tmp_path, name):
    config = feed_config(tmp_path, feed(20_000, 0, 10)) | {"task": "ranking"}
    small = (f"model.name={name}", "model.dim=16", "train={epochs: 2, steps: 16}")
    refitted, figure = tomorrows(config, tmp_path, "map@100", *small)
    plain, stale = tomorrows(config, tmp_path, "map@100", *small, "train.refit=false")
    chosen = (f"model.{key}={plain['train'][key]}" for key in ("popularity", "new_item_scale"))
    whole = tomorrows(config, tmp_path, "map@100", *small, *UNCUT, *chosen)[1]
    assert figure > 0.9 * whole > 1.5 * stale
    assert refitted["test"] == plain["test"]


@pytest.mark.parametrize("name", [*MODELS, *RANKERS])
def test_every_model_takes_in_the_cut_rows_and_never_the_given_files(tmp_path, name):
    rows = make_rows(1500).to_pandas()
    rows.loc[1400:, ["user", "item", "country", "click"]] = (1, "late", "late", 1)
    rows.to_parquet(tmp_path / "train.parquet")
    make_rows(200, 1).to_pandas().assign(item="unmet").to_parquet(tmp_path / "test.parquet")
    config = settings_for(tmp_path, time="time", test=str(tmp_path / "test.parquet"))
    task = ("task=ranking", "train.steps=2") if name in RANKERS else ()
    distrec.train(config, *OTHER_KINDS, f"model.name={name}", *task, "train.epochs=1", quiet=True)
    model = distrec.load(tmp_path / "run")
    unknown = [
        model.encode(make_rows(1).drop_columns("item").append_column("item", [[item]])).unknown["item"]
        for item in ("late", "unmet")
    ]
    assert unknown == [0, 1]


def test_a_ranking_refit_starts_from_the_measured_model(tmp_path, monkeypatch):
    """With its epoch taken away, every known user, and each encoder, is what it was."""
    rows = make_rows(3000).to_pandas()
    rows.loc[2900:, ["user", "item", "country", "genre", "click"]] = (1, "late", "late", 9, 1)
    rows.to_parquet(tmp_path / "train.parquet")
    config = settings_for(tmp_path, time="time") | {"task": "ranking", "train": {"epochs": 1, "steps": 4}}
    small = (*OTHER_KINDS, "model.popularity=0", "model.new_item_scale=1")
    distrec.train(config, *small, "train.refit=false", f"output={tmp_path}/plain", quiet=True)
    monkeypatch.setattr("distrec.tasks.ranking.loop.RefitLoop._moves", lambda *_: [lambda: None])
    distrec.train(config, *small, quiet=True)

    models, known = (
        [distrec.load(tmp_path / name) for name in ("plain", "run")],
        rows[:2000].query("click == 1"),
    )
    assert np.array_equal(*(model.predict(known) for model in models))
    first_layers = [  # Of the users' interactions, with a row for each item.
        np.load(f"{model.folder}/user/tables/0.npy")[
            model.catalogues["item"].numbers_of(pa.table(known[["item"]]))
        ]
        for model in models
    ]
    assert np.array_equal(*first_layers)


@pytest.mark.parametrize("keys", ["auto", "[]"])
def test_a_chain_learns_each_row_once(tmp_path, keys):
    """The first run leaves its tail in the handover, as all runs of format 1 did."""
    earlier = ()
    for day, refit in enumerate(("false", "true", "true")):
        config = feed_config(tmp_path, feed(1000, day, 1), f"day{day}")
        metrics = distrec.train(
            config, *earlier, f"train.refit={refit}", "train.epochs=1", f"counters.keys={keys}", quiet=True
        )
        earlier = (f"train.warm_start={config['output']}",)
        assert metrics["train"]["rows"] == (800, 1000, 800)[day]
    chain = RunChain.load(RunPaths(config["output"]).handover)
    model = distrec.load(config["output"])
    if keys == "auto":  # The last key is that of all rows.
        counted = CounterFiles.open(model.counter_files).table().parts[-1]["sums"][-1, LIVES - 1]
    else:
        counted = model.encoder.transforms["record of user"].totals[:, 0].sum()
    assert (chain.runs, chain.rows, round(counted)) == (3, 3000, 3000)


class Crash(BaseException):
    pass


@pytest.mark.parametrize(
    "task", [("train.batch_size=128",), ("task=ranking", "train.steps=3", "model.dim=8")]
)
def test_a_run_that_is_killed_in_its_refit_resumes_there(tmp_path, monkeypatch, capsys, task):
    config, overrides = (
        feed_config(tmp_path, feed(4000, 0, 4)),
        (*task, "train.epochs=2", "train.checkpoint_every=0"),
    )
    unbroken = distrec.train(config, *overrides, f"output={tmp_path}/unbroken", quiet=True)

    def confer(self, *arguments, original=Loop._sync):
        if self.job.folder.endswith("refit") and self.position.step == 4:
            raise Crash
        return original(self, *arguments)

    with monkeypatch.context() as patched:
        patched.setattr(Loop, "_sync", confer)
        with pytest.raises(Crash):
            distrec.train(config, *overrides, quiet=True)
    resumed = distrec.train(config, *overrides)
    assert "Refitting. Resuming after step 3" in capsys.readouterr().err
    assert resumed["test"] == unbroken["test"]
    rows = feed(500, 3, 2)
    assert np.array_equal(*(distrec.load(tmp_path / name).predict(rows) for name in ("run", "unbroken")))


def test_cut_rows_of_one_class_or_of_no_weight_stop_nothing(tmp_path):
    rows = feed(1000, 0, 2).assign(weight=1.0)
    late = rows.index >= 800
    for name, changed in {
        "click": rows.assign(click=rows.click * ~late),
        "weight": rows.assign(weight=1.0 * ~late),
    }.items():
        settings = ("data.weight=weight", "train.epochs=1", "train.accept_drift=true")
        metrics = distrec.train(feed_config(tmp_path, changed, name), *settings, quiet=True)
        assert ("refit" in metrics) == (name == "click")
        assert np.isfinite(distrec.load(tmp_path / name).predict(rows)).all()


@pytest.mark.parametrize("lost", [400, 800])
def test_newest_rows_whose_clicks_are_missing_are_not_learnt(tmp_path, capsys, lost):
    rows = feed(4000, 0, 2)
    config = feed_config(tmp_path, rows.assign(click=rows.click * (rows.index < 4000 - lost)))
    assert "refit" not in distrec.train(config, "train.epochs=1")
    assert "train.accept_drift=true" in capsys.readouterr().err
    distrec.train(feed_config(tmp_path, rows, "whole"), "train.epochs=1", "train.refit=false", quiet=True)
    scores, wanted = (distrec.load(tmp_path / name).predict(rows) for name in ("run", "whole"))
    assert scores == pytest.approx(wanted)
    following = feed_config(tmp_path, feed(1000, 2, 1), "next")
    assert distrec.train(following, f"train.warm_start={tmp_path}/run", quiet=True)["train"]["rows"] == 800
    accepted = distrec.train(config, "train.epochs=1", "train.accept_drift=true", overwrite=True, quiet=True)
    assert accepted["refit"]["rows"] == 800


@pytest.mark.parametrize("refit", ["true", "false"])
def test_recommend_uses_the_latest_price(tmp_path, refit):
    rows = feed(3000, 0, 1)
    item = rows.item.iloc[-1]
    rows.loc[(rows.index >= 2900) & (rows.item == item), "price"] = 5.0 if rows.price.iloc[-1] > 9 else 13.0
    distrec.train(feed_config(tmp_path, rows), f"train.refit={refit}", "train.epochs=1", quiet=True)
    model = distrec.load(tmp_path / "run")
    expected = model.predict([{"user": -1, "item": item, "price": rows.price.iloc[-1]}])
    assert model.recommend([-1], items=[item])["score"].to_numpy() == pytest.approx(expected, abs=1e-6)


def test_with_nothing_to_stop_it_a_sparse_log_is_not_memorised(tmp_path):
    def sparse(count, seed):
        random = np.random.default_rng(seed)
        user, item = random.integers(0, 5000, count), random.integers(0, 3000, count)
        click = random.logistic(size=count) < item % 9 / 4 - 2
        return pd.DataFrame({"user": user, "item": item, "price": item % 9, "click": click})

    distrec.train(feed_config(tmp_path, sparse(10_000, 0), timed=False), *UNCUT, quiet=True)
    fresh = sparse(5000, 1)
    constant = log_loss(fresh.click, np.full(len(fresh), fresh.click.mean()))
    assert log_loss(fresh.click, distrec.load(tmp_path / "run").predict(fresh)) < constant
