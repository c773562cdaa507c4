"""The partial files of a killed command are cleared by the next, and those of a live one never are."""

import subprocess
import sys
import tempfile
from contextlib import contextmanager

import distrec
from distrec import storage

STALLED_PREDICT = """
import distrec, sys
from distrec.tasks.pointwise.trained import PointwiseModel
PointwiseModel.score = lambda *_: print(flush=True) or sys.stdin.read()
distrec.predict(*sys.argv[1:], quiet=True)
"""
STALLED_IN_A_FOLDER = """
import sys, tempfile
from distrec import storage
tempfile.tempdir = sys.argv[1]
with storage.temporary_folder() as folder:
    storage.write_bytes(f"{folder}/inner/shard", b"rows")
    print(flush=True) or sys.stdin.read()
"""


@contextmanager
def stalled(script, *arguments):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline()
            yield
        finally:
            process.kill()


def test_scoring_clears_what_a_killed_predict_left(trained, tmp_path):
    run, rows = trained[0]["output"], trained[0]["data"]["test"]
    (mine := tmp_path / f".notes.{'a' * 32}").touch()
    with stalled(STALLED_PREDICT, run, rows, tmp_path / "monday.parquet"):
        (partial,) = set(tmp_path.iterdir()) - {mine}
        distrec.predict(run, rows, tmp_path / "monday.parquet", quiet=True)
        assert partial.exists()
    distrec.recommend(run, tmp_path / "tuesday", 1, quiet=True)
    assert {path.name for path in tmp_path.iterdir()} == {mine.name, "monday.parquet", "tuesday"}


def test_a_temporary_folder_clears_those_of_killed_processes(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with stalled(STALLED_IN_A_FOLDER, tmp_path), storage.temporary_folder():
        assert len(list(tmp_path.iterdir())) == 2
    assert len(list(tmp_path.iterdir())) == 1
    with storage.temporary_folder() as folder:
        assert list(map(str, tmp_path.iterdir())) == [folder]
    assert list(tmp_path.iterdir()) == []
