"""Data frames and Arrow tables, wherever Python takes a path to rows."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from commands import snapshot
from feeds import feed, feed_config

import distrec

ROWS, LATER, QUICK = feed(2000, 0, 2), feed(1500, 2, 1), "train.epochs=1"
ITEMS = ROWS[["item", "price"]].drop_duplicates()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Trained on a file, with the later rows in another beside it."""
    folder = tmp_path_factory.mktemp("files")
    LATER.to_parquet(folder / "later.parquet")
    distrec.train(feed_config(folder, ROWS), QUICK, quiet=True)
    return folder / "run"


def with_rows(output, rows):
    return {
        "data": {"train": rows, "label": "click", "time": "time"},
        "user": {"id": "user"},
        "item": {"id": "item", "table": ITEMS.set_index("item"), "features": {"price": "number"}},
        "output": output,
    }


FORMS = {
    "frame": lambda rows: rows.assign(unused=[object()] * len(rows), empty=[{}] * len(rows)),
    "table": lambda rows: pa.Table.from_pandas(rows),
    "dicts": lambda rows: rows.to_dict("records"),
    "several": lambda rows: [rows[:700], pa.Table.from_pandas(rows[700:])],
}


@pytest.mark.parametrize("form", FORMS)
def test_rows_train_the_model_that_their_file_does(run, tmp_path, form):
    distrec.train(with_rows(tmp_path, FORMS[form](ROWS.drop(columns="price"))), QUICK, quiet=True)
    assert np.array_equal(*(distrec.load(it).predict(LATER) for it in (run, tmp_path)))


def test_the_same_rows_are_the_same_run_and_others_leave_no_copy_behind(tmp_path, capsys):
    assert distrec.check(with_rows(tmp_path / "run", ROWS), QUICK).problems == [] and not snapshot(tmp_path)
    distrec.train(with_rows(tmp_path, ROWS), QUICK, quiet=True)
    distrec.train(with_rows(tmp_path, ROWS.copy()), QUICK)
    assert "already done" in capsys.readouterr().err
    assert "already done" in str(distrec.check(with_rows(tmp_path, ROWS), QUICK))
    with pytest.raises(distrec.InputError, match="holds another run"):
        distrec.train(with_rows(tmp_path, LATER), QUICK)
    distrec.train(with_rows(tmp_path, ROWS[:900]), QUICK, overwrite=True, quiet=True)
    assert len(list(tmp_path.glob("_inputs/data.train-*"))) == 1
    assert (
        distrec.train(tmp_path / "config.yaml", f"output={tmp_path}/again", quiet=True)["train"]["rows"]
        == 720
    )


def test_every_function_that_scores_takes_rows(run, tmp_path):
    results = []
    for rows in (LATER, run.parent / "later.parquet"):
        distrec.predict(run, rows, tmp_path / "scores.parquet", quiet=True)
        distrec.recommend(
            run, tmp_path / "top.parquet", 3, users=rows, history=[rows], items=rows, quiet=True
        )
        written = [pq.read_table(tmp_path / name) for name in ("scores.parquet", "top.parquet")]
        results.append(
            (distrec.evaluate(run, rows, quiet=True), distrec.compare(run, run, data=rows), *written)
        )
    assert results[0] == results[1]


def test_a_draft_from_a_frame_trains_on_it(tmp_path):
    config = yaml.safe_load(distrec.init(ROWS, label="click", user="user", item="item"))
    assert (config["data"]["train"], config["data"]["time"]) == ("data.parquet", "time")
    config["data"]["train"] = ROWS
    assert distrec.train(config, QUICK, f"output={tmp_path}", quiet=True)["train"]["rows"] == 1600


def test_a_needed_column_that_arrow_cannot_hold_is_named(tmp_path):
    with pytest.raises(distrec.InputError, match=r"column 'user' of data\.train"):
        distrec.train(with_rows(tmp_path, ROWS.assign(user=[object()] * len(ROWS))))
