"""Which files a folder or a glob stands for, and in what order."""

import json
import os
import shutil

import pandas as pd
import pyarrow.parquet as pq
import pytest
from test_files import CLEAN, CSV, read, twin, write

import distrec
from distrec import InputError
from distrec.readers.listing import list_files

FRAME = pd.DataFrame(CLEAN)


def listed(folder, pattern=""):
    return [os.path.relpath(path, folder) for path in list_files(f"{folder}/{pattern}".rstrip("/"))]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("licensed_users.parquet", CLEAN),
        ("licensed_users", CLEAN),
        ("README.parquet", CLEAN),
        ("licence.csv", CSV),
        ("license_plates.txt", CSV),
        ("readme_clicks.csv.gz", CSV),
        ("clicks.log", CSV),
        ("ship-manifest.csv", CSV),
        ("flight_manifest", CLEAN),
        ("export.dat", CLEAN),
    ],
    ids=lambda it: it if isinstance(it, str) and len(it) < 30 else "",
)
def test_data_is_read_whatever_its_name(tmp_path, name, content):
    write(tmp_path / "log" / name, content)
    assert read(tmp_path / "log") == twin(tmp_path)


@pytest.mark.parametrize(
    "content",
    [
        FRAME.to_json(orient="records"),
        FRAME.to_json(orient="records", indent=2),
        FRAME.to_json(),
        '{"user": 1} \n {"user": 2}',
    ],
    ids=["records", "indented", "columns", "lines"],
)
def test_rows_as_json_are_not_taken_for_a_note(tmp_path, content):
    write(tmp_path / "log/a.csv", CSV)
    write(tmp_path / "log/b.json", content)
    with pytest.raises(InputError, match=r"b\.json: convert"):
        read(tmp_path / "log")


def test_notes_are_skipped(tmp_path):
    notes = {
        "README": "Clicks, by day\nAsk the feed team, please, before use.",
        "LICENSE-2.0.txt": "Copyright (c) 2027, Someone\nAll rights, reserved",
        "export.log": "2027-01-01 12:00:00,123 INFO start\n2027-01-01 12:00:01,456 INFO done\n",
        "q-manifest.csv": "s3://b/a.csv\ns3://b/b.csv\n",
        "manifest": json.dumps({"entries": [{"url": "a"}, {"url": "b"}]}, indent=1),
        "schema.json": json.dumps([{"name": it, "type": "STRING"} for it in CLEAN]),
        "look.ipynb": '{"cells": []}',
        "._dt=1": "x",
        "_temporary/0/a.csv": CSV,
    }
    for name, content in {"a.csv": CSV, **notes}.items():
        write(tmp_path / "log" / name, content)
    assert listed(tmp_path / "log") == ["a.csv"]


@pytest.mark.parametrize("record", ['{"job": "export"}', "[1]", "{"])
def test_another_tools_run_json_hides_nothing(tmp_path, record):
    for name in ("run.json", "dt=2/run.json"):
        write(tmp_path / name, record)
    days = ["dt=1/a.csv", "dt=2/a.csv", "dt=2/model/a.csv"]
    for name in days:
        write(tmp_path / name, CSV)
    assert listed(tmp_path) == days


@pytest.mark.parametrize("run", ["runs/today", ""])
def test_a_run_among_the_data_is_skipped_and_data_in_a_run_is_not(trained, tmp_path, run):
    shutil.copytree(trained[0]["output"], tmp_path / run, dirs_exist_ok=True)
    distrec.predict(tmp_path / run, trained[0]["data"]["test"], tmp_path / run / "scores.parquet", quiet=True)
    write(tmp_path / run / "handover/held_out/part.parquet", CLEAN)
    days = [write(tmp_path / it, CLEAN) for it in ("dt=1/a.parquet", f"./{run}/z.parquet")]
    expected = [os.path.relpath(day, tmp_path) for day in days]
    assert listed(tmp_path) == listed(tmp_path, "**/*.parquet") == expected


def test_a_glob_follows_links_and_takes_the_hidden_names_that_it_asks_for(tmp_path):
    for name in ("log/1/a.csv", "log/_3/a.csv", "log/1/deeper/b.csv", "elsewhere/a.csv"):
        write(tmp_path / name, CSV)
    (tmp_path / "log/2").symlink_to(tmp_path / "elsewhere")
    assert listed(tmp_path / "log", "*/*.csv") == ["1/a.csv", "2/a.csv"]
    assert listed(tmp_path / "log", "**/*.csv") == ["1/a.csv", "1/deeper/b.csv", "2/a.csv"]
    assert listed(tmp_path / "log", "[1]") == ["1/a.csv", "1/deeper/b.csv"]
    assert listed(tmp_path / "log", "_*") == ["_3/a.csv"]
    for pattern, message in {"x*": "does not exist", "no/*": "does not exist", "**.csv": "alone"}.items():
        with pytest.raises(InputError, match=message):
            listed(tmp_path / "log", pattern)


@pytest.mark.parametrize("pattern", ["", "*/*.csv"])
def test_a_folder_that_cannot_be_listed_stops_the_run(tmp_path, monkeypatch, pattern):
    for day in "12":
        write(tmp_path / f"log/dt={day}/a.csv", CSV)
    scandir = os.scandir

    def refusing(path):  # File modes would not stop the superuser.
        if str(path).endswith("dt=2"):
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refusing)
    with pytest.raises(InputError, match=r"Permission denied.*dt=2"):
        read(tmp_path / "log" / pattern)


def test_parts_are_scored_in_natural_order(trained, tmp_path):
    rows = pq.read_table(trained[0]["data"]["test"])[:132]
    for row in range(132):
        write(tmp_path / f"rows/day={row // 12}/part-{row % 12}.parquet", rows[row : row + 1])
    distrec.predict(trained[0]["output"], tmp_path / "rows", tmp_path / "scores.parquet", quiet=True)
    assert pq.read_table(tmp_path / "scores.parquet")["user"].equals(rows["user"])


def test_random_names_keep_their_plain_order(tmp_path):
    names = [f"part-0-{start}-0000-4000-8000-000000000000.csv" for start in ("10abcdef", "2abcdef0")]
    for name in names:
        write(tmp_path / name, CSV)
    assert listed(tmp_path) == names
