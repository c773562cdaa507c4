"""What every released version stored must still open whole. `released/write.py` made these archives."""

import json
import re
import shutil
import tarfile

import numpy as np
import pyarrow.parquet as pq
import pytest
from commands import ROOT
from crashes import crash_in_epoch
from logs import make_rows, settings_for
from released.write import CASES, job_of

import distrec
from distrec import storage
from distrec.distributed import Workers
from distrec.hashing import seed_of
from distrec.parallel import map_in_threads
from distrec.progress import Progress
from distrec.tasks.pipeline import fit
from distrec.training.checkpoints import latest_position
from distrec.training.loop import curve_points
from distrec.workflows import train

ARCHIVES = sorted((ROOT / "tests/released").glob("format-*.tar.xz"))


def cases(keep):
    """Each archive with the names of its runs, so a new model breaks nothing and a dropped one is missed."""
    found = []
    for path in ARCHIVES:
        with tarfile.open(path) as archive:
            entries = {name.removeprefix("./") for name in archive.getnames()}
        runs = sorted(name.removesuffix(".npy") for name in entries if re.fullmatch(r"\w+\.npy", name))
        found += [(path.name, run) for run in runs if keep.format(run) in entries]
    assert found
    return pytest.mark.parametrize(("stored", "name"), found, indirect=["stored"])


@pytest.fixture
def stored(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("released") / request.param.removesuffix(".tar.xz")
    with tarfile.open(ROOT / "tests/released" / request.param) as archive:
        archive.extractall(folder, filter="data")
    return folder


@cases("{}/model")
def test_a_model_scores_as_it_did(stored, name):
    scores = distrec.load(stored / name).predict(pq.read_table(stored / "train.parquet"))
    assert scores == pytest.approx(np.load(stored / f"{name}.npy"), abs=1e-5)


@cases("{}/handover")
def test_a_warm_start_goes_on_from_it(stored, tmp_path, name):
    pq.write_table(make_rows(40, seed=1), tmp_path / "train.parquet")
    warm = (*CASES[name], f"train.warm_start={stored / name}")
    assert distrec.train(settings_for(tmp_path), *warm, quiet=True)["warm_start"]["carried_rows"] == 30
    distrec.train(settings_for(tmp_path), *warm, "train.epochs=0", overwrite=True, quiet=True)
    scores = distrec.load(tmp_path / "run").predict(pq.read_table(stored / "train.parquet"))
    assert scores == pytest.approx(np.load(stored / f"{name}.npy"), abs=1e-5)


@cases("{}-checkpoints")
def test_a_checkpoint_resumes(stored, name):
    job = job_of(stored, name)
    before = latest_position(job.folder)
    history = fit(job, Workers(), map_in_threads, Progress())["train"]["history"]
    assert before.epoch == 2 and history[0] == before.history[0] and len(history) == 2
    # What the release itself reached on resuming. Its NDCG is left out, since it placed new items otherwise.
    reached = json.loads((ROOT / f"tests/released/{stored.name}.json").read_text())[name]
    assert {key: curve_points(history[1])[key] for key in reached} == pytest.approx(reached, rel=1e-4)


@cases("{}-checkpoints")
def test_overwriting_it_replaces_its_files_and_no_others(stored, tmp_path, name):
    run = shutil.copytree(stored / name, tmp_path / "run")
    (run / "model/encoder/mine.json").write_text("mine")
    ranking = (*CASES["als"], f"output={run}")
    distrec.train(settings_for(stored), *ranking, overwrite=True, quiet=True)
    files = set(storage.files_under(f"{run}/model")) - set(storage.Checksums.load(f"{run}/model").files)
    assert files == {"encoder/mine.json", storage.CHECKSUMS} and not (run / "handover").exists()


def digest(*content):
    return f"{seed_of(repr(content)):016x}"


def versions_of(paths):
    return [(str(it), f"{it.stat().st_size}:{it.stat().st_mtime}") for it in sorted(paths, key=str)]


@cases("{}-checkpoints")
def test_the_same_command_says_that_it_is_done(stored, tmp_path, name):
    run, log = shutil.copytree(stored / name, tmp_path / "run"), stored / "train.parquet"
    record = json.loads((run / "run.json").read_text())
    record["config"]["data"]["train"], record["data"] = [str(log)], digest(versions_of([log]))
    (run / "run.json").write_text(json.dumps(record))
    metrics = distrec.train(settings_for(stored), *CASES[name], f"output={run}", quiet=True)
    assert metrics == json.loads((stored / name / "metrics.json").read_text())


def test_a_run_that_format_1_left_unfinished_goes_on_with_its_own_shards(tmp_path, monkeypatch):
    (tmp_path / "log").mkdir()
    for part in (2, 10):
        pq.write_table(make_rows(200, part), tmp_path / f"log/part-{part}.parquet")
    config, run = settings_for(tmp_path, train=f"{tmp_path}/log"), tmp_path / "run"
    config["train"] = {"epochs": 3}
    distrec.train(config, "train.refit=false", f"output={tmp_path}/unbroken", quiet=True)
    crash_in_epoch(monkeypatch, 2, config, "train.refit=false")

    # The run's folder as format 1 would have left it.
    record, versions = json.loads((run / "run.json").read_text()), versions_of((tmp_path / "log").iterdir())
    record = {key: record[key] for key in ("written_by", "size", "config", "diverged")}
    del record["config"]["train"]["refit"]
    for folder in (run, run / "checkpoints"):
        (folder / "run.json").write_text(json.dumps(record | {"data": digest(versions)}))
    shaping = {key: record["config"][key] for key in ("task", "data", "user", "item", "context", "crosses")}
    (shards,) = (run / "_prepared").iterdir()
    shards.rename(run / "_prepared" / digest(1, versions, shaping, True, None))
    for path in list(run.rglob(storage.CHECKSUMS)):
        path.unlink()

    monkeypatch.setattr(train, "prepare", None)
    crash_in_epoch(monkeypatch, 3, config)
    assert distrec.train(config, quiet=True) == distrec.train(config, quiet=True)
    model, unbroken = distrec.load(run), distrec.load(tmp_path / "unbroken")
    assert not model.config.train.refit
    assert (model.predict(make_rows(50)) == unbroken.predict(make_rows(50))).all()
