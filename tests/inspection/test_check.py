from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from commands import saved, snapshot
from logs import make_rows, prepared_for, settings_for

import distrec
from distrec.cli import main
from distrec.config import load_config
from distrec.inspection import sample
from distrec.tasks.pipeline import plan_memory

ROWS = make_rows(4000)


def parts(folder, count, change=lambda index, rows: rows, **data):
    (folder / "log").mkdir()
    size = len(ROWS) // count
    for index in range(count):
        pq.write_table(change(index, ROWS.slice(index * size, size)), folder / f"log/{index:02}.parquet")
    return settings_for(folder, train=str(folder / "log"), **data)


def with_column(rows, name, values):
    return rows.drop_columns([name] if name in rows.column_names else []).append_column(
        name, pa.array(values)
    )


def table(report, title):
    return {row[""]: row for row in report.tables[title]}


def assert_each_once(messages, *texts):
    assert [sum(text in message for message in messages) for text in texts] == [1] * len(texts), messages
    assert len(messages) == len(texts), messages


@pytest.fixture
def small_sample(monkeypatch):
    monkeypatch.setattr(sample, "BYTES_READ", 1)


@pytest.mark.parametrize("overrides", [("data.time=time",), ("data.holdout=users",), ("task=ranking",)])
def test_on_a_small_log_the_numbers_are_those_of_training(tmp_path, overrides):
    settings = parts(tmp_path, 3) | {"crosses": []}
    before = snapshot(tmp_path)
    report = distrec.check(settings, *overrides)
    assert report.problems == [] and snapshot(tmp_path) == before
    config, prepared = prepared_for(settings, "model.track_records=false", *overrides)
    assert table(report, "Defaults")["train.l2"]["value"] == str(config.train.l2)
    assert table(report, "Columns")["user"]["values"] == f"{prepared.final.size.users:,}"
    assert table(report, "Columns")["author"]["table rows"] in [
        f"{it.size:,}" for it in prepared.final.layout.fields
    ]
    if config.task == "ranking":
        assert table(report, "Defaults")["model.ridge"]["value"] == str(config.model.ridge)
    else:
        split = table(report, "Split")
        assert [it["rows"] for it in split.values()] == [f"{prepared.rows(part):,}" for part in split]
        assert float(split["train"]["mean label"]) == pytest.approx(prepared.labels.mean, abs=1e-4)
        assert (split["test"]["new users"] == "100.0%") == (config.data.holdout == "users")
        plain = distrec.check(settings, "model.track_records=false", *overrides)
        assert str(plan_memory(config, prepared)) in plain.notes


def test_all_problems_are_reported_at_once(tmp_path):
    def spoil(index, rows):
        changes = {
            1: ("click", 2),
            2: ("click", None),
            3: ("weight", -1.0),
            4: ("age", "old"),
            5: ("age", "?"),
        }
        name, value = changes.get(index, ("unused", 0))
        return with_column(rows, name, [value] * len(rows))

    settings = parts(tmp_path, 8, spoil, weight="weight")
    for name in ("06", "07"):
        path = tmp_path / f"log/{name}.parquet"
        path.write_bytes(path.read_bytes()[:-100])
    pq.write_table(pa.table({"item": ["i1", "i1"], "brand": [1, 2]}), tmp_path / "items.parquet")
    more = [
        "user.features.contry=category",
        "context.features.nowhere=number",
        "item.features.brand=category",
    ]
    report = distrec.check(settings, *more, f"item.table={tmp_path}/items.parquet", "model.name=nmf")
    assert_each_once(
        report.problems,
        "06.parquet",
        "07.parquet",
        "Did you mean 'country'?",
        "no column 'nowhere'",
        "1,000 rows are not",
        "The weight 'weight'",
        "Likewise 1 more file.",
        "i1 has two rows",
        "no model 'nmf'",
    )


def test_footers_lead_to_what_the_sample_misses(tmp_path, small_sample):
    def spoil(index, rows):
        clicks = rows["click"].to_pylist()
        changes = {
            3: ("click", [*clicks[:6], None, *clicks[7:]]),
            7: ("click", [*clicks[:-1], -1]),
            9: ("age", ["old"] * len(rows)),
            11: ("time", pa.nulls(len(rows), pa.int64())),
        }
        return with_column(rows, *changes[index]) if index in changes else rows

    report = distrec.check(parts(tmp_path, 40, spoil, time="time"))
    assert table(report, "Files")["train"]["rows checked"] == "800"
    first = f"2 rows are not. The first is null, in row 7 of {tmp_path}/log/03.parquet"
    assert_each_once(report.problems, first, "09.parquet: column 'age'", "must be given")
    assert_each_once(report.warnings, "'age' differs between files: double in 39, string in 1")


def test_estimates_from_a_sample_are_marked_and_near(tmp_path, small_sample):
    users = np.random.default_rng(0).integers(0, 2000, len(ROWS)).reshape(40, -1)
    settings = parts(tmp_path, 40, lambda index, rows: with_column(rows, "user", users[index]))
    report = distrec.check(settings, "data.valid=none", "data.test=none")
    estimate = table(report, "Columns")["user"]["values"]
    assert estimate[0] == "~" and table(report, "Split")["train"]["rows"] == "4,000"
    assert int(estimate[1:].replace(",", "")) == pytest.approx(len(np.unique(users)), rel=0.2)


