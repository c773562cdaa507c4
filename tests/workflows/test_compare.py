import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import safetensors.numpy
from logs import make_rows, settings_for
from sklearn.metrics import log_loss, roc_auc_score
from tastes import choices, pairs_of, user_id, write_tastes

import distrec
from distrec import storage
from distrec.cli import main
from distrec.config import load_config
from distrec.evaluation import metrics
from distrec.evaluation.significance import groups_of, paired_test
from distrec.features.layout import UNKNOWN
from distrec.tasks.pointwise.evaluate import GroupedRows
from distrec.tasks.pointwise.scorer import Scorer


def metrics_of(report):
    slices = report["slices"].items()
    return {(name, key): it for name, own in slices for key, it in own.items() if key != "rows"}


def assert_same_as_evaluate(run, data, **options):
    report = distrec.compare(run, run, data, quiet=True, tolerance=0, **options)
    evaluated = distrec.evaluate(run, data, quiet=True, **options)
    assert not report["worse"]
    assert report["slices"].keys() >= {"as_is", "new_user", "new_item"}
    assert all(it["rows"] == evaluated[name]["rows"] for name, it in report["slices"].items())
    for (name, key), it in metrics_of(report).items():
        assert it["run"] == pytest.approx(evaluated[name][key], abs=1e-6)
        assert it["difference"] == 0 and it["interval"] == [0, 0]


def command(*arguments):
    with pytest.raises(SystemExit) as exit_:
        main(["compare", *map(str, arguments)])
    return exit_.value.code


def with_column(rows, name, values):
    return rows.set_column(rows.column_names.index(name), name, pa.array(values))


def trained_on(rows, folder, *overrides):
    pq.write_table(rows, folder / "train.parquet")
    settings = settings_for(folder, valid="none", test="none")
    distrec.train(settings, "train.epochs=1", *overrides, quiet=True)
    return settings["output"]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """A fifth of the users and of the items are new to every run."""
    rows, path = make_rows(1500, 7), tmp_path_factory.mktemp("data") / "rows.parquet"
    users, items = rows["user"].to_numpy(), rows["item"].to_pylist()
    rows = with_column(rows, "user", users + (users % 5 == 0))
    pq.write_table(with_column(rows, "item", [it + "!" * (it[-1] in "01") for it in items]), path)
    return path


@pytest.fixture(scope="module")
def shuffled(tmp_path_factory):
    """Trained on shuffled labels, with fewer users and other features, weights and negatives."""
    rows = make_rows(3000)
    rows = with_column(rows, "click", np.random.default_rng(0).permutation(rows["click"].to_numpy()))
    rows = rows.filter(rows["user"].to_numpy() % 3 > 0)
    user = "user={id: user, features: {recent: sequence, age: category}}"
    weighing = "data.weight=weight", "data.logged_negatives={train: 0.5, test: 0.25}"
    return trained_on(rows, tmp_path_factory.mktemp("shuffled"), user, "crosses=[]", *weighing)


def test_a_run_against_itself_passes_with_the_metrics_of_evaluate(trained, shuffled, data):
    assert_same_as_evaluate(trained[0]["output"], data)
    assert_same_as_evaluate(shuffled, data)


def test_ratings_are_compared_by_rmse_and_not_with_clicks(trained, data, tmp_path):
    run = trained_on(make_rows(1000), tmp_path, "task=rating", "data.label=stars")
    assert_same_as_evaluate(run, data)
    with pytest.raises(distrec.InputError, match="task is 'rating' in one and 'click'"):
        distrec.compare(run, trained[0]["output"], data)


def test_shuffled_labels_fail_and_pass_the_other_way_round(trained, shuffled, data, capsys):
    good = trained[0]["output"]
    assert command(shuffled, good, data) == 1
    assert "The run is worse: as_is auc" in capsys.readouterr().out
    assert command(shuffled, good, data, "--tolerance", 5) == 0
    capsys.readouterr()
    assert command(good, shuffled, data, "--json") == 0
    slices, rows = json.loads(capsys.readouterr().out)["slices"], pq.read_table(data)
    labels, new = rows["click"].to_numpy(), ~np.isin(rows["user"], make_rows()["user"])
    assert slices["new_user"]["rows"] == new.sum() > 0
    for key, run in {"run": good, "other": shuffled}.items():
        scores = distrec.load(run).predict(rows)
        assert slices["as_is"]["logloss"][key] == pytest.approx(log_loss(labels, scores))
        assert slices["new_user"]["auc"][key] == pytest.approx(
            roc_auc_score(labels[new], scores[new]), abs=1e-3
        )


