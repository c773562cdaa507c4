import inspect
import re
import runpy
import shlex
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import typer
import yaml
from commands import ROOT

import distrec
import distrec.models
from distrec.cli import app, main
from distrec.config import load_config
from distrec.inference.model import TrainedModel
from distrec.tasks.settings import with_model_defaults

PAGES = [ROOT / "README.md", *(ROOT / "docs").glob("*.md"), *(ROOT / "benchmarks").glob("*.md")]
SMALLEST = {"data": {"train": "x", "label": "y"}, "user": {"id": "u"}, "item": {"id": "i"}, "output": "x"}
COMMANDS = typer.main.get_command(app).commands


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def commands_in(page):
    """The arguments of each `distrec` command or job in the bash blocks, and the file that it prints to."""
    for line in "".join(blocks(page, "bash")).replace("\\\n", " ").splitlines():
        if found := re.search(
            r"(?:^|&& )distrec ([^&]*)", re.sub(r".*python jobs/(\w+)\.py", r"distrec \1", line)
        ):
            command, _, target = found[1].partition(" > ")
            yield shlex.split(command, comments=True), target.strip()


def write_what_the_examples_read():
    random = np.random.default_rng(0)

    def day(number, count=100):
        users, videos = random.integers(0, 50, count), random.integers(0, 30, count)
        return pa.table(
            {
                "request_id": number * 1000 + np.arange(count),
                "time": 1_798_675_200 + number * 86_400 + np.arange(count),
                "user_id": users,
                "video_id": videos,
                "is_click": random.random(count) < 0.2 + 0.2 * (videos % 3),
            }
        )

    for number in range(1, 10):
        (folder := Path(f"logs/dt=2027-01-{number:02}")).mkdir(parents=True)
        pq.write_table(day(number), folder / "part-0.parquet")
    pq.write_table(pa.table({"user_id": range(50), "country": ["fr", "jp"] * 25}), "logs/users.parquet")
    pq.write_table(pa.table({"video_id": range(30), "genre": ["a", "b", "c"] * 10}), "logs/videos.parquet")
    pq.write_table(day(10).drop_columns("is_click"), "new_rows.parquet")
    pq.write_table(day(10), "later_rows.parquet")
    pq.write_table(day(10), "today.parquet")
    pa.csv.write_csv(pa.table({"video_id": range(20)}), "in_stock.csv")
    Path("runs").mkdir()
    Path("runs/live").symlink_to("07")


