"""A run that is stopped or killed, and then resumed, against one that was not."""

import json
import os
import resource
import shutil
import signal
import subprocess
import threading

import numpy as np
import psutil
import pyarrow.parquet as pq
import pytest
import torch
from commands import ENVIRONMENT, ROOT, run, saved, wait_until
from crashes import ALWAYS, Crash, crash_in_epoch
from damage import damaged, zero_inside
from logs import OTHER_KINDS, write_log
from tastes import write_tastes
from tensorboardX.proto.event_pb2 import Event

import distrec
from distrec import storage
from distrec.tasks.pointwise.step import TrainStep
from distrec.workflows.monitoring import Monitor
from distrec.workflows.run_folder import RunFolder

CLICKS = ("train.epochs=3", "train.batch_size=700", "model.dropout=0.2")
RANKING = ("model.dim=8", "train={epochs: 2, steps: 3}", "sampling.strategy=adaptive", "model.history=3")
CASES = {
    "cccc_plus": (write_log, (*CLICKS, *OTHER_KINDS)),
    "cccc, stopping early": (write_log, (*CLICKS, "model.name=cccc", "train.epochs=30", "train.patience=1")),
    "dha": (write_tastes, RANKING),
    "dcf": (write_tastes, ("model.name=dcf", "train.epochs=3")),
}


def scores_of(config, output=None):
    return distrec.load(output or config["output"]).predict(pq.read_table(config["data"]["test"]))


def without_times(metrics):
    history = [{key: it[key] for key in ("rows", "valid")} for it in metrics["train"]["history"]]
    return metrics["test"], metrics["train"]["best_epoch"], history


@pytest.mark.parametrize("case", CASES)
def test_crashing_again_and_again_changes_nothing(tmp_path, monkeypatch, case):
    write, overrides = CASES[case]
    config = write(tmp_path)
    unbroken = distrec.train(config, *overrides, f"output={tmp_path}/unbroken", quiet=True)
    calls, crashes = [], 0

    def crash_at_the_fifth_look(self):
        calls.append(None)
        if len(calls) % 5 == 0:
            raise Crash

    monkeypatch.setattr(Monitor, "asked_to_stop", lambda self: bool(crash_at_the_fifth_look(self)))
    while True:
        try:
            resumed = distrec.train(config, *overrides, ALWAYS, quiet=True)
            break
        except Crash:
            crashes += 1
            assert len(list((tmp_path / "run/checkpoints").glob("state-*"))) <= 3
    assert crashes >= 3
    assert without_times(resumed) == without_times(unbroken)
    assert {it["rows"] for it in resumed["train"]["history"]} == {resumed["train"]["rows"]}
    assert (scores_of(config) == scores_of(config, tmp_path / "unbroken")).all()
    assert not (tmp_path / "run/checkpoints").exists()


@pytest.fixture
def config(tmp_path):
    return write_log(tmp_path) | {"train": {"epochs": 3, "batch_size": 500}}


def test_a_process_killed_in_mid_epoch_and_in_mid_checkpoint_resumes(config, tmp_path):
    distrec.train(config, f"output={tmp_path}/unbroken", quiet=True)
    for order in ("15-step-worker", "27-checkpoint-worker"):
        (tmp_path / order).touch()
    command = ["distrec", "train", saved(config, tmp_path), "model.name=sabotage:Doomed", ALWAYS]
    results = [
        run(*command, env=ENVIRONMENT | {"SABOTAGE": str(tmp_path)}, cwd=ROOT / "tests") for _ in range(3)
    ]
    assert [it.returncode for it in results] == [-signal.SIGKILL, -signal.SIGKILL, 0]
    assert "Resuming after step 3 of epoch 2" in results[1].stderr
    assert "Resuming after step 3 of epoch 3" in results[2].stderr
    assert scores_of(config) == pytest.approx(scores_of(config, tmp_path / "unbroken"), abs=1e-7)