def test_runs_with_other_features_lose_the_same_values(trained, shuffled, data, monkeypatch):
    runs, met = (trained[0]["output"], shuffled), []
    monkeypatch.setattr(Scorer, "score", lambda _, codes: met.append(codes) or np.zeros(len(codes)))
    distrec.compare(*runs, data, quiet=True)
    layouts = [distrec.load(run).encoder.layout for run in runs]
    assert layouts[0].given("user", "item") != layouts[1].given("user", "item")
    for name, share in {"user": 0.3, "item": 0.3, "age": 0.1, "genre": 0.1}.items():
        starts = [next(it.start for it in layout.fields if it.name == name) for layout in layouts]
        known = (met[0][:, starts[0]] != UNKNOWN) & (met[3][:, starts[1]] != UNKNOWN)
        lost = met[2][known, starts[0]] == UNKNOWN
        assert (lost == (met[5][known, starts[1]] == UNKNOWN)).all()
        assert lost.mean() == pytest.approx(share, abs=0.05)


def test_a_candidate_with_nan_scores_fails(trained, data, tmp_path, capsys):
    good, broken = trained[0]["output"], shutil.copytree(f"{trained[0]['output']}/model", tmp_path / "model")
    weights = safetensors.numpy.load_file(broken / "weights.safetensors")
    spoilt = {name: it * np.nan if it.dtype == np.float32 else it for name, it in weights.items()}
    safetensors.numpy.save_file(
        {name: np.asarray(it) for name, it in spoilt.items()}, broken / "weights.safetensors"
    )
    storage.seal(str(broken))
    assert command(broken, good, data, "--json", "--tolerance", 5) == 1
    assert json.loads(capsys.readouterr().out)["reasons"] == ["some of its scores are not finite"]
    assert command(good, broken, data) == 0


def test_mistakes_exit_with_2_and_one_run_may_lack_an_absent_feature(
    trained, shuffled, data, tmp_path, capsys
):
    good, rows = trained[0]["output"], pq.read_table(data)
    pa.csv.write_csv(rows.drop_columns(["topics", "words", "recent", "image"]), tmp_path / "flat.csv")
    assert command(good, shuffled, tmp_path / "flat.csv", "--absent", "topics", "words", "recent") == 0
    pq.write_table(rows[:3], tmp_path / "few.parquet")
    pq.write_table(with_column(rows, "click", np.arange(len(rows))), tmp_path / "wrong.parquet")
    relabelled = shutil.copytree(f"{good}/model", tmp_path / "model") / "model.json"
    relabelled.write_text(relabelled.read_text().replace('"label": "click"', '"label": "like"'))
    storage.seal(str(relabelled.parent))
    for message, arguments in {
        "--absent recent": (shuffled, tmp_path / "flat.csv", "--absent", "topics", "words"),
        "is not a feature": (shuffled, data, "--absent", "height"),
        "Too few users": (good, tmp_path / "few.parquet"),
        "must be 0 or 1": (good, tmp_path / "wrong.parquet"),
        "data.label is 'click' in one": (relabelled.parent, data),
        "The tolerance must": (good, data, "--tolerance", "nan"),
    }.items():
        assert command(good, *arguments) == 2
        assert message in capsys.readouterr().err