@pytest.fixture
def own_models(tmp_path, monkeypatch):
    """A working folder with the modules that the page on models shows."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    modules = {re.match(r"# (\w+)\.py", code)[1]: code for code in blocks(ROOT / "docs/models.md", "python")}
    for name, code in modules.items():
        Path(f"{name}.py").write_text(code)
    yield
    for name in modules:
        sys.modules.pop(name, None)


@pytest.mark.usefixtures("own_models")
def test_the_examples_run_as_written(capsys):
    write_what_the_examples_read()
    ran = set()
    manual = (f"docs/{name}.md" for name in ("starting", "daily", "scoring", "counters", "models", "recipes"))
    for page in ("README.md", *manual):
        for arguments, target in commands_in(ROOT / page):
            with pytest.raises(SystemExit) as exit_:
                main(arguments)
            printed = capsys.readouterr()
            is_worse = arguments[0] == "compare" and "The run is worse" in printed.out
            assert exit_.value.code == is_worse, (page, arguments, printed)
            if target:
                Path(target).write_text(printed.out)
            ran.add(arguments[0])
    assert ran == set(COMMANDS) - {"tune", "dataset"}
    assert distrec.load("runs/scaled").config.model.gain == 2

    rows = {
        "last_minutes_rows": pq.read_table("today.parquet"),
        "candidates": pq.read_table("new_rows.parquet"),
    }
    assert len(run_python_in(ROOT / "docs/counters.md", **rows)["scores"]) == 100
    names = run_python_in(ROOT / "docs/recipes.md")
    assert sorted(names["best_first"]) == names["videos"]
    assert len(set(names["suggested"]["video_id"].to_pylist()) - {3, 8}) == 5


def run_python_in(page, **names):
    for code in blocks(page, "python"):
        exec(code, names)
    return names


def test_the_python_reference_runs_as_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_what_the_examples_read()
    log, later_log = (pq.read_table(it).to_pandas() for it in ("logs/dt=2027-01-01", "later_rows.parquet"))
    names = run_python_in(ROOT / "docs/python.md", log=log, later_log=later_log)
    assert 0 < names["auc"] < 1
    assert len(names["scores"]) == len(later_log)
    assert set(names["top"]["user_id"].to_pylist()) == {17, 42}


def as_documented(function):
    """Its parameters, without types or `self`, and with the options for text files as `**text`."""
    parameters = inspect.signature(function).parameters.values()
    bare = inspect.Signature([it.replace(annotation=it.empty) for it in parameters if it.name != "self"])
    return str(bare).replace("separator=None, encoding=None, decimal=None, quoted=None", "**text")


@pytest.mark.parametrize(
    ("heading", "owner", "names"),
    [
        ("`distrec`", distrec, distrec.__all__),
        ("The loaded model", TrainedModel, ["predict", "recommend"]),
        ("`distrec.models`", distrec.models, distrec.models.__all__),
    ],
)
def test_the_python_reference_has_every_name_with_its_real_signature(heading, owner, names):
    section = (ROOT / "docs/python.md").read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    assert set(names) <= set(re.findall(r"`(\w+)[`(]", section))
    signatures = dict(re.findall(r"^- `(\w+)(\(.*?\))`", section, re.MULTILINE))
    assert signatures.keys() >= {name for name in names if inspect.isfunction(getattr(owner, name))}
    assert signatures == {name: as_documented(getattr(owner, name)) for name in signatures}


@pytest.mark.usefixtures("own_models")
def test_every_command_in_the_docs_parses():
    examples = [arguments for page in PAGES for arguments, _ in commands_in(page)]
    assert {"tune", "dataset"} < {name for name, *_ in examples}
    for name, *arguments in examples:
        overrides = COMMANDS[name].make_context(name, arguments).params.get("overrides") or ()
        with_model_defaults(load_config(SMALLEST, overrides))


def test_commands_and_options_that_the_prose_names_exist():
    spans = [it.split() for page in PAGES for it in re.findall(r"`distrec ([^`]+)`", page.read_text())]
    assert spans
    for name, *words in spans:
        options = {option for it in COMMANDS[name].params for option in it.opts}
        assert {word for word in words if word.startswith("-")} <= options
        with_model_defaults(load_config(SMALLEST, [it for it in words if re.match(r"\w+\.[\w.]+=", it)]))


def test_the_config_reference_is_up_to_date():
    page = runpy.run_path(str(ROOT / "docs/generate_config_reference.py"))["page"]()
    assert (ROOT / "docs/config.md").read_text() == page


def test_every_config_in_the_docs_is_valid():
    examples = [text for page in PAGES for text in blocks(page, "yaml")]
    assert len(examples) > 2
    for example in map(yaml.safe_load, examples):
        merged = {
            key: SMALLEST[key] | it if isinstance(SMALLEST.get(key), dict) else it
            for key, it in example.items()
        }
        with_model_defaults(load_config(SMALLEST | merged))


def anchors_of(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", it).lower().replace(" ", "-") for it in headings}


def test_links_between_pages_lead_somewhere():
    links = [
        (page.name, page.parent / (path or page.name), anchor)
        for page in PAGES
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text())
    ]
    assert any(anchor for *_, anchor in links)
    assert [link for link in links if not link[1].exists()] == []
    assert [link for link in links if link[2] and link[2] not in anchors_of(link[1])] == []
