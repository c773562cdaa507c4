"""What a run may replace in its folder, and what it may reuse."""

import itertools
import json
import os
import shutil
from pathlib import Path

import pytest
from crashes import Crash
from damage import zero_inside
from logs import make_rows, on_s3, settings_for, write_log

import distrec
from distrec import storage
from distrec.storage import swapping
from distrec.workflows import train


@pytest.fixture
def config(tmp_path):
    config = write_log(tmp_path) | {"train": {"epochs": 1, "batch_size": 3000}}
    distrec.train(config, quiet=True)
    return config


def scores_of(run):
    return distrec.load(run).predict(make_rows(20)).tolist()


@pytest.mark.parametrize("change", [(), ("task=ranking", "crosses=[]", "model.name=als")])
@pytest.mark.parametrize("sealed", [True, False])
def test_the_users_files_stay_wherever_they_are(config, tmp_path, change, sealed):
    run, before = tmp_path / "run", scores_of(tmp_path / "run")
    (run / "checkpoints/model").mkdir(parents=True)
    folders = [run, *(it for it in run.rglob("*") if it.is_dir())]
    shutil.copytree(run / "model", backup := tmp_path / "backup")
    backup = backup.rename(run / "model/backup")
    for path in () if sealed else list(run.rglob(storage.CHECKSUMS)):
        if backup not in path.parents:
            path.unlink()
    mine = [folder / name for folder in folders for name in ("mine.json", "more/weights.safetensors")]
    for path in mine:
        path.parent.mkdir(exist_ok=True)
        path.write_text(str(path))
    (run / "model/link").symlink_to(tmp_path / "train.parquet")

    for seed in (1, 2):
        distrec.train(config, f"train.seed={seed}", *change, overwrite=True, quiet=True)
    assert [path.read_text() for path in mine] == list(map(str, mine))
    assert (run / "model/link").is_symlink()
    assert scores_of(backup) == before != scores_of(run)
    assert len(list(run.glob("tensorboard/events.*"))) == 1
    assert (run / "model/tables/0.npy").exists() == (run / "handover/handover.json").exists() == (not change)


@pytest.mark.parametrize("can_exchange", [True, False])
def test_a_kill_at_any_rename_leaves_a_model(config, tmp_path, monkeypatch, can_exchange):
    run, start = tmp_path / "run", shutil.copytree(tmp_path / "run", tmp_path / "start")
    old = scores_of(run)
    distrec.train(config, "train.seed=1", overwrite=True, quiet=True)
    new, replace, met = scores_of(run), os.replace, []
    if not can_exchange:
        monkeypatch.setattr(swapping, "_exchange", lambda *_: False)

    def replace_or_die(source, target):
        if run in (Path(source).parent, Path(target).parent) and not next(renames_left):
            raise Crash
        replace(source, target)

    for allowed in itertools.count():
        shutil.rmtree(run)
        shutil.copytree(start, run)
        renames_left = itertools.count(allowed, -1)
        with monkeypatch.context() as patched:
            patched.setattr(os, "replace", replace_or_die)
            try:
                distrec.train(config, "train.seed=1", overwrite=True, quiet=True)
                break
            except Crash:
                met.append(scores_of(run))
        assert scores_of(run / "model") == met[-1]
        assert (run / "model/model.json").exists() or not can_exchange
        with pytest.raises(distrec.InputError, match=r"has no metrics\.json"):
            distrec.train(config, f"train.warm_start={run}", f"output={tmp_path}/next", quiet=True)
        distrec.train(config, "train.seed=1", overwrite=True, quiet=True)
        assert scores_of(run) == new and not list(run.glob(".*"))
    assert {tuple(it) for it in met} == {tuple(old), tuple(new)}


def test_an_input_that_changed_with_its_size_and_time_kept_is_noticed(tmp_path, capsys):
    path, config = tmp_path / "log.csv", settings_for(tmp_path, train=f"{tmp_path}/log.csv")
    config |= {"user": {"id": "user"}, "item": {"id": "item"}, "context": {}, "crosses": []}

    def write(liked):
        path.write_text(
            "user,item,click\n" + "".join(f"{n % 7},{n % 2},{int(n % 2 == liked)}\n" for n in range(900))
        )
        os.utime(path, (1e9, 1e9))

    def favourite():
        return distrec.load(config["output"]).predict({"user": [1, 1], "item": [0, 1]}).argmax()

    write(liked=0)
    distrec.train(config, "train.epochs=3", quiet=True)
    write(liked=0)
    distrec.train(config, "train.epochs=3")
    assert "already done" in capsys.readouterr().err and favourite() == 0
    write(liked=1)
    with pytest.raises(distrec.InputError, match="the data files have changed"):
        distrec.train(config, "train.epochs=3", quiet=True)
    distrec.train(config, "train.epochs=3", overwrite=True, quiet=True)
    assert favourite() == 1


@pytest.mark.parametrize("name", ["train/00000.parquet", "encoder/codings.safetensors", "manifest.json"])
def test_only_whole_shards_are_reused(config, tmp_path, monkeypatch, name):
    expected, prepare, times = scores_of(tmp_path / "run"), train.prepare, []
    monkeypatch.setattr(train, "prepare", lambda *arguments: times.append(1) or prepare(*arguments))
    (path,) = tmp_path.glob(f"run/_prepared/*/{name}")
    for count, mishap in enumerate((lambda _: None, zero_inside, os.remove)):
        mishap(path)
        distrec.train(config, overwrite=True, quiet=True)
        assert (len(times), scores_of(tmp_path / "run")) == (count, expected)


def test_only_a_key_that_the_record_has_or_that_is_given_is_a_change(config, tmp_path):
    record = json.loads((path := tmp_path / "run/run.json").read_text())
    del record["config"]["train"]["refit"], record["config"]["user"]["features"]["age"]["max_length"]
    path.write_text(json.dumps(record))
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    assert (
        distrec.train(config, quiet=True) == distrec.train(config, "train.refit=false", quiet=True) == metrics
    )
    for override in ("train.refit=true", "user.features.stars=number"):
        with pytest.raises(distrec.InputError, match=f"its {override.partition('=')[0]}"):
            distrec.train(config, override, quiet=True)


def test_on_s3_too_only_distrecs_files_are_replaced_and_damage_is_refused(s3, tmp_path):
    config = on_s3(write_log(tmp_path), s3.new_bucket()) | {"train": {"epochs": 1}}
    run = config["output"]
    distrec.train(config, quiet=True)
    before = scores_of(run)
    mine = [
        f"{run}/{it}/mine" for it in ("model/tables", "handover", "tensorboard", "checkpoints", "_prepared")
    ]
    for path in mine:
        storage.write_bytes(path, b"mine")
    distrec.train(config, "train.seed=1", overwrite=True, quiet=True)
    assert all(map(storage.exists, mine)) and scores_of(run) != before
    assert list(storage.files_under(f"{run}/checkpoints")) == ["mine"]

    whole = storage.read_bytes(table := f"{run}/model/tables/0.npy")
    storage.write_bytes(table, whole[:1000] + bytes(4096) + whole[5096:])
    with pytest.raises(distrec.InputError, match=f"{run}/model is damaged"):
        distrec.load(run)
    storage.write_bytes(table, whole)
    assert scores_of(run) != before
