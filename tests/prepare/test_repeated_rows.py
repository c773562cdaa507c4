"""Rows that come twice, within a log or in other files, never flatter a metric."""

from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from feeds import feed, feed_config
from hypothesis import given
from hypothesis import strategies as st

import distrec
from distrec import InputError
from distrec.config import load_config
from distrec.hashing import random_bits
from distrec.prepare.scan import PartStats
from distrec.prepare.trained_rows import repeats
from distrec.readers.fingerprints import Sketch

QUICK = "train.epochs=1"


def coin_tosses(count, seed=0, users=500, items=300):
    random = np.random.default_rng(seed)
    columns = {"user": users, "item": items, "price": 1, "click": 2}
    return pd.DataFrame({name: random.integers(0, size, count) for name, size in columns.items()})


@pytest.mark.parametrize("ids", ["both", "none"])
def test_copies_go_to_one_part(tmp_path, ids):
    config = feed_config(
        tmp_path, pd.concat([coin_tosses(2000)] * 4).sample(frac=1, random_state=0), timed=False
    )
    if ids == "none":
        config |= {"user": {}, "item": {}, "context": {"features": {"user": "category", "item": "category"}}}
    metrics = distrec.train(config, "model.name=nfm", "train.epochs=8", "data.valid=none", quiet=True)
    assert metrics["test"]["as_is"]["auc"] < 0.57
    assert metrics["test"]["as_is"]["rows"] == pytest.approx(800, abs=8)


def test_rows_that_are_alike_by_chance_are_still_cut_at_random(tmp_path):
    """Keeping them together would hold out whole items, and hide what the model knows."""
    rows = coin_tosses(8000, items=1500)
    rows["click"] = np.random.default_rng(1).random(8000) < np.where(rows.item % 2, 0.85, 0.15)
    config = feed_config(tmp_path, rows, timed=False) | {"user": {}}
    assert distrec.train(config, "train.epochs=3", quiet=True)["test"]["as_is"]["auc"] > 0.75


@pytest.fixture(scope="module", params=[True, False], ids=["timed", "untimed"])
def runs(request, tmp_path_factory):
    """A folder with `old`, which learnt the first day, and `new`, which went on with the second."""
    folder = tmp_path_factory.mktemp("days")
    for name, day, earlier in (("old", 0, ()), ("new", 1, (f"train.warm_start={folder}/old",))):
        config = feed_config(folder, feed(3000, day, 1), name, timed=request.param)
        distrec.train(config, *earlier, QUICK, quiet=True)
    return folder, request.param


FORMS = {
    "as text, shuffled": lambda rows: rows.sample(frac=1, random_state=0),
    "a tenth": lambda rows: rows.sample(frac=0.1, random_state=0),
    "without their times": lambda rows: rows.drop(columns="time"),
    "among new rows": lambda rows: pd.concat([rows, feed(3000, 2, 1)]),
}


@pytest.mark.parametrize("form", FORMS)
def test_learnt_rows_are_refused_by_compare_and_named_by_evaluate(runs, tmp_path, capsys, form):
    FORMS[form](feed(3000, 1, 1)).to_csv(tmp_path / "rows.csv", index=False)
    with pytest.raises(InputError, match=r"repeat those of the data\.train of .*new"):
        distrec.compare(runs[0] / "new/model", runs[0] / "old", tmp_path / "rows.csv", quiet=True)
    distrec.evaluate(runs[0] / "new", tmp_path / "rows.csv")
    assert "the figures flatter the model" in capsys.readouterr().err


def test_new_rows_are_neither_refused_nor_named(runs, tmp_path, capsys):
    feed(3000, 1, 1, seed=1).to_csv(tmp_path / "rows.csv", index=False)
    assert not distrec.compare(runs[0] / "new", runs[0] / "old", tmp_path / "rows.csv", quiet=True)["worse"]
    distrec.evaluate(runs[0] / "new", tmp_path / "rows.csv")
    assert "flatter" not in capsys.readouterr().err


@pytest.mark.parametrize("task", ["click", "ranking"])
@pytest.mark.parametrize("timed", [True, False])
def test_a_copy_of_the_training_file_is_no_held_out_part(tmp_path, task, timed):
    feed(2000, 0, 1)[::-1].to_csv(tmp_path / "copy.csv", index=False)
    config = feed_config(tmp_path, feed(2000, 0, 1), timed=timed)
    with pytest.raises(InputError, match=r"data\.valid repeats rows of data\.train"):
        distrec.train(config, f"task={task}", f"data.valid={tmp_path}/copy.csv", quiet=True)
    assert (
        "data.valid repeats rows"
        in distrec.check(config, f"task={task}", f"data.valid={tmp_path}/copy.csv").problems[0]
    )


