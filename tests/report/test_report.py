"""The report as a page: in every kind of run, and in a real browser."""

import copy
import json
import re
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from logs import make_rows, write_log
from playwright.sync_api import sync_playwright
from tastes import write_tastes

import distrec
from distrec.config import load_config
from distrec.report.page import render_report
from distrec.tasks.base import task_of

MARKUP = "<img src=x onerror=document.title='ran'><b>"
WARM_START = {
    "from": f"runs/{MARKUP}",
    "runs": 3,
    "earlier_rows": 12_345,
    "carried_rows": 678,
    "skipped_files": 1,
    "added": {MARKUP: 4321},
    "dropped": {"item": 5},
    "drift": [{"feature": MARKUP, "share": "null", "before": 0.01, "now": 0.4}],
}
ALWAYS = {"summary", "curves", "time"}
MEASURED = ALWAYS | {"new", "figures", "sampling", "features"}
BRIEF = "train={epochs: 2, steps: 2}"
NO_FEATURES = ("user.features=null", "item.features=null")
CASES = {
    "ratings, one epoch, no sampling": (
        write_log,
        ("task=rating", "data.label=stars", "train.epochs=1", "sampling.strategy=none"),
        MEASURED | {"missing", "calibration"},
    ),
    "no held-out rows": (
        write_log,
        ("train.epochs=2", "data.valid=none", "data.test=none"),
        ALWAYS | {"sampling"},
    ),
    "no features": (
        write_log,
        ("train.epochs=1", *NO_FEATURES, "context=null", "crosses=[]"),
        MEASURED | {"calibration"},
    ),
    "dha": (write_tastes, (BRIEF, "model.dim=8", "sampling.strategy=adaptive"), MEASURED | {"missing"}),
    "als": (write_tastes, ("model.name=als", "train.epochs=1"), ALWAYS | {"new", "figures"}),
}


def parts_of(page):
    assert not re.search(r"\b(nan|inf)\b|\bNone\b(?! met| stands)", page)
    return set(re.findall(r' id="([\w-]+)"', page))


def rendered(trained, metrics):
    config = load_config(f"{trained[0]['output']}/config.yaml", ())
    return render_report(task_of(config).report_view(config, metrics)).decode()


@pytest.mark.parametrize("case", CASES)
def test_each_kind_of_run_gets_the_sections_that_apply(tmp_path, case):
    write, overrides, expected = CASES[case]
    json.dumps(distrec.train(write(tmp_path), *overrides, quiet=True), allow_nan=False)
    assert parts_of((tmp_path / "run/report.html").read_text()) == expected


def test_one_held_out_row_leaves_metrics_undefined(tmp_path, capsys):
    config = write_log(tmp_path)
    for part in ("valid", "test"):
        pq.write_table(make_rows(1), config["data"][part])
    json.dumps(distrec.train(config, "train.epochs=2"), allow_nan=False)
    page = (tmp_path / "run/report.html").read_text()
    assert parts_of(page) >= MEASURED
    assert "leave it undefined" in page and "None stands out" in page
    assert f"{tmp_path}/run/report.html" in capsys.readouterr().err


def test_a_warm_start_with_no_new_steps(trained):
    metrics = copy.deepcopy(trained[1]) | {"warm_start": WARM_START}
    metrics["train"] |= {"epochs": 0, "best_epoch": 0, "history": []}
    metrics["speed"] |= {"train_s": 0, "train_rows_per_s": 0}
    page = rendered(trained, metrics)
    assert parts_of(page) & {"curves", "sampling", "warm-start"} == {"warm-start"}
    assert all(it in page for it in ("no new steps", "12,345 rows", "4,321", "40.0%"))


def test_noise_among_many_features_is_no_finding(trained):
    def field(name, cost, error):
        return trained[1]["insights"]["features"][-1] | {"name": name, "cost": cost, "error": error}

    metrics = copy.deepcopy(trained[1])
    others = [field(f"f{number}", 0.0, 0.01) for number in range(198)]
    metrics["insights"]["features"] = [field("lucky", 0.03, 0.01), *others, field("real", 0.02, 0.001)]
    page = rendered(trained, metrics)
    assert '"figure">real<' in page and "for 1 of 200 features" in page and "188 more" in page


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed.")
def test_in_a_browser_the_page_stands_alone_and_markup_is_text(tmp_path):
    pq.write_table(make_rows(2000).rename_columns({"genre": MARKUP}), tmp_path / "log.parquet")
    config = {
        "data": {"train": str(tmp_path / "log.parquet"), "label": "click"},
        "user": {"id": "user"},
        "item": {"id": "item", "features": {MARKUP: "category"}},
        "output": str(tmp_path / MARKUP),
    }
    metrics = distrec.train(config, "train.epochs=2", quiet=True)
    report, events = Path(config["output"], "report.html"), []
    report.write_text(rendered([config], metrics | {"warm_start": WARM_START}))
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 360, "height": 800})
        page.on("request", lambda request: events.append(request.resource_type))
        page.on("console", lambda message: events.append(message.text))  # A blocked load, or a bad path.
        page.goto(report.as_uri())
        assert events == ["document"]
        assert page.locator("img, b, script").count() == 0
        assert page.title().startswith(MARKUP)
        for part in ("h1", "#features", "#sampling", "#warm-start"):
            assert MARKUP in page.inner_text(part)
        for part in (*MEASURED, "missing", "calibration"):
            assert page.is_visible(f"#{part}")
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        assert page.evaluate("fetch('data:,').then(() => 'loaded', () => 'refused')") == "refused"
