"""A user's model with keys of its own, and whose parameters are declared in another order later."""

from typing import Annotated, ClassVar

import pyarrow.parquet as pq
import pytest
import torch
import yaml
from crashes import crash_in_epoch
from logs import make_rows, settings_for
from pydantic import Field
from torch import nn

import distrec
from distrec import InputError
from distrec.models import Fields, Key, Model, ModelSettings

OWN = ("model.name=test_own_settings:Gated", "train.epochs=2", "train.refit=false")


class Gated(Model):
    class Settings(ModelSettings):
        gain: float = Field(default=1, gt=0)
        squash: Annotated[bool, Key.FIXED_IN_WARM_START] = False

    order: ClassVar = ["first", "second"]

    def __init__(self, layout, settings):
        super().__init__()
        self.fields, self.settings = Fields(layout.inputs, settings.dim), settings
        for name in self.order:
            self.register_parameter(name, nn.Parameter(torch.full([settings.dim], len(name) - 5.5)))

    def forward(self, batch):
        total = self.fields(batch).total
        total = total.tanh() if self.settings.squash else total
        return self.settings.gain * (total @ self.first + total.relu() @ self.second)


@pytest.fixture
def config(tmp_path):
    pq.write_table(make_rows(600), tmp_path / "train.parquet")
    return settings_for(tmp_path)


def scores_of(run):
    return distrec.load(run).predict(make_rows(50, seed=3))


def test_its_keys_are_typed_stored_and_used(config, tmp_path):
    distrec.train(config, *OWN, "model.gain=3", "model.squash=false", quiet=True)
    written = yaml.safe_load((tmp_path / "run/config.yaml").read_text())["model"]
    assert (written["gain"], written["squash"]) == (3.0, False)
    assert distrec.load(tmp_path / "run").scorer.model.settings.gain == 3
    with pytest.raises(InputError, match=r"its model.gain is 3.0, not 1"):
        distrec.train(config, *OWN, quiet=True)

    pq.write_table(make_rows(300, seed=1), tmp_path / "next.parquet")
    warm = (f"train.warm_start={tmp_path}/run", f"data.train={tmp_path}/next.parquet", f"output={tmp_path}/2")
    with pytest.raises(InputError, match=r"model.squash is False in .* and True here"):
        distrec.train(config, *warm, "model.squash=true", quiet=True)
    distrec.train(config, *warm, quiet=True)
    assert distrec.load(tmp_path / "2").scorer.model.settings.gain == 3


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ((*OWN, "model.gian=2"), "model: unknown key 'gian'. Did you mean 'gain'?"),
        ((*OWN, "model.gain=0"), "model.gain: Input should be greater than 0"),
        (("model.gain=2",), "model: unknown key 'gain'"),
        (("model.name=cccc", "model.linear=maybe"), "model.linear: Input should be a valid boolean"),
        (("task=ranking", "model.history=5"), "model.history needs data.time"),
    ],
)
def test_a_wrong_key_is_named_before_anything_is_written(config, tmp_path, overrides, message):
    with pytest.raises(InputError) as caught:
        distrec.train(config, *overrides, quiet=True)
    assert message in str(caught.value) and not (tmp_path / "run").exists()


def test_reordering_its_parameters_changes_no_resumed_run_or_warm_start(config, tmp_path, monkeypatch):
    distrec.train(config, *OWN, f"output={tmp_path}/unbroken", quiet=True)
    crash_in_epoch(monkeypatch, 2, config, *OWN)
    monkeypatch.setattr(Gated, "order", ["second", "first"])
    distrec.train(config, *OWN, quiet=True)
    warm = (f"train.warm_start={tmp_path}/unbroken", "train.epochs=0", f"output={tmp_path}/warm")
    distrec.train(config, *warm, quiet=True)
    for run in ("run", "warm"):
        assert scores_of(tmp_path / run) == pytest.approx(scores_of(tmp_path / "unbroken"), abs=1e-6)

    monkeypatch.setattr(Gated, "order", ["second", "first", "third"])
    with pytest.raises(InputError, match="other parameters"):
        distrec.train(config, *warm, overwrite=True, quiet=True)
