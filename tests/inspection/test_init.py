import sys

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
import yaml
from commands import run
from drafts import ITEMS, ROWS, USERS, doubts, draft, kinds, line_of, log, write

import distrec
from distrec import InputError
from distrec.cli import main
from distrec.config import load_config
from distrec.inspection import sample


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_kinds_and_sides_follow_from_the_values(tmp_path, suffix):
    random, columns = log()
    who, what = columns["who"], columns["what"]

    def lists(size, length, separator, prefix=""):
        cells = [random.choice(size, random.integers(1, length), replace=False) for _ in range(USERS)]
        return np.array([separator.join(f"{prefix}{it}" for it in cell) for cell in cells])

    words = ["red", "green", "small", "large", "wooden", "lamp", "chair", "table"]
    columns |= {
        "a": pa.array((who % 90).astype(float), mask=who % 17 == 0),
        "b": np.round(random.lognormal(5, 2, USERS))[who],
        "c": np.array(["(0,10]", "[10,100)", "[100,1k)"])[who % 3],
        "d": lists(ITEMS, 20, " ")[who],
        "e": np.array([f"{number:05}" for number in random.integers(0, 9999, USERS)])[who],
        "f": lists(20, 4, "|", "tag")[what],
        "g": lists(40, 3, ",")[what],
        "h": np.array([" ".join(random.choice(words, 5)) for _ in range(ITEMS)])[what],
        "j": np.array([str(random.normal(size=4).tolist()) for _ in range(ITEMS)])[what],
        "k": np.array([f"Town {number}, Land {number % 9}" for number in range(ITEMS)])[what % 30],
        "m": random.integers(0, 4, ROWS),
        "p": random.random(ROWS),
        "q": 1_700_000_000_000 + np.arange(ROWS) * 60_000,
        "r": (1_500_000_000 + random.integers(0, 10**8, USERS))[who],
    }
    _, config = draft(write(tmp_path / f"log.{suffix}", columns))
    assert (config.task, config.data.time) == ("click", "q")
    assert kinds(config.user) == {
        "a": "category",
        "b": "number",
        "c": "category",
        "d": ("sequence", " "),
        "e": "category",
        "r": "number",
    }
    assert kinds(config.item) == {
        "f": ("set", "|"),
        "g": ("set", ","),
        "h": "text",
        "j": ("vector", ","),
        "k": "category",
    }
    assert kinds(config.context) == {"m": "category", "p": "number"}
    assert distrec.check(config).problems == []


