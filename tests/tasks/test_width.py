"""Work that must grow no faster than the number of features."""

import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.stats import binom

import distrec
from distrec import sampling as masks
from distrec.config import load_config
from distrec.features.fitting import Statistics
from distrec.features.layout import Layout
from distrec.hashing import random_bits


def wide_run(folder, count, task):
    """The last feature alone says which half of the items a user clicks."""
    folder.mkdir()
    random = np.random.default_rng(0)
    users, items = random.integers(0, 300, 1500), random.integers(0, 20, 1500)
    columns = {f"f{number}": random.integers(0, 2, 300)[users] for number in range(count)}
    rows = pa.table({"u": users, "i": items, "y": columns[f"f{count - 1}"] == items % 2, **columns})
    pq.write_table(rows, folder / "log.parquet")
    settings = {
        "task": task,
        "data": {"train": folder / "log.parquet", "label": "y"},
        "user": {"id": "u", "features": dict.fromkeys(columns, "category")},
        "item": {"id": "i"},
        "model": {"dim": 4},
        "train": {"epochs": 2} | ({"steps": 2} if task == "ranking" else {}),
        "output": folder / "run",
    }
    metrics = distrec.train(settings, quiet=True)
    distrec.load(folder / "run").predict(rows)
    return metrics["insights"]["features"]


@pytest.mark.parametrize("task", ["click", "ranking"])
def test_the_report_hides_no_more_codes_for_more_features(tmp_path, monkeypatch, task):
    hide, hidden = Layout.hide, []

    def counting(layout, codes, fields):
        hidden[-1] += codes.size
        return hide(layout, codes, fields)

    monkeypatch.setattr(Layout, "hide", counting)
    for count in (250, 750):
        hidden.append(0)
        features = wide_run(tmp_path / str(count), count, task)
    assert hidden[1] < 3 * hidden[0]
    tried = [it["name"] for it in features if it["rows"]]
    assert 16 <= len(tried) < 100 and len(features) >= 750
    assert task == "click" or "f749" in tried
    assert "least relevance were not tried" in (tmp_path / "750/run/report.html").read_text()


def test_fitting_and_finding_fields_takes_linear_work():
    def lines_run(count):
        names, lines = [f"f{number}" for number in range(count)], []
        config = load_config(
            {
                "data": {"train": "x", "label": "y"},
                "context": {"features": dict.fromkeys(names, "number")},
                "output": "x",
            }
        )

        def trace(*_):
            lines.append(None)
            return trace

        before = sys.gettrace()
        sys.settrace(trace)
        try:
            layout = Statistics(config).encoder({}).layout.of_side("context")
            assert [layout.named(name).index for name in names] == list(range(count))
        finally:
            sys.settrace(before)
        return len(lines)

    assert lines_run(400) < 4.2 * lines_run(100)


def test_masks_of_many_fields_are_those_that_a_scan_would_draw(monkeypatch):
    count, drawn = 700, []
    weights = np.random.default_rng(0).lognormal(0, 2, count)
    for most_scanned in (0, count):
        monkeypatch.setattr(masks, "MAX_SCANNED_FIELDS", most_scanned)
        drawn.append(np.zeros((300, count + 1), bool))
        masks.Masks(list(range(1, count + 1)), 0.3, weights).draw(random_bits(np.arange(300)), drawn[-1])
    assert (drawn[0] == drawn[1]).all()
    assert drawn[0].sum(1).mean() == pytest.approx(0.3 * count, rel=0.01)
    assert masks._binomial_cdf(5000, 0.2) == pytest.approx(binom.cdf(np.arange(5000), 5000, 0.2), abs=1e-9)