@pytest.mark.parametrize(
    ("number", "ending"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)]
)
def test_a_signal_saves_a_checkpoint_at_once(config, tmp_path, monkeypatch, number, ending):
    def signalled(self, rows, step, original=TrainStep.step):
        if step == 12:
            os.kill(os.getpid(), number)
        return original(self, rows, step)

    handler = signal.getsignal(number)
    with monkeypatch.context() as patched:
        patched.setattr(TrainStep, "step", signalled)
        with pytest.raises(ending):
            distrec.train(config, quiet=True)
    position = json.loads((tmp_path / "run/checkpoints/latest.json").read_text())["position"]
    assert (position["epoch"], position["step"]) == (2, 1)
    assert signal.getsignal(number) == handler
    with pytest.raises(distrec.InputError, match="holds another run"):
        distrec.train(config, "model.dim=4", quiet=True)
    assert distrec.train(config, quiet=True)["train"]["epochs"] == 3


def test_a_disk_that_takes_no_more_is_one_message_and_spares_the_checkpoint(config, tmp_path):
    command = ["distrec", "train", saved(config, tmp_path), ALWAYS]
    with subprocess.Popen(command, env=ENVIRONMENT, stderr=subprocess.PIPE, text=True) as training:
        wait_until((tmp_path / "run/checkpoints/latest.json").exists, pause=0.005)
        psutil.Process(training.pid).rlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
        errors = training.stderr.read()
    assert training.returncode == 1
    assert (
        f"File too large: '{tmp_path}/run/checkpoints/" in errors.splitlines()[-1]
        and "Traceback" not in errors
    )
    assert "Resuming" in run(*command).stderr
    distrec.train(config, f"output={tmp_path}/unbroken", quiet=True)
    assert scores_of(config) == pytest.approx(scores_of(config, tmp_path / "unbroken"), abs=1e-7)


@pytest.mark.parametrize("spoilt", ["dense", "table"])
def test_a_loss_that_is_not_finite_keeps_the_last_good_state(config, tmp_path, monkeypatch, capsys, spoilt):
    def spoiling(self, rows, step, original=TrainStep.step):
        loss = original(self, rows, step)
        if step == 16:  # The step's own loss is still finite, so a checkpoint is begun.
            (self.optimiser.values if spoilt == "dense" else next(self.tables.local_shards()).rows).fill_(
                torch.nan
            )
        return loss

    with monkeypatch.context() as patched:
        patched.setattr(TrainStep, "step", spoiling)
        with pytest.raises(distrec.InputError, match="stopped being finite in epoch 2"):
            distrec.train(config, ALWAYS, quiet=True)
    distrec.train(config, "train.learning_rate=0.001")
    assert "Resuming after step 4 of epoch 2" in capsys.readouterr().err
    assert np.isfinite(scores_of(config)).all()


def test_overwriting_resumes_its_own_checkpoint_and_no_other(config, tmp_path, monkeypatch, capsys):
    distrec.train(config, quiet=True)
    earlier = scores_of(config)
    for seed, resumes in ((1, True), (2, False)):
        crash_in_epoch(monkeypatch, 2, config, "train.seed=1", overwrite=True)
        assert (scores_of(config) == earlier).all()
        distrec.train(config, f"train.seed={seed}", overwrite=True)
        assert ("Resuming" in capsys.readouterr().err) == resumes
        earlier = scores_of(config)


def test_overwriting_a_plain_run_spares_files_named_like_a_sweeps(config, tmp_path):
    distrec.train(config, "train.epochs=1", quiet=True)
    (tmp_path / "run/best.yaml").write_text("mine")
    distrec.train(config, "train.epochs=1", overwrite=True, quiet=True)
    with pytest.raises(distrec.InputError, match="did not write"):
        distrec.tune(config, overwrite=True, quiet=True)
    assert (tmp_path / "run/best.yaml").read_text() == "mine"


def test_a_damaged_checkpoint_is_named(config, tmp_path, monkeypatch):
    crash_in_epoch(monkeypatch, 2, config)
    for part in tmp_path.glob("run/checkpoints/state-*/tables/0/rows/*"):
        part.write_bytes(part.read_bytes()[:100])
    with pytest.raises(distrec.InputError, match=r"is cut short\. Delete it"):
        distrec.train(config, quiet=True)


def test_damage_inside_any_file_of_a_checkpoint_is_refused(config, tmp_path, monkeypatch):
    crash_in_epoch(monkeypatch, 2, config)
    files = [it for it in tmp_path.glob("run/checkpoints/state-*/**/*") if it.is_file()]
    assert len({it.parts[it.parts.index("checkpoints") + 1] for it in files}) == 2  # The latest and the best.
    for path in files:
        with (
            damaged(path),
            pytest.raises(distrec.InputError, match=r"checkpoint in .* is damaged.*Delete it"),
        ):
            distrec.train(config, quiet=True)
    assert distrec.train(config, quiet=True)["train"]["epochs"] == 3


