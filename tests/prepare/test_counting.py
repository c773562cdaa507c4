"""The counters in prepared shards."""

import numpy as np
import pandas as pd
import pytest
from feeds import DAY, feed, feed_config, plain_sums, request_feed
from logs import prepared_for, records_of

from distrec.artifacts.encoder import load_encoder
from distrec.config import load_config
from distrec.errors import InputError
from distrec.features.counters import NUMBERS, CounterEncoder
from distrec.features.decayed_sums import Events
from distrec.prepare.counters import entries, passes

KEYS = "counters.keys=[[item], [user], [user, item]]"


@pytest.fixture
def never_stale(monkeypatch):
    monkeypatch.setattr(entries, "STALE_SHARE", 1e-12)


def numbered(rows):
    """A row's weight says which it is, since shards are shuffled."""
    return rows.assign(weight=1 + np.arange(len(rows)) / 4096)


def prepare(folder, train, test, *overrides, files=1):
    (folder / "train").mkdir(parents=True)
    for number in range(files):
        train[number::files].to_parquet(folder / "train" / f"{number}.parquet", row_group_size=300)
    config = feed_config(folder, test, "test")
    config["data"] |= {"train": str(folder / "train"), "test": config["data"]["train"], "valid": "none"}
    return prepared_for(config, "data.weight=weight", KEYS, *overrides)[1]


def counters_in(prepared, part):
    """[rows, counters, numbers], in the order of `numbered`."""
    rows = records_of(prepared, part)
    fields = [field for field in prepared.layout.fields if field.kind == "counter"]
    codes = rows.codes[np.argsort(rows.weights)]
    slots = np.stack([codes[:, field.slots][:, 1:] for field in fields], axis=1)
    return np.ascontiguousarray(slots).view(np.float16).astype(float)


def reference(prepared, known, asked, delay=60, earliest=-np.inf):
    config = load_config(
        {"data": {"train": "unread", "label": "click"}, "user": {"id": "user"}, "output": "unwritten"}
    )
    counters = CounterEncoder(load_encoder(config, prepared.folder.encoder))
    scale, times = counters.scale, np.maximum(asked["time"].to_numpy(float), earliest)
    amounts = known["weight"] / scale.usual_weight, known["click"] - scale.mean
    events = Events(*(np.asarray(it, float) for it in (known.index, known["time"], *amounts, known.index)))
    sums = np.empty((len(asked), 4, NUMBERS - 1))
    for place, columns in enumerate([["item"], ["user"], ["user", "item"], []]):
        values = known[columns].to_numpy()
        for row, (key, time) in enumerate(zip(asked[columns].to_numpy(), times, strict=True)):
            before = (events.times < time - delay) | np.isfinite(earliest)
            sums[row, place] = plain_sums(events[(values == key).all(axis=1) & before], time)
    return counters.numbers(sums, np.zeros(sums.shape[:2], np.int64))


@pytest.mark.parametrize(("files", "slice_rows", "delay"), [(1, 1 << 17, 60), (3, 100, 60), (5, 250, 7200)])
def test_counters_equal_a_plain_reference_however_the_rows_lie(
    tmp_path, monkeypatch, never_stale, files, slice_rows, delay
):
    monkeypatch.setattr(passes, "MIN_SLICE_ROWS", slice_rows)
    train, test = numbered(feed(1500, 0, 2)), numbered(feed(400, 2, 0.5))
    train.loc[::2, "item"], train["time"] = 400, train["time"] // 60 * 60  # A busy key, and many ties.
    train = train.drop_duplicates(["user", "item", "time"])
    shuffled = (rows.sample(frac=1, random_state=files) for rows in (train, test))
    prepared = prepare(tmp_path, *shuffled, f"counters.delay={delay}", files=files)
    end = train["time"].max() + delay
    for found, wanted in [
        (counters_in(prepared, "train"), reference(prepared, train, train, delay)),
        (counters_in(prepared, "test"), reference(prepared, train, test, delay, earliest=end)),
        (counters_in(prepared, "test-live"), reference(prepared, pd.concat([train, test]), test, delay)),
    ]:
        np.testing.assert_allclose(found, wanted, atol=0.005, rtol=0.005)


