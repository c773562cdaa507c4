import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import safetensors.numpy
import torch
from commands import snapshot
from logs import OTHER_KINDS, make_rows, prepared_for, settings_for

import distrec
from distrec import InputError
from distrec.artifacts.encoder import load_encoder
from distrec.artifacts.paths import RunPaths
from distrec.artifacts.warm_start import RunChain
from distrec.config import load_config
from distrec.distributed import Workers
from distrec.tasks.pointwise.step import TrainStep
from distrec.tasks.settings import with_parent_settings

ROWS = 2000


def day(number, count=ROWS):
    """Each day brings new users, items and countries, and some of the earlier ones never come again."""
    rows = make_rows(count, number)
    users = rows["user"].to_numpy() + number * (np.arange(count) % 3 == 0)
    changed = {
        "user": users,
        "item": [f"{it}-{number}" if it.endswith("7") else it for it in rows["item"].to_pylist()],
        "country": pc.if_else(np.arange(count) % 20 == 0, f"new{number}", rows["country"]),
        "time": number * 100_000 + np.arange(count),
    }
    return pa.table({name: changed.get(name, rows[name]) for name in rows.column_names})


def write_day(folder, number, rows=None):
    path = folder / f"log/dt=2027-01-{number:02}/part-0.parquet"
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(day(number) if rows is None else rows, path)
    return path


def settings(folder, name, earlier=None):
    own = settings_for(folder, train=str(folder / "log"), time="time") | {"output": str(folder / name)}
    # With no refit, each run hands its tail over. tests/tasks/test_refit.py has chains with one.
    return own | {"train": {"refit": False} | ({"warm_start": str(earlier)} if earlier else {"epochs": 2})}


def train(folder, name, earlier=None, *overrides):
    return distrec.train(settings(folder, name, earlier), *overrides, quiet=True)


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    write_day(folder, 1)
    train(folder, "run")
    return folder / "run"


def known(run, column):
    return set(distrec.load(run).encoder.transforms[column].keys.tolist())


def test_a_day_is_learnt_once_with_yesterdays_tail_and_yesterday_is_not_changed(first, tmp_path):
    shutil.copytree(first.parent / "log", tmp_path / "log")  # Other paths and times, the same content.
    write_day(tmp_path, 2)
    before, metrics = snapshot(first), train(tmp_path, "second", first)
    assert snapshot(first) == before
    assert metrics["train"]["rows"] == 0.8 * ROWS + 0.2 * ROWS
    assert (metrics["warm_start"]["skipped_files"], metrics["warm_start"]["carried_rows"]) == (1, 0.2 * ROWS)
    learnt = pa.concat_tables([day(1), day(2)[: int(0.8 * ROWS)]])
    assert known(tmp_path / "second", "user") == set(learnt["user"].to_pylist())
    assert RunChain.load(RunPaths(tmp_path / "second").handover).rows == learnt.num_rows

    model = distrec.load(tmp_path / "second")
    totals = model.encoder.transforms["record of user"].totals
    assert totals[:, 0].sum() == pytest.approx(learnt.num_rows)
    top, both = model.recommend(k=1000), pa.concat_tables([day(1), day(2)]).select(["user", "item"])
    assert set(top["item"].to_pylist()) == set(both["item"].to_pylist())
    assert top.join(both, ["user", "item"], join_type="inner").num_rows == 0


@pytest.mark.parametrize("why", ["asked", "retried"])
def test_with_no_new_steps_every_row_scores_as_before_and_nothing_is_lost(first, tmp_path, why):
    write_day(tmp_path, 2 if why == "asked" else 1)
    metrics = train(tmp_path, "idle", first, *["train.epochs=0"] * (why == "asked"))
    assert metrics["train"]["epochs"] == 0
    rows = pa.concat_tables([day(1), day(2)])
    assert np.array_equal(*(distrec.load(run).predict(rows) for run in (first, tmp_path / "idle")))

    write_day(tmp_path, 2)
    for name, earlier in (("direct", first), ("after", tmp_path / "idle")):
        train(tmp_path, name, earlier, "train.epochs=1")
    assert np.array_equal(*(distrec.load(tmp_path / it).predict(rows) for it in ("direct", "after")))


@pytest.mark.parametrize("name", ["cccc_plus", "cccc", "wide_deep", "dcn_v2"])
def test_growing_the_tables_changes_no_known_rows_score_or_optimiser_state(tmp_path, name):
    """`author` and `words` outgrow the replicated table, and the crosses grow with their parents."""
    overrides = (
        *OTHER_KINDS,
        f"model.name={name}",
        "model.track_records=false",
        "data.valid=none",
        "data.test=none",
    )
    write_day(tmp_path, 1, day(1, 1200))
    train(tmp_path, "first", None, *overrides)
    write_day(tmp_path, 2, day(2, 9000))
    config, prepared = prepared_for(
        with_parent_settings(load_config(settings(tmp_path, "next", tmp_path / "first"), overrides))
    )
    learner, before = TrainStep(config, prepared, Workers()), distrec.load(tmp_path / "first")
    encoder = load_encoder(config, prepared.folder.encoder)
    assert encoder.layout.named("author").large > before.encoder.layout.named("author").large

    rows = day(1, 1200)
    with learner.optimiser.using(learner.optimiser.average):
        scores = learner.scorer.score(encoder.encode(encoder.read(rows)))
    assert np.abs(before.reported(scores) - before.predict(rows)).max() < 1e-5

    users = np.unique(rows["user"])
    squares = np.fromfile(tmp_path / "first/handover/state/tables/0/squares/0000000000", np.float32)
    part = next(it for it in learner.tables.local_shards() if it.spec.field.name == "user")
    scale = (prepared.parent.chain.rows_per_step * learner.plan.steps / learner.plan.rows) ** 2
    expected = squares[before.encoder.transforms["user"].codes(users)] * scale
    assert expected.all()
    np.testing.assert_allclose(part.accumulator[encoder.transforms["user"].codes(users)], expected, rtol=1e-5)
    assert torch.count_nonzero(part.accumulator[1:]) == len(users) < len(part.accumulator) - 1
    saved = safetensors.numpy.load_file(tmp_path / "first/handover/state/replicated.safetensors")
    now = {key: state for key, state in learner.optimiser.tensors().items() if key.startswith("squares ")}
    assert all(np.isin(state.numpy(), np.append(saved[key], 0)).all() for key, state in now.items())
    assert any(state.any() for state in now.values())


