import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from logs import write_log
from sklearn.metrics import log_loss, roc_auc_score
from tastes import QUICK, write_tastes

import distrec
from distrec import InputError
from distrec.cli import main
from distrec.inference.inputs import as_table, whole_table


@pytest.fixture(scope="module")
def run(trained):
    return trained[0]["output"]


@pytest.fixture(scope="module")
def rows(trained):
    return pq.read_table(trained[0]["data"]["test"])


def test_the_loaded_model_scores_as_the_trained_one_did(trained, run, rows):
    scores, figures = distrec.load(run).predict(rows), trained[1]["test"]["as_is"]
    assert roc_auc_score(rows["click"], scores) == pytest.approx(figures["auc"], abs=1e-5)
    assert log_loss(rows["click"], scores) == pytest.approx(figures["logloss"], abs=1e-6)


def test_frames_and_tables_of_any_length_agree(run, rows):
    model = distrec.load(run)
    scores = model.predict(rows)
    frame = rows.to_pandas().drop(columns=["click", "time"]).assign(junk=object()).iloc[::-1, ::-1]
    assert model.predict(frame)[::-1] == pytest.approx(scores, abs=1e-6)
    assert model.predict(rows[7:8].to_pylist()) == pytest.approx(scores[7:8], abs=1e-6)
    assert len(model.predict(rows[:0])) == 0


def test_a_row_of_new_values_scores_as_a_row_of_nulls(run, rows):
    new = {"user": "x", "item": 5, "country": "?", "age": np.inf, "topics": [99], "genre": 77, "author": -1}
    model = distrec.load(run)
    scores = [
        model.predict([row]) for row in (new | {"words": [-1], "page": 9}, dict.fromkeys(rows.column_names))
    ]
    assert 0 < scores[0] == scores[1] < 1


def test_a_missing_column_stops_unless_it_is_declared_absent(run, rows):
    model = distrec.load(run)
    with pytest.raises(InputError, match="no column 'age'"):
        model.predict(rows.drop_columns("age"))
    nulls = rows.drop_columns("age").append_column("age", pa.nulls(len(rows)))
    assert (model.predict(rows.drop_columns("age"), absent=["age"]) == model.predict(nulls)).all()


def test_a_column_of_the_input_wins_over_the_side_table(tmp_path):
    distrec.train(distrec.generate(tmp_path, rows=4000), "train.epochs=2", quiet=True)
    items, log = pq.read_table(tmp_path / "items.parquet"), pq.read_table(tmp_path / "clicks")[:50]
    for name in ("items.parquet", "users.parquet"):
        (tmp_path / name).unlink()
    model, joined = distrec.load(tmp_path / "run"), log.to_pandas().merge(items.to_pandas(), how="left")
    assert model.predict(joined) == pytest.approx(model.predict(log), abs=1e-7)
    mixed = [log.to_pylist()[0], log.to_pylist()[1] | {"item_id": "new", "genre": "genre-1"}]
    assert model.predict(mixed) == pytest.approx([model.predict([row])[0] for row in mixed], abs=1e-7)
    assert np.abs(model.predict(joined.assign(genre=None)) - model.predict(log)).max() > 1e-3
    assert model.predict(log, ["genre"]) == pytest.approx(model.predict(joined.assign(genre=None)), abs=1e-7)


def test_a_copied_bundle_scores_without_ray_or_torchrec(trained, run, tmp_path):
    shutil.copytree(f"{run}/model", tmp_path / "copy")
    script = f"""
import sys
sys.modules.update(dict.fromkeys(["ray", "torchrec", "fbgemm_gpu"]))
import distrec, pyarrow.parquet as pq
print(distrec.load({str(tmp_path / "copy")!r}).predict(pq.read_table({trained[0]["data"]["test"]!r})).mean())
"""
    mean = float(subprocess.check_output([sys.executable, "-c", script]))
    assert mean == pytest.approx(distrec.load(run).predict(pq.read_table(trained[0]["data"]["test"])).mean())
    assert {path.suffix for path in (tmp_path / "copy").rglob("*.*")} == {
        ".arrow",
        ".json",
        ".safetensors",
        ".npy",
    }


