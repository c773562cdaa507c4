"""The columns that `init` leaves out and `check` warns of, and the honest ones that look like them."""

import numpy as np
import pytest
from drafts import ITEMS, ROWS, USERS, doubts, draft, line_of, log, with_features, write

import distrec

WORDS = [a + b + "o" for a in "bcdfghklmnprstvz" for b in "aeiouylr"]


def chance(random, rate, rows=ROWS):
    return random.random(rows) < rate


def warned(report):
    return {warning.split("'")[1] for warning in report.warnings}


@pytest.mark.parametrize("label", ["a", "b", "c"])
def test_no_step_of_a_funnel_is_a_feature_for_another(tmp_path, label):
    """As in a feed of videos: a click and a long view follow from the time watched, and likes loosely."""
    rows = 40_000
    random, columns = log(rows)
    place, device, tab = (random.integers(0, size, rows) for size in (10, 2, 4))
    seconds = random.lognormal(2 - 0.1 * place + 0.4 * device - 1.0 * (tab == 3), 1.2)
    clicked, long = seconds > 7, seconds > 14
    responses = {
        "a": clicked * 1,
        "b": long * 1,
        "c": chance(random, np.where(clicked, 0.07, 0.01), rows) * 1,
        "d": chance(random, np.where(clicked, 0.05, 0.002), rows) * 1,
        "e": seconds,
    }
    honest = {"f": place, "g": device, "h": tab, "j": random.integers(0, 24, rows)}
    del columns["y"]
    _, config = draft(write(tmp_path / "log.parquet", columns | responses | honest), label=label)
    assert set(config.features) == set(honest)
    others = {name: "number" if name == "e" else "category" for name in responses if name != label}
    assert warned(with_features(config, **others)) == set(others)


@pytest.mark.parametrize(
    "spelt",
    [
        lambda clicked: clicked,
        lambda clicked: ~clicked,
        lambda clicked: np.where(clicked, "in", "out"),
        lambda clicked: clicked * np.linspace(1, 2, ROWS),
    ],
)
def test_a_step_that_the_label_implies_is_left_out(tmp_path, spelt):
    random, columns = log()
    clicked = chance(random, 0.45)
    columns |= {"y": chance(random, np.where(clicked, 0.1, 0.002)) * 1, "a": spelt(clicked)}
    text, config = draft(write(tmp_path / "log.parquet", columns))
    assert config.features == {} and "earlier step" in line_of(text, "a")


def test_a_flag_that_is_named_like_a_response_need_only_go_with_the_label(tmp_path):
    random, columns = log()
    flags = {name: chance(random, 0.3 + 0.2 * columns["y"]) for name in ("long_view", "clicked", "promoted")}
    flags |= {"clicked_before": flags["clicked"], "is_paid": chance(random, 0.4)}
    config = draft(write(tmp_path / "log.parquet", columns | flags))[1]
    assert set(config.features) == {"promoted", "clicked_before", "is_paid"}


def test_what_lasts_for_a_visit_stays_even_if_the_label_needs_it(tmp_path):
    random, columns = log()
    visit = np.arange(ROWS) // 20
    signed_in = chance(random, 0.5)[visit]
    columns |= {
        "who": columns["who"][visit] % 50,
        "y": (signed_in & chance(random, 0.3)) * 1,
        "a": signed_in,
        "b": signed_in & chance(random, 0.5)[visit],
    }
    assert set(draft(write(tmp_path / "log.parquet", columns))[1].features) == {"a", "b"}


