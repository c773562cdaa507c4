"""Times and numbers in the forms that logs have them."""

from datetime import UTC, datetime

import numpy as np
import pytest
from drafts import ITEMS, USERS, doubts, draft, kinds, line_of, log, write

import distrec

ROWS = 3000
SECONDS = 1_700_000_000 + np.arange(ROWS) * 400
AMOUNTS = np.random.default_rng(1).lognormal(4, 1.2, ROWS)


def spelt(form, seconds=SECONDS):
    return np.array([datetime.fromtimestamp(it, UTC).strftime(form) for it in seconds])


def with_some(values, other, every=ROWS):
    return np.where(np.arange(ROWS) % every == 7, other, values)


def drafted(folder, **columns):
    return draft(write(folder / "log.csv", log(ROWS)[1] | columns))


@pytest.mark.parametrize(
    ("name", "times"),
    [
        ("hour", spelt("%y%m%d%H")),
        ("a", spelt("%y%m%d%H")),
        ("a", spelt("%Y%m%d%H%M%S")),
        ("day", spelt("%y%m%d")),
        ("date", SECONDS / 86_400 + 25_569),
        ("event_time", with_some(SECONDS, 0)),
        ("a", with_some(SECONDS * 1000, -1, 10)),
    ],
)
def test_the_time_is_found_and_check_misses_it(tmp_path, name, times):
    config = drafted(tmp_path, **{name: times})[1]
    assert config.data.time == name and config.features == {}
    report = distrec.check(config)
    assert report.problems == report.warnings == []
    assert f"at random, though {name!r}" in distrec.check(config, "data.time=").warnings[0]
    assert distrec.check(config, "data.time=", "data.holdout=users").warnings == []


def test_training_holds_out_the_latest_hours(tmp_path):
    late = np.arange(ROWS) >= 0.9 * ROWS
    columns = log(ROWS)[1]
    config = drafted(tmp_path, hour=spelt("%y%m%d%H"), what=np.where(late, ITEMS, 0) + columns["what"])[1]
    test = distrec.train(config, f"output={tmp_path}/run", "train.epochs=1", quiet=True)["test"]
    assert test["new_item"]["rows"] > 0.9 * test["as_is"]["rows"]


def test_codes_hours_of_the_day_and_a_users_origin_are_not_the_time(tmp_path):
    random, columns = log(ROWS)
    text, config = drafted(
        tmp_path,
        hour=random.integers(0, 24, ROWS),
        a=random.integers(14_000_000, 15_000_000, 100)[columns["what"] % 100],
        signup_time=SECONDS[columns["who"]],
    )
    assert config.data.time is None and len(config.features) == 3 and "None was found" in text
    assert distrec.check(config).warnings == []


def test_one_time_for_each_user_is_the_time_if_there_is_no_other(tmp_path):
    random, columns = log(ROWS)
    visits = random.integers(10**9, 14 * 10**8, USERS)[columns["who"]]
    text, config = drafted(tmp_path, unixReviewTime=visits)
    assert config.data.time == "unixReviewTime" and config.features == {} and len(doubts(text)) == 1
    config = drafted(tmp_path, unixReviewTime=visits, a=SECONDS)[1]
    assert config.data.time == "a" and list(config.user.features) == ["unixReviewTime"]
    text, config = drafted(tmp_path, a=SECONDS[columns["what"]])
    assert config.data.time is None and "each item has one" in line_of(text, "time")


def test_a_time_that_training_would_refuse_is_doubted(tmp_path):
    text, config = drafted(tmp_path, a=with_some(SECONDS * 1000, 10**14))
    assert "row 8 of" in line_of(text, "time") and distrec.check(config).problems == []


@pytest.mark.parametrize("form", ["%m %-d, %Y", "%b %d, %Y", "%d %B %Y", "%d.%m.%Y %H:%M"])
def test_dates_that_training_cannot_read_are_doubted(tmp_path, form):
    text, config = drafted(tmp_path, a=spelt(form, 10**9 + np.arange(ROWS) * 40_000))
    assert config.features == {} and all("ISO" in it for it in doubts(text)) and len(doubts(text)) == 2


def test_iso_dates_of_a_user_are_a_number(tmp_path):
    born = spelt("%Y-%m-%d", np.arange(USERS) * 10**6)[log(ROWS)[1]["who"]]
    assert kinds(drafted(tmp_path, born=born)[1].user) == {"born": "number"}


@pytest.mark.parametrize(
    ("cells", "reason"),
    [
        (with_some(AMOUNTS.round(2).astype(str), "unknown", 8), "'unknown'"),
        (with_some(AMOUNTS.round().astype(str), "?"), "'?'"),
        ([f"${it:,.2f}" for it in AMOUNTS], "'$"),
        ([f"{it:.1f} kg" for it in AMOUNTS], " kg'"),
        ([f"{it % 100:.0f}%" for it in AMOUNTS], "%'"),
        (with_some((np.arange(ROWS) % 90).astype(str), "1,234", 500), "--decimal"),
        ([f"{it * 10:,.0f}".replace(",", " ") for it in AMOUNTS], "--decimal"),
    ],
)
def test_numbers_that_training_cannot_read_are_doubted_with_the_reason(tmp_path, cells, reason):
    text, config = drafted(tmp_path, a=cells)
    assert kinds(config.context) == {"a": "category"} and reason in doubts(text)[0]
    assert distrec.check(config).problems == []


def test_codes_and_lists_with_digits_are_not_doubted(tmp_path):
    random = np.random.default_rng(2)
    text, config = drafted(
        tmp_path,
        a=[f"10.0.{one}.{other}" for one, other in random.integers(0, 20, (ROWS, 2))],
        b=random.choice(["480p", "720p", "1080p", "4K"], ROWS),
        c=random.choice([f"{it:08x}" for it in random.integers(0, 2**32, 300)], ROWS),
        d=random.integers(0, 330, ROWS),
        e=random.choice(["1", "2", "3", "other"], ROWS),
        f=[",".join(map(str, random.integers(100, 130, random.integers(1, 4)))) for _ in range(ROWS)],
    )
    assert kinds(config.context) == dict.fromkeys("abcde", "category") | {"f": ("set", ",")}
    assert doubts(text) == []


@pytest.mark.parametrize(("rows", "mean"), [(3000, 50), (200, 3)])
def test_counts_are_numbers(tmp_path, rows, mean):
    random, columns = log(rows)
    counts = np.minimum(random.geometric(1 / mean, rows) - 1, 330)
    counts[0] = 10 * mean // 2 + 15
    config = draft(write(tmp_path / "log.csv", columns | {"I1": counts}))[1]
    assert kinds(config.context) == {"I1": "number"}


def test_a_list_of_lists_is_left_out_with_a_hint(tmp_path):
    text = draft(write(tmp_path / "log.parquet", log(100)[1] | {"a": [[[1, 2], [3]]] * 100}))[0]
    assert "lists of lists, which no kind reads. Flatten" in text
