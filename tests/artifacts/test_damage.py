"""A model or a handover with damage inside a file is refused, and never gives other scores."""

import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
from damage import damaged, zero_inside
from logs import make_rows
from tastes import QUICK, write_tastes

import distrec
from distrec import InputError, storage
from distrec.storage import checksums


@pytest.fixture(scope="module")
def ranking(tmp_path_factory):
    config = write_tastes(tmp_path_factory.mktemp("ranking"))
    distrec.train(config, *QUICK, quiet=True)
    return config


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


@pytest.mark.parametrize("task", ["click", "ranking"])
def test_damage_inside_any_file_of_a_model_is_refused(trained, ranking, tmp_path, task):
    config = trained[0] if task == "click" else ranking
    model = shutil.copytree(f"{config['output']}/model", tmp_path / "model")
    for path in files_in(model):
        with damaged(path), pytest.raises(InputError, match="is damaged"):
            distrec.load(model)
        path.rename(tmp_path / "away")
        with pytest.raises(InputError, match=r"is damaged|no trained model"):
            distrec.load(model)
        (tmp_path / "away").rename(path)
    (model / "tables").mkdir(exist_ok=True)
    (model / "tables/notes.txt").write_text("no damage")
    assert distrec.load(model).recommend(k=1).num_rows


def test_a_large_table_is_verified_only_where_it_is_read(trained, tmp_path, monkeypatch):
    monkeypatch.setattr(checksums, "MAX_VERIFIED_ON_OPENING", 0)
    folder = shutil.copytree(f"{trained[0]['output']}/model", tmp_path / "model")
    whole, rows = distrec.load(trained[0]["output"]), make_rows(200)
    author = whole.encoder.layout.named("author")
    table, expected = folder / f"tables/{author.index}.npy", whole.predict(rows)
    zero_inside(table, checksums.TABLE_BLOCK)

    model, refused = distrec.load(folder), 0
    for place in range(len(rows)):
        try:
            assert model.predict(rows[place : place + 1]) == pytest.approx(expected[place], abs=1e-6)
        except InputError as error:
            refused += f"tables/{author.index}.npy does not match" in str(error)
    # A row that begins in the first block and ends in the second is refused too.
    ends = 128 + 48 * (whole.encode(rows).inputs[:, author.start] + 1) - 1
    assert 0 < refused == (ends // checksums.TABLE_BLOCK == 1).sum() < len(rows)


@pytest.mark.parametrize("name", ["catalogue/seen.arrow", "user/factors.npy", "item/factors.npy"])
def test_large_pairs_and_factors_are_verified_before_they_are_used(ranking, tmp_path, monkeypatch, name):
    monkeypatch.setattr(checksums, "MAX_VERIFIED_ON_OPENING", 0)
    monkeypatch.setattr(checksums, "TABLE_BLOCK", 4096)
    folder = shutil.copytree(f"{ranking['output']}/model", tmp_path / "model")
    storage.seal(str(folder))
    zero_inside(folder / name)
    model = distrec.load(folder)
    with pytest.raises(InputError, match=f"{name} does not match"):
        model.recommend(k=1)


def test_a_warm_start_refuses_damage_in_the_parent_run(trained, tmp_path):
    earlier = shutil.copytree(trained[0]["output"], tmp_path / "earlier")
    pq.write_table(make_rows(300, seed=5), tmp_path / "next.parquet")
    warm = (f"train.warm_start={earlier}", f"data.train={tmp_path}/next.parquet", f"output={tmp_path}/next")
    for path in files_in(earlier / "handover") + files_in(earlier / "model"):
        with damaged(path), pytest.raises(InputError, match=r"is damaged|cannot use"):
            distrec.train(trained[0], *warm, quiet=True)
    assert distrec.train(trained[0], *warm, quiet=True)["warm_start"]["runs"] == 1


def test_a_file_summed_in_chunks_as_it_is_written_has_the_checksum_of_its_whole(tmp_path):
    content = np.random.default_rng(0).bytes(3 * checksums.TABLE_BLOCK + 5)
    with storage.write_summed(f"{tmp_path}/inner/table.npy") as file:
        for start in range(0, len(content), 50_001):
            file.write(content[start : start + 50_001])
    (tmp_path / "empty").touch()
    storage.seal(str(tmp_path))
    sealed = storage.Checksums.load(str(tmp_path))
    sealed.verify()
    assert set(storage.files_under(str(tmp_path))) == {*sealed.files, storage.CHECKSUMS}
    assert {name: it.size for name, it in sealed.files.items()} == {
        "empty": 0,
        "inner/table.npy": len(content),
    }