def test_ids_that_stay_away_are_dropped_when_asked(first, tmp_path):
    for number, earlier in ((2, first), (3, tmp_path / "2"), (4, tmp_path / "3")):
        write_day(tmp_path, number)
        metrics = train(tmp_path, str(number), earlier, "train.forget_after=2", "train.epochs=1")
    recent = pa.concat_tables([day(2)[int(0.8 * ROWS) :], day(3), day(4)[: int(0.8 * ROWS)]])
    came_back = known(tmp_path / "3", "user") & set(day(4)["user"].to_pylist())
    assert known(tmp_path / "4", "user") == set(recent["user"].to_pylist()) | came_back
    assert (
        metrics["warm_start"]["dropped"]["user"]
        == len(known(tmp_path / "3", "user") - known(tmp_path / "4", "user"))
        > 0
    )
    assert not any(
        it.endswith("-1") for it in distrec.load(tmp_path / "4").recommend(k=1000)["item"].to_pylist()
    )


def test_columns_whose_null_or_unknown_share_jumped_are_named(first, tmp_path, capsys):
    rows = day(2)
    rows = rows.drop_columns(["age", "genre"]).append_column("genre", pc.add(rows["genre"], 100))
    write_day(
        tmp_path, 2, rows.append_column("age", pc.if_else(np.arange(ROWS) % 2 == 0, None, day(2)["age"]))
    )
    distrec.train(settings(tmp_path, "second", first), "train.epochs=1")
    drift = json.loads((tmp_path / "second/metrics.json").read_text())["warm_start"]["drift"]
    found = {
        (it["feature"], it["share"]): it["now"]
        for it in drift
        if it["feature"] in ("genre", "age", "topics", "author")
    }
    assert found == {("genre", "unknown"): 1, ("age", "null"): pytest.approx(0.525, abs=0.02)}
    assert "The null share of 'age' has jumped from" in capsys.readouterr().err


def test_a_day_that_was_written_again_is_refused(first, tmp_path):
    write_day(tmp_path, 1, day(1).take(np.arange(ROWS)[::-1]))
    with pytest.raises(InputError, match=r"repeats rows that .* has learnt"):
        train(tmp_path, "second", first)


def test_rows_that_were_learnt_are_never_evaluated_on(first, tmp_path):
    write_day(tmp_path, 2)
    with pytest.raises(InputError, match=r"has learnt from .* cannot be in data\.test"):
        train(tmp_path, "second", first, f"data.test={first.parent}/log")
    train(tmp_path, "second", first)
    metrics = train(tmp_path, "older", tmp_path / "second", f"data.train={first.parent}/log")
    assert not {"valid", "test"} & set(metrics)

    write_day(tmp_path, 3)  # A retried run's config does not keep the next one from learning.
    overrides = (f"data.train={tmp_path}/log", f"output={tmp_path}/third")
    assert distrec.train(tmp_path / "older/config.yaml", *overrides, quiet=True)["train"]["epochs"] == 1


def test_a_text_day_with_features_in_another_order_and_no_click_goes_on(first, tmp_path):
    rows = day(2).drop_columns(["topics", "words", "recent", "image", "click"])
    (tmp_path / "log").mkdir()
    pa.csv.write_csv(rows.append_column("click", pa.array([0] * ROWS)), tmp_path / "log/a.csv")
    write_day(tmp_path, 3, day(3).filter(pc.field("click") == 0)[:10])
    own = settings(tmp_path, "second", first)
    own["user"]["features"] = dict(reversed(own["user"]["features"].items()))
    assert distrec.train(own, "train.accept_drift=true", quiet=True)["train"]["epochs"] == 1
    model = distrec.load(tmp_path / "second")
    assert model.predict(day(1)).mean() < distrec.load(first).predict(day(1)).mean()
    assert model.recommend(k=1).schema.field("user").type == pa.int64()


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.dim=16", "model.dim is 8 in .*, and 16 here"),
        ("user.features.stars=number", "user.features.stars is not set"),
        ("output={first}", "never changes the run"),
        ("output={first}/next", "never changes the run"),
        ("train.warm_start={first}/model", "whole `output` of a finished"),
        ("task=ranking", "is for clicks and ratings"),
    ],
)
def test_what_cannot_go_on_is_refused(first, tmp_path, override, message):
    write_day(tmp_path, 2)
    before = snapshot(first)
    with pytest.raises(InputError, match=message):
        distrec.train(settings(tmp_path, "second", first), override.format(first=first), overwrite=True)
    assert snapshot(first) == before
