"""Target encodings that must not leak, row weights, down-sampling, and honest cold splits."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from logs import make_rows, prepared_for, records_of, settings_for, write_log

import distrec
from distrec.features.layout import UNKNOWN


def with_column(rows, name, values):
    return rows.drop_columns(name).append_column(name, [values])


def record_slots(folder, rows, *overrides):
    """Each part's encoded rows and target encodings, in an order that labels do not change."""
    pq.write_table(rows, folder / "train.parquet")
    _, prepared = prepared_for(settings_for(folder), "model.track_records=true", *overrides)
    slots = np.concatenate([np.r_[field.slots] for field in prepared.layout.fields if field.kind == "record"])
    return {part: (records := records_of(prepared, part), records.codes[:, slots]) for part in prepared.parts}


@pytest.mark.parametrize("time", ["data.time=time", "data.time="])
def test_no_row_sees_its_own_label_or_a_held_out_one(tmp_path, time):
    rows = make_rows(3000)
    rows = rows.append_column("number", [np.arange(3000) + 1e6]).drop_columns("weight")
    before = record_slots(tmp_path, rows, time, "data.weight=number")
    numbers = {part: (records.weights - 1e6).astype(int) for part, (records, _) in before.items()}
    clicks = rows["click"].to_numpy()

    def after_flipping(flipped):
        changed = clicks.copy()
        changed[flipped] ^= 1
        return record_slots(tmp_path, with_column(rows, "click", changed), time, "data.weight=number")

    after = after_flipping(np.concatenate([numbers["valid"], numbers["test"]]))
    assert all((after[part][1] == before[part][1]).all() for part in before)

    # One flip moves the mean label a little, and the encodings of its user's rows in other folds far.
    change = np.abs(
        after_flipping(numbers["train"][0])["train"][1].view("f") - before["train"][1].view("f")
    ).max(1)
    assert change[0] < 0.01 < 0.1 < change.max()


def test_ids_that_carry_no_signal_do_not_look_as_if_they_did(tmp_path):
    """A target encoding that held its row's own label would give a training loss far below that of a coin."""
    rows, random = make_rows(6000), np.random.default_rng(5)
    rows = with_column(
        with_column(rows, "click", random.integers(0, 2, 6000)), "user", random.integers(0, 2000, 6000)
    )
    pq.write_table(pa.concat_tables([rows, rows[:2000]]), tmp_path / "train.parquet")
    frozen_ids = ("train.table_learning_rate=1e-9", "train.epochs=3", "model.name=cccc_plus")
    assert (
        distrec.train(settings_for(tmp_path), *frozen_ids, quiet=True)["train"]["history"][-1]["loss"] > 0.68
    )


def test_a_target_encoding_is_kept_for_the_context_that_matters_and_hidden_with_its_id(tmp_path):
    rows = make_rows()
    pq.write_table(rows.append_column("shelf", rows["genre"]), tmp_path / "train.parquet")
    _, prepared = prepared_for(
        settings_for(tmp_path), "context.features.shelf=category", "model.track_records=true"
    )
    layout, codes = prepared.layout, records_of(prepared).codes
    records = [field for field in layout.fields if field.kind == "record"]
    assert [field.name.removeprefix("record of ") for field in records] == [
        "user",
        "user x shelf",
        "item",
        "item x shelf",
    ]
    hidden = np.zeros((len(codes), len(layout.fields)), bool)
    hidden[:, 0] = True
    assert [layout.hide(codes, hidden)[:, field.slots].any() for field in records] == [
        False,
        False,
        True,
        True,
    ]


def test_row_weights_count_in_the_loss_and_the_metrics(tmp_path):
    rows = make_rows(8000)
    pq.write_table(
        with_column(rows, "weight", 1.0 + 4 * rows["click"].to_numpy()), tmp_path / "train.parquet"
    )
    metrics = distrec.train(settings_for(tmp_path, weight="weight"), "train.epochs=4", quiet=True)
    assert metrics["test"]["as_is"]["calibration"] == pytest.approx(1, abs=0.05)
    assert distrec.load(tmp_path / "run").predict(rows).mean() > rows["click"].to_numpy().mean() + 0.15


@pytest.mark.parametrize("by", ["distrec", "the log"])
def test_probabilities_are_right_when_nine_in_ten_negatives_are_dropped(tmp_path, by):
    rows, random = make_rows(60_000), np.random.default_rng(5)
    clicks = rows["click"].to_numpy() * (random.random(60_000) < 0.25)
    rows = with_column(rows, "click", clicks)
    kept = rows if by == "distrec" else rows.filter((clicks == 1) | (random.random(60_000) < 0.1))
    pq.write_table(kept, tmp_path / "train.parquet")
    key = "keep_negatives" if by == "distrec" else "logged_negatives"
    # A refit leans on 2,000 rows here, whose own rate is uncertain by the 5% that is allowed below.
    overrides = (f"data.{key}=0.1", "train.epochs=4", "train.refit=false")
    metrics = distrec.train(settings_for(tmp_path), *overrides, quiet=True)
    assert metrics["train"]["rows"] < 11_000
    fresh = make_rows(20_000, seed=1)
    true_rate = fresh["click"].to_numpy().mean() * 0.25
    assert distrec.load(tmp_path / "run").predict(fresh).mean() / true_rate == pytest.approx(1, abs=0.05)
    assert metrics["test"]["as_is"]["calibration"] == pytest.approx(1, abs=0.15)
    distrec.train(settings_for(tmp_path), *overrides[:2], overwrite=True, quiet=True)
    assert distrec.load(tmp_path / "run").predict(fresh).mean() / true_rate == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(("holdout", "sides"), [("users", [0]), ("items", [1]), ("entities", [0, 1])])
def test_held_out_entities_are_really_new(tmp_path, holdout, sides):
    pq.write_table(make_rows(), tmp_path / "train.parquet")
    _, prepared = prepared_for(settings_for(tmp_path), f"data.holdout={holdout}")
    assert sum(map(prepared.rows, prepared.parts)) == 6000
    for part in ("valid", "test"):
        new = records_of(prepared, part).codes[:, :2] == UNKNOWN
        assert new[:, sides].any(1).all()
        assert new.any(0).tolist() == [side in sides for side in (0, 1)]
        assert 520 < len(new) < 680


def test_rows_with_a_really_new_user_are_reported_apart(tmp_path):
    log = write_log(tmp_path)
    test = pq.read_table(log["data"]["test"])
    test = with_column(test, "user", np.where(np.arange(1500) < 200, 12345, test["user"]))
    pq.write_table(test, log["data"]["test"])
    pq.write_table(test[:200], tmp_path / "new.parquet")
    figures = distrec.train(log, "train.epochs=1", quiet=True)["test"]
    alone = distrec.evaluate(log["output"], tmp_path / "new.parquet", quiet=True)["as_is"]
    assert figures["new_user"] == pytest.approx(alone, abs=1e-6)
    assert (figures["new_item"]["rows"], figures["new_item"]["auc"]) == (0, None)
