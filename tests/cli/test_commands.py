import json
import shutil
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from commands import run, saved, snapshot
from logs import make_rows, write_log

from distrec import storage
from distrec.cli import main


@pytest.fixture
def call(capsys):
    def call(*arguments):
        with pytest.raises(SystemExit) as exit_:
            main(list(map(str, arguments)))
        return exit_.value.code, *capsys.readouterr()

    return call


@pytest.fixture
def finished(trained, tmp_path):
    """A config whose output is a copy of a finished run."""
    shutil.copytree(trained[0]["output"], tmp_path / "run")
    return saved({**trained[0], "train": {"epochs": 4}, "output": str(tmp_path / "run")}, tmp_path)


def test_generate_train_evaluate_and_predict(call, tmp_path):
    folder = tmp_path / "a [new] log"
    assert call("generate", folder, "--rows", 30_000)[0] == 0
    code, table, log = call("train", folder / "config.yaml", "train.epochs=3")
    metrics = json.loads((folder / "run/metrics.json").read_text())
    assert code == 0
    assert metrics["test"]["as_is"]["auc"] > 0.62
    assert f"{metrics['test']['cold_missing']['auc']:.4f}" in table
    assert "Epoch 3" in log
    assert "[new]" in log
    assert "\x1b" not in log + table

    code, printed, _ = call("evaluate", folder / "run", folder / "clicks", "--json")
    assert (code, json.loads(printed)["as_is"]["rows"]) == (0, 30_000)
    assert (
        call("predict", folder / "run", folder / "clicks", tmp_path / "s.parquet", "--keep", "click", "hour")[
            0
        ]
        == 0
    )
    assert pq.read_schema(tmp_path / "s.parquet").names == ["user_id", "item_id", "click", "hour", "score"]


def test_a_run_in_this_process_never_imports_ray(tmp_path):
    script = "import sys, distrec; distrec.train(sys.argv[1], 'train.epochs=1'); print('ray' in sys.modules)"
    assert run(sys.executable, "-c", script, saved(write_log(tmp_path), tmp_path)).stdout == "False\n"


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("data.train=/no/such.parquet", "/no/such.parquet does not exist"),
        ("user.features.contry=category", "has no column 'contry'. Did you mean 'country'?"),
        ("data.label=clicks", "has no column 'clicks'"),
        ("data.label=stars", "must be 0 or 1"),
        ("user.features.country=number", "column 'country' must hold numbers"),
        ("sampling.max_ration=0.1", "Did you mean 'max_ratio'?"),
        ("model.name=ccc", "Did you mean 'cccc'?"),
    ],
)
def test_a_mistake_is_one_message_and_leaves_everything_as_it_was(
    call, finished, tmp_path, override, message
):
    before = snapshot(tmp_path)
    for output in ("run", "new"):
        code, printed, error = call("train", finished, override, f"output={tmp_path / output}", "--overwrite")
        assert (code, printed, error.count("\n")) == (2, "", 1)
        assert message in error
        assert snapshot(tmp_path) == before


def test_a_finished_run_says_so_and_another_is_refused(call, finished, tmp_path):
    before = snapshot(tmp_path)
    for config in (finished, tmp_path / "run/config.yaml"):
        code, _, log = call("train", config, f"output={tmp_path / 'run'}")
        assert (code, "already done" in log) == (0, True)
    code, _, error = call("train", finished, "model.dim=4")
    assert (code, "its model.dim is 8, not 4" in error) == (2, True)
    assert snapshot(tmp_path) == before


def test_changed_data_is_refused_and_overwriting_spares_the_users_files(call, tmp_path):
    config = saved({**write_log(tmp_path), "train": {"epochs": 1}}, tmp_path)
    assert call("train", config)[0] == 0
    (tmp_path / "run/notes.txt").write_text("mine")
    pq.write_table(make_rows(500), tmp_path / "train.parquet")
    assert "data files have changed" in call("train", config)[2]
    assert call("train", config, "--overwrite")[0] == 0
    assert json.loads((tmp_path / "run/metrics.json").read_text())["train"]["rows"] == 500
    assert (tmp_path / "run/notes.txt").read_text() == "mine"
    assert len(list((tmp_path / "run/_prepared").iterdir())) == 1


def test_a_failed_overwrite_keeps_the_earlier_model(call, finished, tmp_path):
    before = snapshot(tmp_path)
    assert call("train", finished, "train.learning_rate=1e30", "--overwrite")[0] == 2
    assert snapshot(tmp_path) == before


def test_a_run_that_failed_can_be_corrected_without_overwrite(call, finished, tmp_path):
    codes = [
        call("train", finished, f"train.learning_rate={it}", f"output={tmp_path}/new")[0]
        for it in (1e30, 0.01)
    ]
    assert codes == [2, 0]


def test_an_output_that_is_in_use_is_refused(call, finished, tmp_path):
    with storage.exclusive(str(tmp_path / "run"), print):
        code, _, error = call("train", finished, "--overwrite")
    assert (code, "Another run is using" in error) == (2, True)


def test_files_that_distrec_did_not_write_are_never_replaced(call, finished, tmp_path):
    before = Path(finished).read_bytes()
    assert call("train", finished, f"output={tmp_path}", "--overwrite")[0] == 2
    assert call("generate", tmp_path)[0] == 2
    assert Path(finished).read_bytes() == before


def test_several_workers_without_torchrec_are_refused_with_a_hint(call, finished, monkeypatch):
    monkeypatch.setattr("importlib.metadata.distributions", lambda **_: [])
    code, _, error = call("train", finished, "cluster.workers=2", "--overwrite")
    assert (code, "make install" in error) == (2, True)
