"""Every model's seeded losses are pinned, so that a refactor which changes what is learnt cannot pass.

After a change that is meant to alter them: PYTHONPATH=tests python tests/tasks/test_loss_curves.py
"""

import json
import tempfile
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from logs import OTHER_KINDS, make_rows, settings_for

import distrec
from distrec.models import MODELS
from distrec.tasks.ranking.models import RANKERS

PINNED = Path(__file__).with_name("loss_curves.json")
CASES = {name: (f"model.name={name}",) for name in MODELS}
CASES |= {"rating": ("task=rating", "data.label=stars", "data.weight=weight")}
CASES |= {name: (f"model.name={name}", "task=ranking", "crosses=[]", "train.steps=6") for name in RANKERS}


def curve_of(name, folder):
    """Each epoch's training loss, if it has one, and then the refitted model's scores of a few rows."""
    pq.write_table(rows := make_rows(1500), folder / "train.parquet")
    overrides = (*OTHER_KINDS, "data.time=time", "train.epochs=3", *CASES[name])
    history = distrec.train(settings_for(folder), *overrides, quiet=True)["train"]["history"]
    scores = distrec.load(folder / "run").predict(rows[:4]).tolist()
    return [epoch["loss"] for epoch in history if epoch["loss"] is not None] + scores


@pytest.mark.parametrize("name", CASES)
def test_the_seeded_losses_and_scores_are_unchanged(name, tmp_path):
    # Processors differ in the order of their sums.
    pinned = pytest.approx(json.loads(PINNED.read_text())[name], rel=1e-3, abs=2e-4)
    assert curve_of(name, tmp_path) == pinned


if __name__ == "__main__":
    lines = []
    for name in CASES:
        with tempfile.TemporaryDirectory() as folder:
            lines.append(f'  "{name}": {[round(value, 6) for value in curve_of(name, Path(folder))]}')
    PINNED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
