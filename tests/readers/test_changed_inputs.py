"""Inputs that change, or are damaged, under a running command."""

import os
import shutil
import socket
import time

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import distrec
from distrec import InputError
from distrec.config import load_config
from distrec.inference import outputs
from distrec.prepare.scan import InputScan
from distrec.readers import files
from distrec.readers.chunks import read_file
from distrec.readers.files import find_files

ROWS = pd.DataFrame({"user": np.arange(600) % 20, "item": np.arange(600) % 7, "y": np.arange(600) % 2})


def settings(path):
    columns = {"user": {"id": "user"}, "item": {"id": "item"}, "train": {"epochs": 1}}
    return columns | {"data": {"train": str(path), "label": "y"}, "output": str(path.parent / "run")}


def write(path, rows=ROWS):
    if path.suffix == ".csv":
        rows.to_csv(path, index=False)
    else:
        rows.to_parquet(path, compression=None, use_dictionary=False, row_group_size=200)
    return path


def edit_keeping_size_and_time(path):
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:  # The clock of a filesystem ticks coarsely.
        time.sleep(0.002)
        write(path, ROWS.assign(y=1 - ROWS.y))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size


def replace_by_a_copy(path):
    shutil.copy2(path, f"{path}.new")
    os.replace(f"{path}.new", path)


CHANGES = {
    "shorter": lambda path: write(path, ROWS[:100]),
    "other columns": lambda path: write(path, ROWS.rename(columns=str.upper)),
    "garbage": lambda path: path.write_bytes(b"garbage\n" * 50),
    "emptied": lambda path: path.write_bytes(b""),
    "removed": lambda path: path.unlink(),
    "hidden": edit_keeping_size_and_time,
}


def after(monkeypatch, owner, name, change):
    """Make the change once, as soon as the function has returned."""
    function, pending = getattr(owner, name), [change]

    def changing(*arguments):
        result = function(*arguments)
        while pending:
            pending.pop()()
        return result

    monkeypatch.setattr(owner, name, changing)


def reader_of(path):
    config = load_config(settings(path))
    (file,) = find_files([str(path)], config.data)
    return lambda: sum(map(len, read_file(file, ["user", "y"], config)))


@pytest.fixture(params=["small", "large"])
def size(request, monkeypatch):
    if request.param == "large":
        monkeypatch.setattr(files, "BYTES_SUMMED", 0)
    return request.param


@pytest.mark.parametrize("name", ["log.parquet", "log.csv"])
@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_file_is_named(tmp_path, size, name, change):
    read = reader_of(path := write(tmp_path / name))
    CHANGES[change](path)
    with pytest.raises(InputError, match=f"^{path} was changed"):
        read()


@pytest.mark.parametrize("name", ["log.parquet", "log.csv"])
def test_a_change_between_passes_stops_training(tmp_path, monkeypatch, name):
    path = write(tmp_path / name)
    after(monkeypatch, InputScan, "_gather_stats", lambda: edit_keeping_size_and_time(path))
    with pytest.raises(InputError, match=f"{path} was changed"):
        distrec.train(settings(path), quiet=True)
    assert not (tmp_path / "run/model").exists()


def test_a_change_stops_scoring_and_leaves_no_scores(tmp_path, monkeypatch):
    distrec.train(settings(path := write(tmp_path / "log.parquet")), quiet=True)
    after(monkeypatch, outputs, "passed_schema", lambda: write(path, ROWS[:100]))
    with pytest.raises(InputError, match=f"{path} was changed"):
        distrec.predict(tmp_path / "run", path, tmp_path / "scores.parquet", quiet=True)
    assert sorted(os.listdir(tmp_path)) == ["log.parquet", "run"]


def test_a_new_mode_or_link_is_no_change(tmp_path, size):
    read = reader_of(path := write(tmp_path / "log.parquet"))
    time.sleep(0.01)
    path.chmod(0o400)
    assert read() == 600
    os.link(path, tmp_path / "backup")
    assert read() == 600


def test_another_node_may_see_other_inodes(tmp_path, size, monkeypatch):
    read = reader_of(path := write(tmp_path / "log.parquet"))
    replace_by_a_copy(path)
    monkeypatch.setattr(socket, "gethostname", lambda: "another-node")
    assert read() == 600
    write(path, ROWS[:100])
    with pytest.raises(InputError, match="was changed"):
        read()


def test_a_page_whose_checksum_fails_is_refused(tmp_path):
    path, rows = tmp_path / "log.parquet", pa.table(ROWS)
    pq.write_table(rows, path, compression=None, use_dictionary=False, write_page_checksum=True)
    assert reader_of(path)() == 600
    with path.open("r+b") as file:
        file.seek(1000)
        file.write(bytes(500))
    with pytest.raises(InputError, match=r"log\.parquet: it is damaged"):
        distrec.train(settings(path), quiet=True)