def test_rankings_are_paired_by_user_without_what_either_run_has_seen(tmp_path):
    settings, runs = write_tastes(tmp_path), [tmp_path / "run", tmp_path / "blind"]
    test, quick = settings["data"]["test"], ("model={name: als, dim: 8}", "train.epochs=1")
    distrec.train(settings, *quick, quiet=True)
    assert_same_as_evaluate(runs[0], test, exclude=settings["data"]["valid"])

    noise = with_column(choices(2000, 5), "user", user_id(np.random.default_rng(1).integers(0, 230, 2000)))
    pq.write_table(noise, tmp_path / "noise.parquet")
    blind = {"user": {"id": "user"}, "item": {"id": "item"}, "output": str(runs[1])}
    distrec.train(settings | blind, *quick, f"data.train={tmp_path}/noise.parquet", quiet=True)
    report, reverse = distrec.compare(*runs, test, quiet=True), distrec.compare(*runs[::-1], test, quiet=True)
    assert not report["worse"] and "as_is ndcg@100" in reverse["reasons"]
    answers = (
        pairs_of(pq.read_table(test)) - pairs_of(pq.read_table(settings["data"]["train"])) - pairs_of(noise)
    )
    assert report["slices"]["as_is"]["rows"] == len(answers)
    assert report["slices"]["new_user"]["rows"] == sum(user >= user_id(230) for user, _ in answers)
    alone = distrec.evaluate(runs[0], test, quiet=True, exclude=tmp_path / "noise.parquet")
    assert report["slices"]["as_is"]["map@100"]["run"] == pytest.approx(alone["as_is"]["map@100"])
    for key, it in metrics_of(report).items():
        assert it["run"] == pytest.approx(metrics_of(reverse)[key]["other"])

    np.save(runs[0] / "model/user/factors.npy", np.load(runs[0] / "model/user/factors.npy") * np.nan)
    storage.seal(f"{runs[0]}/model")
    assert "not finite" in distrec.compare(*runs, test, quiet=True)["reasons"][0]


def simulated(task, random, errors=(0.5, 0.5)):
    """Two runs' sums. Each errs by user, so a user's rows are far from independent."""
    users = (150 * random.random(1500) ** 2).astype(np.int64)
    truth = random.normal(size=150)[users] + random.normal(size=len(users))
    noise = random.logistic(size=len(users))
    labels = (noise < truth).astype(float) if task == "click" else truth + noise
    config = load_config(
        {"task": task, "data": {"train": "log", "label": "y"}, "user": {"id": "u"}, "output": "run"}
    )
    runs = [GroupedRows(config), GroupedRows(config)]
    for sums, error in zip(runs, errors, strict=True):
        scores = truth + random.normal(0, error, 150)[users]
        sums.add(
            scores, metrics.Labelled(labels, np.ones(len(users)), users, 0 * users), groups_of(users, users)
        )
    return runs


@pytest.fixture
def few_bins(monkeypatch):
    """Clearing and searching the full histograms would take most of a simulation's time."""
    monkeypatch.setattr(metrics, "_BINS", 1 << 12)
    monkeypatch.setattr("distrec.tasks.pointwise.evaluate._BINS", 1 << 8)


@pytest.mark.usefixtures("few_bins")
@pytest.mark.parametrize("task", ["click", "rating"])
def test_the_interval_covers_the_true_difference_95_times_in_100(task):
    random = np.random.default_rng(0)
    reports = [metrics_of(paired_test({"as_is": simulated(task, random)}, 0)) for _ in range(400)]
    for key in reports[0]:
        lows, highs = np.transpose([it[key]["interval"] for it in reports])
        assert 0.92 < np.mean((lows < 0) & (highs > 0)) < 0.985


@pytest.mark.usefixtures("few_bins")
def test_many_slices_rarely_fail_an_equal_run_and_one_bad_slice_does():
    random = np.random.default_rng(1)
    equal = [{str(it): simulated("rating", random) for it in range(10)} for _ in range(100)]
    assert np.mean([paired_test(slices, 0)["worse"] for slices in equal]) <= 0.07
    assert paired_test(equal[0] | {"new": simulated("rating", random, (2, 0.5))}, 0.002)["reasons"] == [
        "new rmse"
    ]


def test_text_in_another_dialect_gives_the_same_metrics(tmp_path, capsys):
    run, rows = trained_on(make_rows(500), tmp_path), make_rows(300, 1).drop_columns(["recent", "image"])
    absent = ["topics", "words"]
    rows = with_column(rows.drop_columns(absent), "age", np.arange(300) / 4)
    pq.write_table(rows, tmp_path / "rows.parquet")
    text = with_column(rows, "age", [str(it).replace(".", ",") for it in rows["age"].to_pylist()])
    pa.csv.write_csv(text, tmp_path / "rows.csv", pa.csv.WriteOptions(delimiter=";"))
    options = ["--separator", ";", "--decimal", ",", "--json", "--absent", *absent]
    assert command(run, run, tmp_path / "rows.csv", *options) == 0
    expected = distrec.compare(run, run, tmp_path / "rows.parquet", absent, quiet=True)
    assert json.loads(capsys.readouterr().out) == expected