def test_a_file_that_has_grown_is_not_learnt_again(runs, tmp_path):
    config = feed_config(tmp_path, pd.concat([feed(3000, day, 1) for day in range(3)]), timed=runs[1])
    with pytest.raises(InputError, match=r"data\.train repeats rows that .*new has learnt"):
        distrec.train(config, f"train.warm_start={runs[0]}/new", quiet=True)


@given(
    st.integers(0, 999),
    st.sampled_from([30, 1000, 10**6]),
    st.sampled_from([300, 5000]),
    st.sampled_from([0.03, 0.5]),
)
def test_a_copy_is_told_from_fresh_rows_however_alike_all_rows_are(seed, kinds, count, rate):
    config = load_config({"data": {"train": "x", "label": "y"}, "user": {"id": "u"}, "output": "o"})
    random = np.random.default_rng(seed)

    def drawn(size):
        return np.stack([random.zipf(1.02, size) % kinds, random.random(size) < rate])

    def sketched(rows):
        return {"untimed": Sketch.of(random_bits(rows[0], "row"), rows[1].astype(float), rows.shape[1])}

    learnt = drawn(count)
    for size in (count // 10, count, 5 * count):
        assert not repeats(config, sketched(learnt), sketched(drawn(size)))
    if kinds > 30:
        assert repeats(config, sketched(learnt), sketched(learnt))
        assert repeats(
            config, sketched(learnt), sketched(np.concatenate([learnt, drawn(count // 5)], axis=1))
        )


def test_held_out_pairs_that_are_all_repeats_are_said(tmp_path, capsys):
    first = feed(1000, 0, 1)
    rows = pd.concat([first, first[:250].assign(time=first.time[:250] + 10**6)])
    distrec.train(feed_config(tmp_path, rows), "task=ranking", "model.name=als", QUICK)
    assert "test pairs repeat earlier ones" in capsys.readouterr().err


def _shown_until_clicked(random):
    first = coin_tosses(6000, 1, 5000, 3000).assign(click=random.random(6000) < 0.1)
    again = first[~first.click][:1000].assign(click=random.random(1000) < 0.02)
    return first, pd.concat([again, coin_tosses(1500, 2, 5000, 3000).assign(click=random.random(1500) < 0.1)])


def _steady_ratings(random, digits):
    user, item = np.divmod(np.arange(3000), 50)
    grid = pd.DataFrame({"user": user, "item": item, "click": 3 + np.sin(user) + np.cos(item)})
    return [grid.assign(click=(grid.click + random.normal(0, 0.4, 3000)).round(digits)) for _ in range(2)]


def _two_shops_by_day(random):
    day, item = np.divmod(np.arange(3000), 500)
    return [pd.DataFrame({"item": item, "day": day, "click": random.random(3000) < 0.3}) for _ in range(2)]


def _a_corner_and_the_whole(random):
    logs = coin_tosses(3000, 1, 8, 8), coin_tosses(20_000, 2, 300, 300)
    return [rows.assign(click=(rows.user + rows.item) % 2) for rows in logs]


HONEST = {
    "shown until clicked": _shown_until_clicked,
    "steady stars": partial(_steady_ratings, digits=0),
    "steady watch times": partial(_steady_ratings, digits=9),
    "two shops by day": _two_shops_by_day,
    "a corner and the whole": _a_corner_and_the_whole,
}


@pytest.mark.parametrize("case", HONEST)
def test_new_rows_with_the_same_ids_are_no_copies(case):
    first, second = HONEST[case](np.random.default_rng(0))
    data = {"train": "x", "label": "click", "time": "day" if "day" in first else None}
    ids = {side: {"id": side} for side in ("user", "item") if side in first}
    config = load_config({"task": "rating", "data": data, **ids, "output": "o"})

    def sketched(rows):
        scan = PartStats(config, "train", len(rows))
        scan.add(pa.table(rows.astype({"click": float})), np.arange(len(rows)))
        return scan.sketches

    assert not repeats(config, sketched(first), sketched(second))
    assert repeats(config, sketched(first), sketched(first.round(3)))
