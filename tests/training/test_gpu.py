"""These run only where there is a GPU. They need neither Ray nor TorchRec."""

import pyarrow.parquet as pq
import pytest
import torch
from feeds import feed_config, request_feed
from logs import OTHER_KINDS, epoch_batches, learner_after, prepared_for, take_step, write_log

import distrec
from distrec.distributed import Workers
from distrec.models import MODELS
from distrec.tasks.ranking.models import RANKERS
from distrec.training import devices

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="There is no GPU.")
GPU = Workers(device=torch.device("cuda"))


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return write_log(tmp_path_factory.mktemp("gpu"))


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("task", [("task=click",), ("task=rating", "data.label=stars")])
def test_a_gpu_trains_the_model_that_a_cpu_does(log, tmp_path, name, task):
    overrides = (*OTHER_KINDS, *task, f"model.name={name}", "train.epochs=2", f"output={tmp_path}")
    figures = [
        distrec.train(log, *overrides, f"train.device={device}", overwrite=True, quiet=True)["test"]["as_is"]
        for device in ("cpu", "cuda")
    ]
    assert figures[1] == pytest.approx(figures[0], abs=0.02)
    assert distrec.evaluate(tmp_path, log["data"]["test"], quiet=True)["as_is"] == pytest.approx(
        figures[1], abs=1e-3
    )


@pytest.mark.parametrize("name", MODELS)
def test_replayed_steps_equal_launched_ones_and_neither_waits_for_the_gpu(log, monkeypatch, name):
    config, prepared = prepared_for(log, *OTHER_KINDS, f"model.name={name}", "sampling.strategy=random")
    losses = []
    for recordings in (0, 16):
        monkeypatch.setattr(devices, "MAX_RECORDINGS", recordings)
        learner = learner_after(-(-prepared.rows("train") // config.train.batch_size), config, prepared, GPU)
        assert bool(learner.device._graphs) == bool(recordings)
        torch.cuda.set_sync_debug_mode("error")
        try:
            batches = enumerate(epoch_batches(learner.plan), learner.plan.steps)
            losses.append(
                torch.stack([take_step(learner, rows, step).clone() for step, rows in batches][:20])
            )
        finally:
            torch.cuda.set_sync_debug_mode("default")
    torch.testing.assert_close(*losses, atol=0.01, rtol=0)


def test_counters_and_requests_train_on_a_gpu_as_on_a_cpu(tmp_path):
    config = feed_config(tmp_path, request_feed(4000, 0, 6))
    overrides = ("data.request=request", "train.epochs=2")
    figures = [
        distrec.train(config, *overrides, f"train.device={device}", overwrite=True, quiet=True)["test"][
            "live"
        ]
        for device in ("cpu", "cuda")
    ]
    assert figures[1] == pytest.approx(figures[0], abs=0.03)


def test_a_run_on_a_cpu_goes_on_on_a_gpu(log, tmp_path):
    distrec.train(log, "train.epochs=2", f"output={tmp_path}/first", quiet=True)
    overrides = (
        f"train.warm_start={tmp_path}/first",
        f"data.train={log['data']['valid']}",
        "data.valid=none",
    )
    figures = [
        distrec.train(log, *overrides, f"train.device={it}", f"output={tmp_path}/{it}", quiet=True)["test"][
            "as_is"
        ]
        for it in ("cpu", "cuda")
    ]
    assert figures[1] == pytest.approx(figures[0], abs=0.01)


@pytest.mark.parametrize("name", RANKERS)
def test_ranking_on_a_gpu_is_as_good_as_on_a_cpu(log, tmp_path, name):
    overrides = (
        *OTHER_KINDS,
        "task=ranking",
        "crosses=[]",
        f"model.name={name}",
        "train.epochs=2",
        "train.steps=8",
    )
    figures = [
        distrec.train(log, *overrides, f"train.device={it}", f"output={tmp_path}/{it}", quiet=True)["test"][
            "as_is"
        ]
        for it in ("cpu", "cuda")
    ]
    assert figures[1] == pytest.approx(figures[0], abs=0.02)
    assert len(distrec.load(tmp_path / "cuda").predict(pq.read_table(log["data"]["test"]))) == 1500