def test_a_leak_in_a_word_or_a_member_is_left_out(tmp_path):
    random, columns = log()
    y = columns["y"]
    noise = random.choice(WORDS, (ROWS, 6)).tolist()
    moods = [f"{'good' if high else 'bad'}{random.integers(150)}" for high in y]
    leaks = {
        "a": [" ".join([*words, "great" if high else "awful"]) for words, high in zip(noise, y, strict=True)],
        "b": [it + ["opened"] * int(on) for it, on in zip(noise, y * chance(random, 0.2), strict=True)],
        "c": [it + ["left"] * int(on) for it, on in zip(noise, (1 - y) * chance(random, 0.2), strict=True)],
        "d": [" ".join([*words, mood]) for words, mood in zip(noise, moods, strict=True)],
    }
    config = draft(write(tmp_path / "log.parquet", columns | leaks | {"e": noise}))[1]
    assert list(config.features) == ["e"]
    assert warned(with_features(config, a="text", b="set", c="set", d="text")) == set(leaks)


def test_honest_words_stay_however_much_they_tell(tmp_path):
    random, columns = log()
    what, urgent = columns["what"], chance(random, 0.3)
    tags = [[*random.choice(WORDS, 4), *["hit"] * (item % 10 == 0)] for item in range(ITEMS)]
    columns |= {
        "y": chance(random, np.where(what % 10 == 0, 0.97, np.where(urgent, 0.6, 0.1))) * 1,
        "a": [tags[it] for it in what],
        "b": [" ".join(tags[it]) for it in what],
        "c": [" ".join([*random.choice(WORDS, 4), "buy" if it else "how"]) for it in urgent],
    }
    text, config = draft(write(tmp_path / "log.parquet", columns))
    assert set(config.features) == {"a", "b", "c"} and doubts(text) == []


@pytest.mark.parametrize(("share", "kept"), [(0.003, True), (0.6, False)])
def test_a_history_with_the_rows_item_leaks_unless_that_is_rare(tmp_path, share, kept):
    rows = 20_000
    random, columns = log(rows)
    what, again = columns["what"], columns["y"] * chance(random, share, rows)
    past = (what[:, None] + random.integers(1, ITEMS, (rows, 5))) % ITEMS
    past[:, 2] = np.where(again, what, past[:, 2])
    assert ("a" in draft(write(tmp_path / "log.parquet", columns | {"a": past.tolist()}))[1].features) == kept


def test_a_row_that_is_logged_twice_makes_no_leak_of_its_words(tmp_path):
    random, columns = log(1000)
    columns["a"] = random.integers(0, 20_000, (1000, 8))
    copies = {name: values.repeat(8, axis=0).tolist() for name, values in columns.items()}
    assert list(draft(write(tmp_path / "log.parquet", copies))[1].features) == ["a"]


@pytest.mark.parametrize("label", ["y", "stars"])
def test_totals_of_the_logs_own_labels_are_left_out_and_earlier_ones_stay(tmp_path, label):
    random, columns = log(3000)
    what, rates = columns["what"], random.beta(4, 8, ITEMS)
    shown = np.bincount(what, minlength=ITEMS)

    def labels():
        return chance(random, rates[what], 3000) * 1 if label == "y" else random.normal(5 * rates[what])

    columns[label] = labels()
    now, earlier = np.bincount(what, columns[label]), np.bincount(what, labels())
    items = {"a": now, "b": now / shown, "c": earlier, "d": earlier / shown, "e": rates, "f": shown}
    write(tmp_path / "items.parquet", {"what": range(ITEMS)} | items)
    write(tmp_path / "log.parquet", columns | {"g": (now / shown)[what]})
    config = draft(tmp_path, label=label)[1]
    assert set(config.item.features) == {"c", "d", "e", "f"}
    assert warned(with_features(config, "item", b="number")) == {"b"}


def test_one_click_for_each_user_makes_no_total_of_a_users_number(tmp_path):
    random, columns = log(USERS * 5)
    who = np.arange(USERS * 5) // 5
    columns |= {"who": who, "y": (np.arange(USERS * 5) % 5 == 0) * 1, "a": random.random(USERS)[who]}
    config = draft(write(tmp_path / "log.parquet", columns))[1]
    assert list(config.user.features) == ["a"] and distrec.check(config).warnings == []
