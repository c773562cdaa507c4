import json
import tracemalloc
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from logs import make_rows, settings_for, write_log
from sklearn.metrics import roc_auc_score

import distrec
from distrec.config import load_config
from distrec.shards.prepared import Size
from distrec.tasks.settings import resolve


def test_a_run_learns_and_writes_its_outputs(trained):
    config, metrics = trained
    run = Path(config["output"])
    assert json.loads((run / "metrics.json").read_text()) == metrics
    assert metrics["test"]["as_is"]["auc"] > metrics["test"]["cold_missing"]["auc"] > 0.75
    assert [metrics[part]["cold"]["rows"] for part in ("valid", "test")] == [1000, 1500]
    assert (metrics["train"]["rows"], metrics["train"]["epochs"]) == (6000, 4)
    assert list(metrics["speed"]) == ["prepare_s", "train_s", "train_rows_per_s", "data_wait_share"]


def test_the_resolved_config_trains_the_same_model(trained, tmp_path):
    config, metrics = trained
    again = distrec.train(f"{config['output']}/config.yaml", f"output={tmp_path}", quiet=True)
    assert again["test"] == metrics["test"]


def test_early_stopping_keeps_the_best_epoch(tmp_path):
    config = write_log(tmp_path)
    metrics = distrec.train(
        config, "train={epochs: 30, patience: 2, l2: 0}", "sampling.strategy=none", quiet=True
    )
    best = metrics["train"]["best_epoch"]
    assert metrics["train"]["epochs"] == best + 2 < 30
    assert metrics["valid"]["as_is"] == metrics["train"]["history"][best - 1]["valid"]["as_is"]
    assert distrec.evaluate(config["output"], config["data"]["valid"], quiet=True) == metrics["valid"]


def test_ratings_train_on_any_scale(tmp_path):
    errors = []
    for factor in (1, 1000):
        rows = make_rows()
        rows = rows.append_column("scaled", [rows["stars"].to_numpy() * factor])
        pq.write_table(rows, tmp_path / "train.parquet")
        settings = {**settings_for(tmp_path, label="scaled"), "task": "rating"}
        metrics = distrec.train(settings, "train.epochs=3", overwrite=True, quiet=True)
        errors.append(metrics["test"]["as_is"]["rmse"] / factor)
    assert errors[0] == pytest.approx(errors[1], abs=0.005)
    assert errors[0] < 0.45


def test_sampling_pays_where_values_go_missing(tmp_path):
    """With two columns that each give the label away, only sampling teaches the model to rely on either."""
    rows = make_rows()
    pq.write_table(rows.append_column("twin", rows["genre"]), tmp_path / "train.parquet")
    test = make_rows(3000, seed=1)
    test = test.append_column("twin", test["genre"]).drop_columns("genre")
    losses = {}
    for strategy in ("none", "random"):
        overrides = ("item.features={genre: category, twin: category}", "crosses=[]", "train.epochs=5")
        sampling = f"sampling={{strategy: {strategy}, max_ratio: 0.3}}"
        distrec.train(settings_for(tmp_path), *overrides, sampling, overwrite=True, quiet=True)
        pq.write_table(test, tmp_path / "test.parquet")
        figures = distrec.evaluate(tmp_path / "run", tmp_path / "test.parquet", absent=["genre"], quiet=True)
        losses[strategy] = figures["as_is"]["logloss"]
    assert losses["random"] < losses["none"] - 0.005


@pytest.mark.parametrize("rows", [9, 129])
def test_tiny_logs_with_ids_alone_train(tmp_path, rows):
    log = make_rows(rows)
    pq.write_table(log, tmp_path / "train.parquet")
    bare = (
        "user.features={}",
        "item.features={}",
        "context={}",
        "crosses=[]",
        "data.valid=none",
        "data.test=none",
    )
    metrics = distrec.train(settings_for(tmp_path), *bare, "train.l2=0", "train.epochs=40", quiet=True)
    assert metrics["train"]["rows"] == rows
    assert roc_auc_score(log["click"], distrec.load(tmp_path / "run").predict(log)) > 0.8


def test_a_loss_that_is_not_finite_stops_the_run(tmp_path):
    with pytest.raises(distrec.InputError, match="stopped being finite"):
        distrec.train(write_log(tmp_path), "train.learning_rate=1e30", quiet=True)


def test_ratings_stay_within_the_labels_range_and_recommend_still_orders_them(tmp_path):
    rows = make_rows(4000)
    stars = (2 * rows["stars"].to_numpy() - 3).round().clip(1, 5)
    pq.write_table(rows.drop_columns("stars").append_column("stars", [stars]), tmp_path / "train.parquet")
    metrics = distrec.train(
        settings_for(tmp_path, label="stars"), "task=rating", "train.epochs=4", quiet=True
    )
    model = distrec.load(tmp_path / "run")
    scores = model.predict(rows)
    assert (scores.min(), scores.max()) == (1, 5) and metrics["test"]["as_is"]["rmse"] < 1

    top = model.recommend(k=20).slice(0, 3000)
    stored = model.catalogues["user"].completed(model.catalogues["item"].completed(top))
    unbounded = model.scorer.unbounded_score(model.encode(stored).inputs).reshape(-1, 20)
    assert top["score"].to_numpy().max() == 5 < unbounded[:, 1].max()
    assert (np.diff(unbounded) < 1e-5).all()


def test_the_most_epochs_cost_no_memory(tmp_path):
    tracemalloc.start()
    try:
        overrides = ("train.epochs=3000000", "train.patience=1", "train.batch_size=2000")
        assert distrec.train(write_log(tmp_path), *overrides, quiet=True)["train"]["epochs"] < 100
        assert tracemalloc.get_traced_memory()[1] < 2e8
    finally:
        tracemalloc.stop()


def test_a_model_with_no_gradient_steps_reports_no_loss(tmp_path, capsys):
    metrics = distrec.train(write_log(tmp_path), "task=ranking", "model.name=als", "train.epochs=2")
    assert [epoch["loss"] for epoch in metrics["train"]["history"]] == [None, None]
    assert "loss" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("rows", "batch"), [(10**5, 1024), (10**6, 4096), (11 * 10**6, 16_384), (10**10, 262_144)]
)
def test_on_gpus_the_batch_grows_as_far_as_an_epoch_keeps_enough_steps(tmp_path, rows, batch):
    size, config = Size(rows, 100, 100, 0, 0, table_rows=200), load_config(settings_for(tmp_path))
    for hardware in ("train.device=cuda", "cluster={workers: 8, gpu: true}"):
        assert resolve(load_config(config, [hardware]), size).train.batch_size == batch
    assert resolve(config, size).train.batch_size == min(batch, 4096)
    assert resolve(config, size, on_gpus=True).train.batch_size == batch