@pytest.mark.parametrize("mishap", ["zeroed", "deleted", "all deleted", "inputs touched"])
def test_a_run_with_broken_shards_prepares_again_and_resumes(config, tmp_path, monkeypatch, capsys, mishap):
    distrec.train(config, f"output={tmp_path}/unbroken", quiet=True)
    crash_in_epoch(monkeypatch, 2, config)
    (shard,) = tmp_path.glob("run/_prepared/*/train/*")
    {
        "zeroed": lambda: zero_inside(shard),
        "deleted": shard.unlink,
        "all deleted": lambda: shutil.rmtree(tmp_path / "run/_prepared"),
        "inputs touched": lambda: (tmp_path / "train.parquet").chmod(0o600),
    }[mishap]()
    distrec.train(config)
    assert "Resuming" in capsys.readouterr().err
    assert (scores_of(config) == scores_of(config, tmp_path / "unbroken")).all()


def test_resuming_and_finishing_spare_the_users_files_among_the_checkpoints(config, tmp_path, monkeypatch):
    checkpoints, mine = tmp_path / "run/checkpoints", set()

    def put_mine_everywhere():
        for folder in [it for it in (checkpoints, *checkpoints.rglob("*")) if it.is_dir()]:
            (folder / "mine.json").write_text("mine")
            mine.add(folder / "mine.json")

    def finish(*arguments, original=RunFolder.finish):
        put_mine_everywhere()
        original(*arguments)

    crash_in_epoch(monkeypatch, 2, config)
    put_mine_everywhere()
    monkeypatch.setattr(RunFolder, "finish", finish)
    distrec.train(config, quiet=True)
    assert set(tmp_path.rglob("mine.json")) == {it for it in checkpoints.rglob("*") if it.is_file()} == mine


def test_what_cannot_fit_in_memory_is_refused_before_training(config, monkeypatch, capsys):
    monkeypatch.setattr(os, "sysconf", lambda name: 4096 if name == "SC_PAGE_SIZE" else 100_000)
    with pytest.raises(
        distrec.InputError, match=r"needs about (0\.\d|1\.0) GB, but this machine has 0\.4 GB"
    ):
        distrec.train(config)
    assert "Plan: large tables (" in (said := capsys.readouterr().err) and "Epoch" not in said


def events_in(folder):
    for name in storage.names_in(str(folder)):
        content = (folder / name).read_bytes()
        while content:
            size = int.from_bytes(content[:8], "little")
            yield Event.FromString(content[12 : 12 + size])
            content = content[16 + size :]


def test_curves_reach_tensorboard_and_mlflow_across_a_restart(config, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "mlruns").as_uri())
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    crash_in_epoch(monkeypatch, 2, config, "train.mlflow=nightly")
    metrics = distrec.train(config, "train.mlflow=nightly", quiet=True)
    steps, expected = [12, 24, 36], [it["valid"]["as_is"]["auc"] for it in metrics["train"]["history"]]
    events = events_in(tmp_path / "run/tensorboard")
    drawn = {
        it.step: value.simple_value
        for it in events
        for value in it.summary.value
        if value.tag == "valid_as_is/auc"
    }
    assert drawn == pytest.approx(dict(zip(steps, expected, strict=True)))

    from mlflow import MlflowClient

    client = MlflowClient()
    (logged,) = client.search_runs([client.get_experiment_by_name("nightly").experiment_id])
    assert [it.value for it in client.get_metric_history(logged.info.run_id, "valid_as_is/auc")] == expected
    assert logged.data.metrics["final.test.as_is.auc"] == metrics["test"]["as_is"]["auc"]
    assert (logged.info.status, logged.data.params["train.batch_size"]) == ("FINISHED", "500")


def test_training_works_outside_the_main_thread(config):
    found = []
    thread = threading.Thread(
        target=lambda: found.append(distrec.train(config, "train.epochs=1", quiet=True))
    )
    thread.start()
    thread.join()
    assert found[0]["train"]["epochs"] == 1