@pytest.mark.parametrize("seed", range(3))
def test_a_label_changes_no_counter_before_its_time_plus_the_delay(tmp_path, seed):
    """A click and a skip swap labels, so the mean label stays."""
    rows = feed(2000, 0, 0.2, seed)
    row = np.flatnonzero(rows["click"].diff().abs() == 1)[[100, 300, -20][seed]]
    changed = rows.copy()
    changed.loc[[row - 1, row], "click"] = rows.loc[[row, row - 1], "click"].to_numpy()
    found = []
    for name, log in {"before": rows, "after": changed}.items():
        prepared = prepare(tmp_path / name, numbered(log[:1500]), numbered(log[1500:]))
        found.append(np.concatenate([counters_in(prepared, part) for part in ("train", "test-live")]))
    differs = np.abs(found[0] - found[1]).max(axis=(1, 2)) > 0.02
    assert rows["time"][differs].min() > rows["time"][row - 1] + 60


def test_some_training_rows_see_old_counters_and_none_sees_newer_ones(tmp_path):
    train = numbered(feed(3000, 0, 4))
    prepared = prepare(tmp_path, train, numbered(feed(50, 4, 1)))
    seen, fresh = (it[:, -1, 4] for it in (counters_in(prepared, "train"), reference(prepared, train, train)))
    assert (seen <= fresh + 0.005).all()
    assert 0.2 < (seen < fresh - 0.005).mean() < 0.45


def test_one_row_dated_years_ahead_does_not_decay_the_stored_counters(tmp_path):
    train, test = numbered(feed(1500, 0, 2)), numbered(feed(200, 2, 0.1))
    wild = train.copy()
    wild.loc[700, "time"] += 3000 * DAY
    clean, found = (
        counters_in(prepare(tmp_path / name, rows, test), "test")[:, -1]
        for name, rows in {"clean": train, "wild": wild}.items()
    )
    np.testing.assert_allclose(found, clean, atol=0.02)


@pytest.mark.parametrize("holdout", ["users", "items"])
def test_a_held_out_entitys_rows_stay_out_of_as_is(tmp_path, holdout):
    config = feed_config(tmp_path, feed(4000, 0, 2))
    prepared = prepared_for(config, KEYS, f"data.holdout={holdout}")[1]
    place = ["items", "users"].index(holdout)
    assert not counters_in(prepared, "test")[:, [place, 2], 1:].any()
    assert counters_in(prepared, "test-live")[:, place, 1:].any()


@pytest.mark.parametrize(("hidden", "kept"), [("user", "item"), ("item", "user")])
def test_hiding_an_id_hides_its_counters_and_no_others(tmp_path, hidden, kept):
    prepared = prepare(tmp_path, numbered(feed(1000, 0, 2)), numbered(feed(50, 2, 1)))
    layout, codes = prepared.layout, records_of(prepared, "test").codes
    gaps = np.tile([field.name == hidden for field in layout.fields], (len(codes), 1))
    left = layout.hide(codes, gaps)
    known = {field.name for field in layout.fields if field.kind == "counter" and left[:, field.start].any()}
    assert known == {f"counter of {kept}", "counter of all rows"}


@pytest.mark.parametrize("holdout", ["rows", "users"])
def test_no_cut_splits_a_request(tmp_path, holdout):
    rows = request_feed(600, 0, 2)
    config = feed_config(tmp_path, rows)
    prepared = prepared_for(config, "data.request=request", f"data.holdout={holdout}")[1]
    for part in ("valid", "test"):
        assert set(np.unique(records_of(prepared, part).requests, return_counts=True)[1]) == {5}


def test_times_that_only_count_up_give_no_counters(tmp_path):
    config = feed_config(tmp_path, feed(1000, 0, 2).assign(time=np.arange(1000)))
    assert not any(field.kind == "counter" for field in prepared_for(config)[1].layout.fields)
    with pytest.raises(InputError, match="only counts up"):
        prepared_for(config, KEYS)
