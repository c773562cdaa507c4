"""How `init` finds the user and item IDs, and the keys that join side tables to them."""

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
from drafts import ITEMS, ROWS, USERS, doubts, draft, kinds, line_of, log, write

import distrec
from distrec import InputError


@pytest.mark.parametrize("nobody", [["NA"], ["None"], ["-1"], ["0"], ["guest"], ["x9"], ["NA", "99999999"]])
def test_a_value_that_stands_for_no_user_is_named(tmp_path, nobody):
    random, columns = log()
    who, unknown = columns["who"] + 1, random.random(ROWS) < 0.9
    columns["who"] = np.where(unknown, random.choice(nobody, ROWS), who.astype(str))
    text, config = draft(write(tmp_path / "log.csv", columns | {"a": who % 3}))
    (warning,) = distrec.check(config).warnings
    for message in (line_of(text, "id"), warning):
        assert "91% of rows" in message and all(repr(it) in message for it in nobody)
    assert list(config.user.features) == ["a"]


def test_a_popular_item_is_no_placeholder(tmp_path):
    random, columns = log()
    text, config = draft(
        write(tmp_path / "log.csv", columns | {"what": (random.zipf(1.3, ROWS) - 1) % ITEMS})
    )
    assert doubts(text) == [] and distrec.check(config).warnings == []


def test_a_log_of_counts_and_hashes_with_no_ids_is_drafted_checked_and_trained(tmp_path):
    random = log()[0]
    hashes = np.array([f"{it:08x}" for it in random.integers(0, 2**32, 50)])
    codes = random.integers(0, 50, ROWS)
    rows = {
        "y": (random.random(ROWS) < np.where(codes % 2, 0.6, 0.1)).astype(int),
        "I1": pa.array(random.geometric(0.05, ROWS), mask=random.random(ROWS) < 0.4),
        "C1": hashes[codes],
        "C2": random.integers(400, 24_000, 300)[random.zipf(1.3, ROWS) % 300],
        "id": random.integers(0, 2**64, ROWS, np.uint64),
    }
    text, config = draft(write(tmp_path / "log.csv", rows), user=None, item=None)
    assert kinds(config.context) == {"I1": "number", "C1": "category", "C2": "category"}
    assert "user" not in text and "item" not in text
    report = distrec.check(config)
    assert report.problems == report.warnings == []
    assert [row[""] for row in report.tables["Columns"]] == ["I1", "C1", "C2"]
    metrics = distrec.train(config, f"output={tmp_path}/run", "train.epochs=3", quiet=True)
    assert metrics["test"]["as_is"]["auc"] > 0.7


@pytest.mark.parametrize(("side", "other"), [("user", "item"), ("item", "user")])
def test_one_id_is_enough(tmp_path, side, other):
    _, columns = log(2000)
    name, other_name = ("who", "what") if side == "user" else ("what", "who")
    columns |= {"a": columns[name] % 3, f"{other}_id": columns.pop(other_name)}
    write(tmp_path / "table.csv", {name: range(300), "b": np.arange(300) % 4})
    write(tmp_path / "log.csv", columns)
    write(tmp_path / "unlabelled.csv", {name: range(50), "a": np.arange(50) % 3})
    text, config = draft(tmp_path, **{other: None})
    assert list(config.entities[side].features) == ["a", "b"] and config.entities[other].id == ""
    assert f"with it as --{other}" in text and "files left out" in text
    assert distrec.check(config).problems == []


def test_a_key_of_another_name_is_found_by_its_values(tmp_path):
    _, columns = log()
    users, items = np.array([f"u{it}" for it in range(USERS)]), np.arange(ITEMS)
    write(tmp_path / "log.csv", columns | {"who": users[columns["who"]]})
    write(tmp_path / "a.csv", {"row": range(USERS), "login": users, "a": np.arange(USERS) % 3})
    write(tmp_path / "b.parquet", {"id": items, "b": items % 4})
    write(tmp_path / "c.csv", {"id": range(30), "c": np.arange(30) % 4})
    text, config = draft(tmp_path)
    assert (config.user.table_id, list(config.user.features)) == ("login", ["a"])
    assert (config.item.table_id, list(config.item.features)) == ("id", ["b"])
    assert [("c.csv" in it, "table_id: id" in it) for it in doubts(text)] == [(True, False), (False, True)]
    report = distrec.check(config)
    assert report.problems == []
    assert [row["of training rows"] for row in report.tables["Side table has"]] == ["100.0%"] * 2
    assert "item.table_id" in distrec.check(config, "item.table_id=").problems[0]


def test_a_key_that_could_be_either_sides_is_settled_by_a_name_or_an_option(tmp_path):
    path = write(tmp_path / "log.csv", log(users=ITEMS)[1])
    table = write(tmp_path / "more.csv", {"id": range(ITEMS), "a": np.arange(ITEMS) % 4})
    assert draft(tmp_path)[1].features == {}
    text, config = draft(tmp_path, user_table=table)
    assert (config.user.table_id, list(config.user.features), doubts(text)) == ("id", ["a"], [])
    table.rename(tmp_path / "products.csv")
    assert list(draft(tmp_path)[1].item.features) == ["a"]
    with pytest.raises(InputError, match="Nor is there another"):
        draft(path, item_table=write(tmp_path / "other.csv", {"id": ["x", "y"], "a": [0.5, 1.5]}))


def test_a_table_that_is_left_out_is_doubted(tmp_path):
    write(tmp_path / "log.csv", log()[1])
    users = np.arange(USERS)
    write(tmp_path / "first.csv", {"who": users, "a": users % 3, "b": users % 5})
    write(tmp_path / "second.csv", {"who": users, "c": users % 3})
    write(tmp_path / "strangers.csv", {"what": ["x", "y"], "d": [1, 2]})
    second, strangers = doubts(draft(tmp_path)[0])
    assert "second.csv" in second and "strangers.csv" in strangers
    assert "first.csv" in doubts(draft(tmp_path / "log.csv")[0])[0]
