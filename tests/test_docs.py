import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import typer
import yaml
from commands import ROOT

from distrec.cli import app, main
from distrec.config import load_config

PAGES = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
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


def test_the_examples_run_as_written(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_what_the_examples_read()
    ran = set()
    for page in ("README.md", "docs/starting.md", "docs/daily.md", "docs/scoring.md"):
        for arguments, target in commands_in(ROOT / page):
            with pytest.raises(SystemExit) as exit_:
                main(arguments)
            printed = capsys.readouterr()
            is_worse = arguments[0] == "compare" and "The run is worse" in printed.out
            assert exit_.value.code == is_worse, (page, arguments, printed)
            if target:
                Path(target).write_text(printed.out)
            ran.add(arguments[0])
    assert ran == set(COMMANDS) - {"tune", "dataset", "generate"}
    names = {"rows": pq.read_table("new_rows.parquet"), "later_log": pq.read_table("later_rows.parquet")}
    names["log"] = pq.read_table("logs/dt=2027-01-01").to_pandas()
    for code in blocks(ROOT / "docs/scoring.md", "python"):
        exec(code, names)
    assert len(names["scores"]) == len(names["rows"])
    assert set(names["top"]["user_id"].to_pylist()) == {17, 42}


def test_every_command_in_the_docs_parses():
    examples = [arguments for page in PAGES for arguments, _ in commands_in(page)]
    assert {"tune", "dataset"} < {name for name, *_ in examples}
    for name, *arguments in examples:
        load_config(SMALLEST, COMMANDS[name].make_context(name, arguments).params.get("overrides") or ())


def test_commands_and_options_that_the_prose_names_exist():
    spans = [it.split() for page in PAGES for it in re.findall(r"`distrec ([^`]+)`", page.read_text())]
    assert spans
    for name, *words in spans:
        options = {option for it in COMMANDS[name].params for option in it.opts}
        assert {word for word in words if word.startswith("-")} <= options
        load_config(SMALLEST, [word for word in words if re.match(r"\w+\.[\w.]+=", word)])


def test_the_config_reference_is_up_to_date():
    page = runpy.run_path(ROOT / "docs/generate_config_reference.py")["page"]()
    assert (ROOT / "docs/config.md").read_text() == page


def test_every_config_in_the_docs_is_valid():
    examples = [text for page in PAGES for text in blocks(page, "yaml")]
    assert len(examples) > 2
    for example in map(yaml.safe_load, examples):
        merged = {
            key: SMALLEST[key] | it if isinstance(SMALLEST.get(key), dict) else it
            for key, it in example.items()
        }
        load_config(SMALLEST | merged)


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
