"""Inputs on gs:// and abfs://. A filesystem in memory stands in for gcsfs and adlfs."""

import fsspec
import numpy as np
import pytest
from feeds import feed, feed_config
from fsspec.implementations.memory import MemoryFileSystem
from fsspec.registry import _registry

import distrec


@pytest.fixture(params=["gs", "abfs"])
def store(request, monkeypatch):
    class StandIn(MemoryFileSystem):
        protocol, store, pseudo_dirs = request.param, {}, [""]

        @classmethod
        def _strip_protocol(cls, path):
            return path.removeprefix(f"{request.param}://").strip("/")

    monkeypatch.setitem(_registry, request.param, StandIn)
    return f"{request.param}://logs"


def test_inputs_train_the_model_that_local_files_do(store, tmp_path):
    config, rows = feed_config(tmp_path, feed(2000, 0, 2)), feed(2000, 0, 2)
    with (
        fsspec.open(f"{store}/days/1.parquet", "wb") as first,
        fsspec.open(f"{store}/days/2.csv", "w") as second,
    ):
        rows[:900].to_parquet(first)
        rows[900:].to_csv(second, index=False)
    distrec.train(config, "train.epochs=1", quiet=True)
    distrec.train(
        config, "train.epochs=1", f"data.train={store}/days", f"output={tmp_path}/remote", quiet=True
    )
    assert np.array_equal(*(distrec.load(tmp_path / name).predict(rows) for name in ("run", "remote")))
    with pytest.raises(distrec.InputError, match="only inputs can be on"):
        distrec.train(config, f"output={store}/run")
