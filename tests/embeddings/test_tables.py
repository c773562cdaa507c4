import numpy as np
import pytest
import torch
from logs import epoch_batches, prepared_for, take_step, write_log

from distrec.distributed import Workers
from distrec.embeddings.plain import step_on_any_device, step_on_cpu
from distrec.tasks.pointwise.step import TrainStep


def test_the_cpu_step_equals_the_step_for_any_device():
    torch.manual_seed(0)
    states = [(torch.ones(30, 12), torch.zeros(30)) for _ in range(2)]
    for _ in range(3):
        codes, gradients = torch.randint(25, (60,), dtype=torch.int32), torch.randn(60, 12)
        step_on_cpu(*states[0], codes, gradients, 0.1, 1e-3)
        step_on_any_device(*states[1], codes, gradients, 0.1, 1e-3)
    torch.testing.assert_close(*states)
    assert (states[0][0][25:] == 1).all()


def test_over_an_epoch_each_row_gets_the_l2_of_a_dense_table(tmp_path, monkeypatch):
    config, prepared = prepared_for(write_log(tmp_path), "train.l2=0.01", "sampling.cold_ratio=0.5")
    learner = TrainStep(config, prepared, Workers())
    learner._head_weights.zero_()  # Leaves the penalty as the only gradient.
    parts = list(learner.tables.local_shards())
    for part in parts:
        part.rows[:, part.spec.dim] = 1
    totals = [torch.zeros_like(part.rows) for part in parts]

    def record(gradients):
        for total, codes, gradient in zip(totals, learner.tables._codes, gradients, strict=True):
            total.index_add_(0, codes, gradient)

    monkeypatch.setattr(learner.tables, "update", record)
    for step, rows in enumerate(epoch_batches(learner.plan)):
        take_step(learner, rows, step)
    for part, total in zip(parts, totals, strict=True):
        used = prepared.occurrences()[part.spec.field.name] > 0
        expected = learner.plan.steps * 2 * 0.01 * part.rows.numpy() * used[:, None]
        expected[:, part.spec.dim] *= part.spec.weight_unit**2
        assert np.abs(total.numpy() - expected).max() == pytest.approx(0, abs=1e-6)