def test_useless_columns_are_left_out_with_the_reason(tmp_path):
    _, columns = log()
    row = np.arange(ROWS)
    columns |= {
        "when": pa.array(1_700_000_000 + row * 100, pa.timestamp("s")),
        "a": np.ones(ROWS),
        "b": pa.nulls(ROWS),
        "c": row,
        "d": [f"r{number}" for number in row],
        "e": [f"s{number // 10}" for number in row],
        "f": pa.array([[("x", 1)]] * ROWS, pa.map_(pa.string(), pa.int8())),
        "g": pa.array((19_000 + row // 800).astype(np.int32), pa.date32()),
    }
    text, config = draft(write(tmp_path / "log.parquet", columns))
    assert config.features == {} and config.data.time == "when"
    reasons = {
        "a": "constant",
        "b": "missing",
        "c": "every row",
        "d": "every row",
        "e": "again",
        "g": "a time",
    }
    for name, reason in reasons.items():
        assert reason in line_of(text, name)
    assert "no kind reads" in text


@pytest.mark.parametrize(("rate", "rows"), [(0.3, ROWS), (0.002, 60_000)])
def test_leaks_are_left_out_and_strong_honest_features_stay(tmp_path, rate, rows):
    random, columns = log(rows)
    place, appeal = random.integers(0, 10, rows), random.normal(size=ITEMS)[columns["what"]]
    logits = appeal - 0.45 * place + random.logistic(size=rows)
    y = columns["y"] = (logits > np.quantile(logits, 1 - rate)).astype(int)
    leaks = {
        "a": random.lognormal(3.5 * y),
        "b": y * (random.random(rows) < 0.1),
        "c": y * (random.random(rows) < 0.2) * random.lognormal(3, 1, rows),
        "d": pa.array(1_700_000_000 + np.arange(rows), mask=y == 0),
        "e": np.where(y * (random.random(rows) < 0.1), "yes", "no"),
        "f": [[item] if clicked else [-1] for item, clicked in zip(columns["what"], y, strict=True)],
    }
    honest = {"g": place, "h": appeal, "j": random.random(rows) < 0.02}
    text, config = draft(write(tmp_path / "log.parquet", columns | leaks | honest))
    assert set(config.features) == set(honest) and config.data.time is None
    assert all("# leak:" in line_of(text, name) for name in leaks)


def test_a_possible_leak_is_doubtful_and_comes_in_by_uncommenting_its_line(tmp_path):
    random, columns = log()
    columns["a"] = random.random(ROWS) < np.where(columns["y"], 0.09, 0.01)
    text, config = draft(write(tmp_path / "log.parquet", columns))
    assert config.features == {}
    assert [line.strip() for line in text.splitlines() if "# doubtful:" in line] == [line_of(text, "a")]
    assert kinds(load_config(yaml.safe_load(text.replace("# a:", "a:"))).context) == {"a": "category"}


def test_the_task_follows_from_the_label(tmp_path):
    random, columns = log()
    columns |= {"stars": random.integers(1, 6, ROWS), "sign": 2 * columns["y"] - 1, "a": columns["who"] % 3}
    path = write(tmp_path / "log.parquet", columns)
    assert draft(path, label="stars")[1].task == "rating"
    assert "doubtful" in line_of(draft(path, label="sign")[0], "task")
    ranking = draft(path, label=None)[1]
    assert (ranking.task, list(ranking.features)) == ("ranking", ["a"])


def test_side_tables_are_told_from_the_log(tmp_path):
    for day in (1, 2):
        write(tmp_path / f"log_{day}.csv", log(seed=day)[1])
    users, items = np.arange(USERS), np.arange(ITEMS)
    write(tmp_path / "people.csv", {"who": users, "a": users % 3, "b": users % 5})
    write(tmp_path / "totals.parquet", {"who": users, "c": users / 7, "d": users / 9, "e": users / 11})
    write(tmp_path / "things/part-0.parquet", {"what": items, "a": items % 2, "f": items % 4})
    write(
        tmp_path / "reviews.csv", {"what": np.arange(900) % ITEMS, **dict.fromkeys("ghj", np.arange(900) % 7)}
    )
    (tmp_path / "download.zip").write_text("not data")
    text, config = draft(tmp_path)
    assert config.data.train == [f"{tmp_path}/log_*"]
    assert (config.user.table, config.item.table) == ([f"{tmp_path}/people.csv"], [f"{tmp_path}/things"])
    assert (list(config.user.features), list(config.item.features)) == (["a", "b"], ["f"])
    assert "totals.parquet" in text and "download.zip" in text
    assert distrec.check(config).problems == []

    text, config = draft(tmp_path / "log_1.csv")
    assert config.user.table is None and "people.csv" in text
    chosen = draft(tmp_path / "log_1.csv", user_table=tmp_path / "totals.parquet")[1]
    assert list(chosen.user.features) == ["c", "d", "e"]


def test_files_named_as_parts_keep_their_roles(tmp_path):
    for name in ("train", "valid", "test"):
        write(tmp_path / f"{name}.parquet", log(500)[1])
    data = draft(tmp_path)[1].data
    assert data.train + data.valid + data.test == [
        f"{tmp_path}/{it}.parquet" for it in ("train", "valid", "test")
    ]


def test_a_log_with_no_repeated_users_says_that_sides_are_unknown(tmp_path):
    random, columns = log(users=10**12)
    columns |= {"a": random.integers(0, 3, ROWS), "user_b": random.integers(0, 3, ROWS)}
    text, config = draft(write(tmp_path / "log.parquet", columns))
    assert (list(config.user.features), list(config.context.features)) == (["user_b"], ["a"])
    assert "# doubtful: few users" in text


def test_a_bounded_sample_reaches_the_last_file(tmp_path, monkeypatch):
    monkeypatch.setattr(sample, "BYTES_READ", 1)
    monkeypatch.setattr(sample, "ROWS_KEPT", 1000)
    for part in range(40):
        write(tmp_path / f"{part:02}.parquet", log(500, seed=part)[1] | {"a": np.full(500, part == 39)})
    text, config = draft(tmp_path)
    assert list(config.features) == ["a"] and "of 20,000 rows" in text


def test_any_name_survives_the_yaml(tmp_path):
    random, columns = log(500)
    names = [
        "a: b",
        "# c",
        "d\noutput: x",
        "null",
        "on",
        "007",
        "é [bold]",
        "<<",
        "e\u2028f",
        "\x1b[31m",
        '"',
    ]
    columns |= {name: random.integers(0, 3, 500) for name in names} | {"g\ntask: rating": np.ones(500)}
    text, config = draft(write(tmp_path / "my #1: [log].parquet", columns))
    assert list(config.features) == names and config.task == "click"
    assert all(line.isprintable() for line in text.split("\n"))
    assert distrec.check(config).problems == []


def test_the_command_prints_only_a_config_and_needs_no_torch(tmp_path, monkeypatch):
    rows = zip(*log(600)[1].values(), strict=True)
    text = "who;what;y;café\n" + "".join(f"{who};{what};{y};é{who % 3}\n" for who, what, y in rows)
    (tmp_path / "log.csv").write_bytes(text.encode("cp1252"))
    options = ["--label", "y", "--user", "who", "--item", "what", "--separator", ";", "--encoding", "cp1252"]
    done = run(sys.executable, "-X", "importtime", "-m", "distrec", "init", tmp_path / "log.csv", *options)
    assert done.returncode == 0 and "torch" not in done.stderr
    (tmp_path / "config.yaml").write_text(done.stdout)
    monkeypatch.chdir(tmp_path)
    assert list(load_config("config.yaml").user.features) == ["café"]
    assert distrec.check("config.yaml").problems == []


def test_mistakes_are_one_message(tmp_path, capsys):
    path = write(tmp_path / "log.parquet", log(100)[1] | {"word": ["a"] * 100})
    with pytest.raises(InputError, match="'word' must hold numbers"):
        draft(path, label="word")
    (tmp_path / "log.csv").write_text("who;what\n1;2\n")
    with pytest.raises(SystemExit, match="2"):
        main(["init", str(tmp_path / "log.csv"), "--user", "who", "--item", "what"])
    assert "--separator" in capsys.readouterr().err
    with pytest.raises(SystemExit, match="2"):
        main(["init", str(path), "--user", "whom", "--item", "what"])
    printed = capsys.readouterr()
    assert printed.out == "" and "Did you mean 'who'?" in printed.err


def test_a_struct_is_drafted_by_its_fields(tmp_path):
    _, columns = log(2000)
    who, what = columns["who"], columns["what"]
    columns |= {
        "p": [{"home": {"town": f"t{it % 5}"}} for it in who],
        "q": [{"type": 1, "size": 3, "indices": [1], "values": [it / 7]} for it in what],
        "r": [{"list": [{"element": f"w{it % 9}"}]} for it in what],
    }
    text, config = draft(write(tmp_path / "log.parquet", columns))
    assert kinds(config.user) == {"p.home.town": "category"}
    assert kinds(config.item) == {"q": "vector", "r": "set"} and "left out" not in text


def test_a_decimal_mark_makes_numbers_and_is_kept(tmp_path):
    _, columns = log(2000)
    rows = zip(*columns.values(), strict=True)
    lines = [
        f"{row % 1000};{who};{what};{y};1.{what:03},5;{who % 3},4,5"
        for row, (who, what, y) in enumerate(rows)
    ]
    (tmp_path / "log.csv").write_text("\n".join([";who;what;y;a;b", *lines]))
    (tmp_path / "people.csv").write_text("who,c\n1,2\n")
    with pytest.raises(InputError, match=r"log\.csv.*give --separator ';'"):
        draft(tmp_path)
    text = draft(tmp_path, separator=";")[0]
    assert "--decimal" in line_of(text, "a") and "people.csv: It may have another separator" in text
    config = draft(tmp_path, separator=";", decimal=",")[1]
    assert config.data.decimal == "," and not config.context.features
    assert kinds(config.item) == {"a": "number"} and kinds(config.user) == {"b": ("set", ",")}


@pytest.mark.parametrize("days", [1, 2])
def test_the_drafted_path_takes_in_later_days(tmp_path, days):
    write(tmp_path / "people.parquet", {"who": range(USERS), "a": np.arange(USERS) % 3})
    for day in range(1, days + 1):
        write(tmp_path / f"dt=2027-01-0{day}/0.parquet", log(500, seed=day)[1])
    assert draft(tmp_path)[1].data.train == [f"{tmp_path}/dt=*"]


def test_a_name_in_two_cases_is_one_column(tmp_path):
    for seed, (label, name) in enumerate([("y", "tier"), ("Y", "Tier")]):
        columns = log(1000, seed=seed)[1]
        columns[label] = columns.pop("y")
        write(tmp_path / f"{seed}.parquet", columns | {name: columns["who"] % 3})
    text, config = draft(tmp_path)
    assert list(config.features) == ["tier"] and "Y:" not in text
    assert distrec.check(config).warnings == []


@pytest.mark.parametrize(
    "names",
    [
        ("train_sample.csv", "valid_sample.csv", "test_sample.csv"),
        ("ab_test.train.csv", "ab_test.dev.csv", "ab_test.test.csv"),
        ("latestTraining/0.csv", "latestValidation/0.csv", "latestTesting/0.csv"),
    ],
)
def test_a_part_may_be_one_word_of_a_name(tmp_path, names):
    for seed, name in enumerate(names):
        write(tmp_path / name, log(500, seed=seed)[1])
    data = draft(tmp_path)[1].data
    assert data.train + data.valid + data.test == [f"{tmp_path}/{it.split('/')[0]}" for it in names]


def test_files_are_pooled_where_none_is_named_for_training(tmp_path):
    for name in ("contest.csv", "restrained.csv"):
        write(tmp_path / name, log(500)[1])
    text, config = draft(tmp_path)
    assert config.data.train == [str(tmp_path)] and doubts(text) == []
    write(tmp_path / "my_test.csv", log(500)[1])
    assert "my_test.csv is trained on" in doubts(draft(tmp_path)[0])[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--user who", "both --user and --item"),
        ("--label y --label what", "--label is given 2 times"),
        ("--label y --user who --user=what", "--user is given 2 times"),
        ("--label y --user who --item who", "must be different columns"),
        ("--label y --item-table items.csv", "needs --item"),
        ("--label y", "No column is fit"),
    ],
)
def test_wrong_options_are_named(tmp_path, capsys, options, message):
    path = write(tmp_path / "log.csv", {"y": [0, 1], "who": [1, 1], "what": [2, 2]})
    with pytest.raises(SystemExit, match="2"):
        main(["init", str(path), *options.split()])
    assert message in capsys.readouterr().err


def test_the_message_is_about_the_file_that_was_meant_as_the_log(tmp_path):
    (tmp_path / "log.csv").write_text("who\twhat\ty\n1\t2\t1\n")
    (tmp_path / "a.parquet").write_text("broken")
    with pytest.raises(InputError, match=r"log\.csv.*--separator tab"):
        draft(tmp_path)
    (tmp_path / "log.csv").write_text("who,age\n1,2\n")
    with pytest.raises(InputError, match=r"Cannot read .*a\.parquet"):
        draft(tmp_path)