def test_damaged_and_newer_bundles_are_refused(run, tmp_path):
    shutil.copytree(f"{run}/model", tmp_path / "model")
    (tmp_path / "model/tables/0.npy").write_bytes((tmp_path / "model/tables/0.npy").read_bytes()[:500])
    with pytest.raises(InputError, match="damaged"):
        distrec.load(tmp_path)
    (tmp_path / "model/model.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match="Upgrade distrec"):
        distrec.load(tmp_path)


@pytest.mark.parametrize("name", ["scores.parquet", "scores"])
def test_predict_writes_exact_ids_and_scores_in_order(run, rows, tmp_path, name):
    ids = pa.array([2**64 - 1, 2**53 + 1, None, *range(len(rows) - 3)], pa.uint64())
    rows = rows.drop_columns("user").append_column("user", ids)
    (tmp_path / "in").mkdir()
    for part, start in enumerate((0, 1000)):
        pq.write_table(rows[start : start + 1000], tmp_path / f"in/{part}.parquet")
    for _ in range(2):
        assert (
            distrec.predict(run, tmp_path / "in", tmp_path / name, keep=["topics", "user"], quiet=True)
            == 1500
        )
    written = pq.read_table(tmp_path / name)
    assert written.drop_columns("score").equals(rows.select(["user", "item", "topics"]))
    assert written["score"].to_numpy() == pytest.approx(distrec.load(run).predict(rows), abs=1e-6)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", name]


def test_ids_that_one_file_stores_as_floats_come_back_as_integers(run, rows, tmp_path):
    (tmp_path / "in").mkdir()
    for name, ids in {"a": [2**60 + 1, 5], "b": [12345678901234.0, None]}.items():
        pq.write_table(
            rows[:2].drop_columns("user").append_column("user", [ids]), tmp_path / f"in/{name}.parquet"
        )
    distrec.predict(run, tmp_path / "in", tmp_path / "out.parquet", quiet=True)
    assert pq.read_table(tmp_path / "out.parquet")["user"].to_pylist() == [2**60 + 1, 5, 12345678901234, None]


def test_ids_from_text_come_back_as_they_were_typed(run, tmp_path):
    (tmp_path / "in.csv").write_text("user,item\n9007199254740993,007\n,12\n")
    absent = list(distrec.load(run).config.features)
    distrec.predict(run, tmp_path / "in.csv", tmp_path / "out.parquet", absent=absent, quiet=True)
    written = pq.read_table(tmp_path / "out.parquet").drop_columns("score").to_pydict()
    assert written == {"user": [2**53 + 1, None], "item": ["007", "12"]}


def test_predict_replaces_only_its_own_scores_and_only_when_it_succeeds(run, rows, tmp_path):
    pq.write_table(rows, tmp_path / "in.parquet")
    pq.write_table(rows, tmp_path / "other.parquet")
    pq.write_table(rows.drop_columns("age").append_column("age", rows["item"]), tmp_path / "bad.parquet")
    distrec.predict(run, tmp_path / "in.parquet", tmp_path / "out.parquet", quiet=True)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for source, target in [
        ("in", "in.parquet"),
        ("in", "other.parquet"),
        ("in", "."),
        ("bad", "out.parquet"),
    ]:
        with pytest.raises(InputError):
            distrec.predict(run, tmp_path / f"{source}.parquet", tmp_path / target, quiet=True)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_files_to_score_may_have_a_dialect_of_their_own(run, rows, tmp_path, capsys):
    frame = rows[:200].to_pandas().assign(größe=1, age=lambda it: it.age + 0.5)
    frame.to_parquet(clean := tmp_path / "clean.parquet")
    text, out, options = tmp_path / "de.csv", tmp_path / "out.parquet", []

    def predict():
        with pytest.raises(SystemExit) as ended:
            main(["predict", *options, run, str(text), str(out), "--keep", "page", "größe"])
        return ended.value.code, capsys.readouterr().err

    frame.astype(dict.fromkeys(["author", "page"], "Int64")).to_csv(
        text, sep=";", decimal=",", encoding="cp1252"
    )
    for option, value in {"--encoding": "cp1252", "--separator": ";", "--decimal": ","}.items():
        code, message = predict()
        assert code == 2 and f"give {option}" in message
        options += [option, value]
    assert predict()[0] == 0
    assert pq.read_table(out)["score"].to_numpy() == pytest.approx(distrec.load(run).predict(frame), abs=1e-6)
    dialect = {"separator": ";", "encoding": "cp1252", "decimal": ",", "quiet": True}
    assert distrec.evaluate(run, text, **dialect) == distrec.evaluate(run, clean, quiet=True)
    distrec.recommend(run, out, 2, users=text, exclude=text, **dialect)
    distrec.recommend(run, tmp_path / "twin.parquet", 2, users=clean, exclude=clean, quiet=True)
    assert pq.read_table(out).equals(pq.read_table(tmp_path / "twin.parquet"))
    with pytest.raises(InputError, match="--separator: expected one ASCII character"):
        distrec.predict(run, text, out, separator="::")


def test_predict_reports_the_share_of_new_ids(run, rows, tmp_path, capsys):
    users = [[123, *rows["user"][1:4].to_pylist()]]
    pq.write_table(rows[:4].drop_columns("user").append_column("user", users), tmp_path / "in.parquet")
    distrec.predict(run, tmp_path / "in.parquet", tmp_path / "out.parquet")
    assert "user 25.0%, item 0.0%" in "".join(capsys.readouterr())


def nulled(rows, *names):
    return pa.table(rows.to_pydict() | {name: pa.nulls(len(rows)) for name in names})


def test_an_absent_feature_is_hidden_where_the_rows_have_it(run, rows, tmp_path):
    model, absent = distrec.load(run), ["genre", "age", "topics"]
    expected = model.predict(nulled(rows, *absent))
    assert np.abs(expected - model.predict(rows)).max() > 0.05
    assert (model.predict(rows, absent) == expected).all()
    assert model.predict(rows[:9].to_pylist(), absent) == pytest.approx(expected[:9], abs=1e-6)

    pq.write_table(rows, whole := tmp_path / "rows.parquet")
    pq.write_table(nulled(rows, *absent), tmp_path / "nulls.parquet")
    rows.to_pandas().astype(dict.fromkeys(["author", "page"], "Int64")).to_csv(tmp_path / "rows.csv")
    distrec.predict(run, whole, tmp_path / "out.parquet", ["genre"], absent, quiet=True)
    written = pq.read_table(tmp_path / "out.parquet")
    assert written["score"].to_numpy() == pytest.approx(expected, abs=1e-6)
    assert written["genre"] == rows["genre"]
    figures = distrec.evaluate(run, tmp_path / "nulls.parquet", quiet=True)
    for path in (whole, tmp_path / "rows.csv"):
        assert distrec.evaluate(run, path, absent, quiet=True) == figures


def test_a_ranking_model_hides_an_absent_feature_of_its_side_table(tmp_path):
    config = write_tastes(tmp_path)
    distrec.train(config, *QUICK, quiet=True)
    model, test, absent = distrec.load(config["output"]), config["data"]["test"], ["club", "recent"]
    pq.write_table(nulls := nulled(rows := pq.read_table(test), *absent), tmp_path / "nulls.parquet")
    assert (
        model.predict(rows, absent).tolist() == model.predict(nulls).tolist() != model.predict(rows).tolist()
    )
    figures = distrec.evaluate(config["output"], test, absent, quiet=True)
    assert (
        figures["new_user"]["map@100"]
        < distrec.evaluate(config["output"], test, quiet=True)["new_user"]["map@100"]
    )


@pytest.mark.parametrize(
    ("name", "messy", "clean"),
    [
        ("user", [2**64 - 1, 999_996, None], pa.array([2**64 - 1, 999_996, None], pa.uint64())),
        ("user", [2**64 - 1, -7, np.nan], ["18446744073709551615", "-7", None]),
        ("user", ["999996", 999_996, 999_996.0], [999_996] * 3),
        ("user", [np.uint64(999_996), "x", pd.NA], ["999996", "x", None]),
        ("country", ["c1", np.nan, np.float32("nan")], ["c1", None, None]),
        ("age", ["30", 41.5, np.nan], [30, 41.5, None]),
        ("topics", [["3", 4], np.nan, (5,)], [[3, 4], None, [5]]),
    ],
)
def test_python_values_of_mixed_types_score_as_their_clean_twins(run, rows, name, messy, clean):
    model, others = distrec.load(run), rows[:3].drop_columns(name)
    expected = model.predict(others.append_column(name, pa.array(clean)))
    dicts = [row | {name: value} for row, value in zip(others.to_pylist(), messy, strict=True)]
    frame = others.to_pandas().assign(**{name: pd.Series(messy, dtype=object)})
    for given in (dicts, frame, others.to_pydict() | {name: messy}):
        assert model.predict(given) == pytest.approx(expected, abs=1e-7)


def test_a_column_that_cannot_be_converted_is_named_or_set_aside():
    frame = pd.DataFrame({"id": [7, "7"], "junk": object(), "tags": [["a"], "bc"], 5: [1.0, None]})
    table, faults = whole_table(frame.set_index("id"))
    assert (table.to_pydict(), list(faults)) == ({"id": ["7", "7"], "5": [1.0, None]}, ["junk", "tags"])
    with pytest.raises(InputError, match="column 'tags': it holds both lists and single values"):
        as_table(frame, ["id", "tags"])


@pytest.mark.parametrize("name", ["scores.csv", "scores.TSV", "scores.jsonl", "scores.parquet.gz"])
def test_an_output_named_for_another_format_is_refused(trained, run, tmp_path, name):
    with pytest.raises(InputError, match="writes only Parquet"):
        distrec.predict(run, trained[0]["data"]["test"], tmp_path / name, quiet=True)
    with pytest.raises(InputError, match="writes only Parquet"):
        distrec.recommend(run, tmp_path / name, quiet=True)
    assert list(tmp_path.iterdir()) == []
    assert distrec.predict(run, trained[0]["data"]["test"], tmp_path / f"{name}.v2", quiet=True) == 1500


@pytest.mark.parametrize("ids", [[], ["user"], ["item"]])
def test_a_model_that_lacks_an_id_scores_and_does_not_recommend(rows, tmp_path, capsys, ids):
    config = write_log(tmp_path) | {"crosses": []}
    for side in {"user", "item"}.difference(ids):
        del config[side]["id"]
    metrics = distrec.train(config, "train.epochs=1", quiet=True)
    model, bare = distrec.load(config["output"]), rows.drop_columns(list({"user", "item"}.difference(ids)))
    scores = model.predict(bare)
    assert log_loss(rows["click"], scores) == pytest.approx(metrics["test"]["as_is"]["logloss"], abs=1e-6)
    bare.to_pandas().astype(dict.fromkeys(["author", "page"], "Int64")).to_csv(source := tmp_path / "in.csv")
    distrec.predict(config["output"], source, tmp_path / "out.parquet")
    written = pq.read_table(tmp_path / "out.parquet")
    assert written.column_names == [*ids, "score"]
    assert written["score"].to_numpy() == pytest.approx(scores, abs=1e-6)
    assert "Scored 1,500 rows" in (said := capsys.readouterr().err) and " ID" not in said

    everything = list(model.config.features)
    for given in (bare[:3], bare[:3].to_pandas(), bare[:3].select(ids).to_pylist() or [{}] * 3):
        assert len(model.predict(given, everything)) == 3
    for path in (source, config["data"]["test"]):
        assert distrec.predict(config["output"], path, tmp_path / "out.parquet", (), everything, True) == 1500
    for recommend in (model.recommend, lambda: distrec.recommend(config["output"], tmp_path / "top.parquet")):
        with pytest.raises(InputError, match=r"trained without .*\.id, so it cannot recommend"):
            recommend()
