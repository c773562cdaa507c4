"""The bfloat16 step that GPUs take, here on a CPU."""

import pytest
import torch
from logs import OTHER_KINDS, epoch_batches, prepared_for, take_step, write_log

from distrec.distributed import Workers
from distrec.models import MODELS
from distrec.tasks.pointwise.step import TrainStep


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return write_log(tmp_path_factory.mktemp("precision"))


@pytest.mark.parametrize("name", MODELS)
def test_steps_in_bfloat16_are_close_to_those_in_float32(log, name):
    config, prepared = prepared_for(log, *OTHER_KINDS, f"model.name={name}", "train.batch_size=1000")
    losses = []
    for lowered in (False, True):
        learner = TrainStep(config, prepared, Workers())
        learner.in_bfloat16 = lowered
        steps = enumerate(epoch_batches(learner.plan))
        losses.append(torch.stack([take_step(learner, rows, step) for step, rows in steps]))
    assert 0 < (losses[0] - losses[1]).abs().max() < 0.01
