"""What every released version stored must still open whole. `released/write.py` made these archives."""

import tarfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from logs import make_rows, settings_for
from released.write import CASES, RESUMED, job_of

import distrec
from distrec.data.tasks import map_in_threads
from distrec.models import MODELS
from distrec.progress import Progress
from distrec.training.checkpoints import latest_position
from distrec.training.fit import fit
from distrec.workers import Workers


@pytest.fixture(scope="module", params=["format-1"])
def stored(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    with tarfile.open(Path(__file__).parent / f"released/{request.param}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.mark.parametrize("name", CASES)
def test_a_model_scores_as_it_did(stored, name):
    scores = distrec.load(stored / name).predict(pq.read_table(stored / "train.parquet"))
    assert scores == pytest.approx(np.load(stored / f"{name}.npy"), abs=1e-5)


@pytest.mark.parametrize("name", MODELS)
def test_a_warm_start_goes_on_from_it(stored, tmp_path, name):
    pq.write_table(make_rows(40, seed=1), tmp_path / "train.parquet")
    warm = (*CASES[name], f"train.warm_start={stored / name}")
    assert distrec.train(settings_for(tmp_path), *warm, quiet=True)["warm_start"]["carried_rows"] == 30
    distrec.train(settings_for(tmp_path), *warm, "train.epochs=0", overwrite=True, quiet=True)
    scores = distrec.load(tmp_path / "run").predict(pq.read_table(stored / "train.parquet"))
    assert scores == pytest.approx(np.load(stored / f"{name}.npy"), abs=1e-5)


@pytest.mark.parametrize("name", RESUMED)
def test_a_checkpoint_resumes(stored, name):
    job = job_of(stored, name)
    before = latest_position(job.folder)
    history = fit(job, Workers(), map_in_threads, Progress())["train"]["history"]
    assert before.epoch == 2 and history[0] == before.history[0] and len(history) == 2