def test_the_rows_of_a_long_text_file_are_estimated(tmp_path, small_sample):
    lines = (f"{row % 900 + 100},{row % 7},{row % 2},{'x' * 90}\n" for row in range(100_000))
    (tmp_path / "log.csv").write_text("user,item,click,other\n" + "".join(lines))
    settings = settings_for(tmp_path, train=str(tmp_path / "log.csv"))
    settings |= {"user": {"id": "user"}, "item": {"id": "item"}, "context": {}, "crosses": []}
    rows = table(distrec.check(settings), "Files")["train"]["rows"]
    assert rows[0] == "~" and int(rows[1:].replace(",", "")) == pytest.approx(100_000, rel=0.02)


def test_leaks_and_gaps_are_warnings(tmp_path):
    def change(index, rows):
        rows = with_column(rows, "paid", rows["click"].to_numpy() * (rows["time"].to_numpy() % 9 == 0))
        return rows.drop_columns(["page"]) if index == 0 else rows

    pq.write_table(
        pa.table({"item": [f"i{it}" for it in range(50)], "brand": range(50)}), tmp_path / "items.pq"
    )
    more = ["context.features.paid=number", f"item.table={tmp_path}/items.pq", "item.features.brand=category"]
    report = distrec.check(parts(tmp_path, 4, change), *more)
    assert report.problems == []
    assert_each_once(report.warnings, "'paid' gives the label away", "absent in 1")
    assert table(report, "Side table has")["item"]["of training IDs"] == "25.0%"


@pytest.mark.parametrize(
    ("override", "text"),
    [
        ("data.train={}/absent", "does not exist"),
        ("data.test={}/log/00.parquet", "in both data.train and data.test"),
        ("data.label=zero", "is 0 in every training row"),
        ("data.weight=zero", "weight of zero"),
        ("data.time=country", "ISO times"),
        ("item.table={}/strangers.parquet", "has none of"),
        ("item.vectors={}/strangers.parquet", "model.dim"),
        ("item.features.words=vector", "equally long"),
        ("output={}/strangers.parquet/run", "cannot write"),
    ],
)
def test_what_stops_training_is_a_problem(tmp_path, override, text):
    settings = parts(tmp_path, 2, lambda _, rows: with_column(rows, "zero", [0] * len(rows)))
    pq.write_table(pa.table({"item": ["nobody"], "vector": [[1.0, 2.0]]}), tmp_path / "strangers.parquet")
    assert_each_once(distrec.check(settings, override.format(tmp_path)).problems, text)


def test_an_output_that_holds_something_else_is_a_problem(tmp_path):
    settings = parts(tmp_path, 1)
    Path(settings["output"], "model").mkdir(parents=True)
    assert_each_once(distrec.check(settings).problems, "distrec did not write")


def test_the_command_exits_with_2_on_a_problem_and_prints_names_as_they_are(tmp_path, capsys):
    settings = parts(tmp_path, 1, lambda _, rows: with_column(rows, "[red]\x1b", rows["page"].to_pylist()))
    settings["context"]["features"]["[red]\x1b"] = "category"
    with pytest.raises(SystemExit, match="0"):
        main(["check", saved(settings, tmp_path)])
    assert "[red]\\x1b " in capsys.readouterr().out
    with pytest.raises(SystemExit, match="2"):
        main(["check", saved(settings, tmp_path), "data.label=stars"])
    assert "Problem: The label 'stars' must be 0 or 1" in capsys.readouterr().out


def test_a_warm_start_is_estimated_from_the_new_files_and_the_parent_run(tmp_path):
    settings = parts(tmp_path, 2, time="time") | {"crosses": "auto"}
    distrec.train(settings, "train.epochs=1", quiet=True)
    warm = (f"train.warm_start={settings['output']}", f"output={tmp_path}/next")
    assert "No step would be taken" in str(distrec.check(settings, *warm))

    day = with_column(make_rows(100, 1), "time", 1000 + np.arange(100))
    pq.write_table(with_column(day, "click", [0] * 100), tmp_path / "log/new.parquet")
    assert_each_once(distrec.check(settings, *warm).problems, "The mean of 'click' has moved")
    warm += ("train.accept_drift=true",)
    report = distrec.check(settings, *warm)
    metrics = distrec.train(settings, *warm, quiet=True)
    config, split = load_config(tmp_path / "next/config.yaml"), table(report, "Split")
    assert report.problems == [] and table(report, "Files")["train"]["rows"] == "100"
    assert split["train"]["rows"] == f"{metrics['train']['rows']:,}"
    assert split["test"]["new items"] == "0.0%" and metrics["test"]["new_item"]["rows"] == 0
    assert table(report, "Defaults")["train.l2"]["value"] == str(config.train.l2)
    size = distrec.load(config.output).encoder.layout.named("author").size
    assert table(report, "Columns")["author"]["table rows"] == f"{size:,}"

    pq.write_table(ROWS[:3000], tmp_path / "log/new.parquet")
    assert_each_once(distrec.check(settings, *warm, overwrite=True).problems, "repeats rows")
