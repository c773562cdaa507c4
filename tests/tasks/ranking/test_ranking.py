"""What every ranking model must do, and how ranking reads a log."""

import json
from collections import defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as csv
import pyarrow.parquet as pq
import pytest
from logs import prepared_for
from tastes import CLUBS, NEW_ITEMS, NEW_USERS, QUICK, choices, item_id, pairs_of, user_id, write_tastes

import distrec
from distrec.distributed import Workers
from distrec.parallel import map_in_threads
from distrec.shards import interactions as pair_shards
from distrec.tasks.ranking.models import RANKERS
from distrec.tasks.ranking.side import read_local_interactions


@pytest.fixture(scope="module", params=RANKERS)
def run(request, tmp_path_factory):
    config = write_tastes(tmp_path_factory.mktemp(request.param))
    budget = "train={epochs: 3, steps: 40}"
    metrics = distrec.train(config, "model.dim=12", budget, f"model.name={request.param}", quiet=True)
    return config, metrics, distrec.load(config["output"])


def shelves_of(recommended):
    return np.array([int(name.split()[1]) % CLUBS for name in recommended["item"].to_pylist()])


def test_known_users_get_items_of_their_own_shelf(run):
    recommended = run[2].recommend(user_id(np.arange(NEW_USERS.start)), 10)
    clubs = (recommended["user"].to_numpy() - user_id(0)) % CLUBS
    assert (shelves_of(recommended) == clubs).mean() > 0.85


def test_the_reported_map_is_that_of_the_recommendations(run):
    config, metrics, model = run
    rows = {part: pq.read_table(config["data"][part]) for part in ("train", "valid", "test")}
    wanted, ranked = defaultdict(set), defaultdict(list)
    for user, item in pairs_of(rows["test"]) - pairs_of(rows["train"]) - pairs_of(rows["valid"]):
        wanted[user].add(item)
    for row in model.recommend(list(wanted), exclude=rows["valid"]).to_pylist():
        ranked[row["user"]].append(row["item"] in wanted[row["user"]])
    precisions = [
        sum(np.cumsum(hits) * hits / np.arange(1, 101)) / len(wanted[user]) for user, hits in ranked.items()
    ]
    assert metrics["test"]["as_is"]["map@100"] == pytest.approx(np.mean(precisions), abs=1e-4)
    assert metrics["test"]["new_user"]["users"] == sum(user >= user_id(NEW_USERS.start) for user in wanted)
    again = distrec.evaluate(
        config["output"], config["data"]["test"], exclude=config["data"]["valid"], quiet=True
    )
    for name, figures in metrics["test"].items():
        assert again[name] == pytest.approx(figures, abs=1e-4)


def test_an_entity_that_the_model_never_met_is_placed_like_its_stored_twin(run):
    config, _, model = run
    users, items = (pq.read_table(config[side]["table"])[-5:] for side in ("user", "item"))
    stored = model.predict(pa.table({"user": users["user"], "item": items["item"]}))
    columns = dict(zip(users.column_names + items.column_names, users.columns + items.columns, strict=True))
    twins = pa.table(columns | {"user": [-1] * 5, "item": ["never met"] * 5})
    assert model.predict(twins) == pytest.approx(stored, abs=1e-5)


def test_a_few_fresh_pairs_move_a_user_to_their_shelf(run):
    history = pa.table({"user": [-1] * 4, "item": [item_id(2 + CLUBS * it) for it in range(4)]})
    recommended = run[2].recommend([-1], 10, history=history)
    assert (shelves_of(recommended) == 2).mean() >= 0.7
    assert not pairs_of(recommended) & pairs_of(history)


def test_the_resolved_config_is_the_same_run(run):
    config, metrics, _ = run
    assert distrec.train(f"{config['output']}/config.yaml", quiet=True) == json.loads(json.dumps(metrics))


def test_features_place_new_users_and_items(run):
    model = run[2]
    for_new_users = model.recommend(user_id(np.array(NEW_USERS)), 10)
    of_new_items = model.recommend(user_id(np.arange(60)), 3, items=list(map(item_id, NEW_ITEMS)))
    right = [
        (shelves_of(it) == (it["user"].to_numpy() - user_id(0)) % CLUBS).mean() > 0.7
        for it in (for_new_users, of_new_items)
    ]
    name = model.config.model.name
    assert right == [name in ("dha", "dcf", "asdae"), name in ("dha", "dcf", "asdae", "cdl")]


@pytest.fixture
def log(tmp_path):
    return write_tastes(tmp_path)


def factors_of(config, *overrides):
    distrec.train(config, *QUICK, *overrides, overwrite=True, quiet=True)
    return np.concatenate(list(distrec.load(config["output"]).factors.values()))


def test_files_and_their_format_do_not_change_the_model(log, tmp_path, monkeypatch):
    whole, rows = factors_of(log, "model.history=5"), pq.read_table(log["data"]["train"])
    (tmp_path / "parts").mkdir()
    csv.write_csv(rows[:1500], tmp_path / "parts/a.csv")
    pq.write_table(
        rows[1500:].select(["time", "item", "user"]), tmp_path / "parts/b.parquet", row_group_size=99
    )
    monkeypatch.setattr(pair_shards, "PAIRS_PER_SHARD", 500)
    assert factors_of(log, "model.history=5", f"data.train={tmp_path}/parts") == pytest.approx(
        whole, abs=1e-5
    )


def test_test_rows_do_not_change_the_model(log, tmp_path):
    strangers = pa.table({"user": [5, user_id(3)], "item": [item_id(4), "only here"]})
    pq.write_table(strangers, tmp_path / "other.parquet")
    assert factors_of(log, f"data.test={tmp_path}/other.parquet") == pytest.approx(factors_of(log), abs=1e-6)


@pytest.mark.parametrize(
    "override",
    [
        "model.user_sources.profile=[16, 8, 4]",
        "model.item_sources.title=[]",
        "model.user_sources.recent=[6, 5, 5]",
        "model.fusion_layers=2",
        "model.history=3",
        "model.half_life=0",
        "sampling.strategy=adaptive",
        "sampling.cold_ratio=0",
    ],
)
def test_each_setting_of_dha_has_an_effect(log, override):
    assert np.abs(factors_of(log, override) - factors_of(log)).max() > 1e-4


def test_repeats_weights_labels_and_time_become_confidences(log, tmp_path):
    rows = {
        "user": [1, 1, 1, 1, 1, 2, None],
        "item": ["a", "b", "a", "c", "d", "a", "e"],
        "time": [1, 2, 3, 4, 5, 6, 7],
        "weight": [1, 1, 1, 3, 1, 0, 1],
        "liked": [1, 1, 5, 1, 0, 1, 1],
    }
    pq.write_table(pa.table(rows), tmp_path / "train.parquet")
    plain = (
        f"data={{train: {tmp_path}/train.parquet, time: time, weight: weight, label: liked}}",
        "user={id: user}",
        "item={id: item}",
    )
    config, prepared = prepared_for(log, *plain, "model={confidence: 4, half_life: 0.5}")
    assert prepared.interactions.trained == {"user": 1, "item": 3}
    extra = read_local_interactions(prepared.interactions, config.model, Workers(), map_in_threads)[0]["user"]
    names = prepared.interactions.catalogue("item").rows["item"].take(extra.indices).to_pylist()
    assert names == ["c", "a", "b"]
    expected = np.log2(1 + np.array([3, 2, 1]) / 2) * 0.5 ** (np.array([0, 0.25, 0.5]) / 0.5)
    assert extra.data == pytest.approx(expected * 4 / expected.mean())


def test_items_that_only_cut_rows_have_do_not_flatter_the_metrics(log, tmp_path):
    rows = choices(3000, 0).to_pydict()
    rows["item"][2400:] = [f"launched late {it % 5}" for it in range(600)]
    rows["time"] = list(range(3000))
    pq.write_table(pa.table(rows), tmp_path / "train.parquet")
    metrics = distrec.train(log, "model.name=als", "data.valid=", "data.test=", "item={id: item}", quiet=True)
    assert (metrics["test"]["as_is"]["recall@100"], metrics["train"]["new_item_scale"]) == (0, 1)
    assert metrics["test"]["new_item"]["recall@100"] == 1


def test_a_new_users_features_never_come_from_a_later_part(log, tmp_path):
    for part, users, mood in (("train", [1], 0), ("valid", [1, 1, 500], 1), ("test", [500], 2)):
        rows = {"user": users, "item": ["a"] * len(users), "mood": [mood] * len(users)}
        pq.write_table(pa.table(rows), tmp_path / f"{part}.parquet")
    plain = ("data.time=", "user={id: user, features: {mood: number}}", "item={id: item}")
    assert prepared_for(log, *plain)[1].interactions.catalogue("user").rows["mood"].to_pylist() == [0, 1]


def test_features_in_the_log_come_from_each_entitys_latest_training_row(log, tmp_path):
    rows = choices(1000, 0)
    rows = rows.append_column("mood", rows["time"]).take(np.random.default_rng(0).permutation(1000))
    pq.write_table(rows, tmp_path / "train.parquet")
    overrides = ("data.valid=none", "data.test=", "user={id: user, features: {mood: number}}")
    catalogue = prepared_for(log, *overrides)[1].interactions.catalogue("user")
    for number, row in enumerate(catalogue.rows.to_pylist()):
        times = rows.filter(pc.equal(rows["user"], row["user"]))["time"].to_numpy()
        if number >= catalogue.trained:
            assert row["mood"] == times.min() >= 300
        elif 300 not in times:  # The cut falls among the rows of this time.
            assert row["mood"] == times[times < 300].max()
    assert catalogue.trained < len(catalogue)


@pytest.mark.parametrize("name", RANKERS)
def test_one_pair_is_enough_to_train(log, tmp_path, name):
    pq.write_table(choices(1, 0), tmp_path / "train.parquet")
    factors_of(log, f"model.name={name}", "data.valid=", "data.test=", "train={epochs: 2, steps: 2}")
    scores = distrec.load(log["output"]).recommend([user_id(0)], 5)["score"].to_numpy()
    assert len(scores) == 5 and np.isfinite(scores).all()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["model.name=cccc"], "no ranking model 'cccc'"),
        (["task=click"], "data.label is required"),
        (["task=click", "data.label=time", "model.name=dha"], "Set task: ranking"),
        (["model.gamma=1"], "model.gamma has no meaning"),
        (["data.time=", "model.half_life=0.2"], "needs data.time"),
        (["model.item_sources.titel=[8]"], "Did you mean 'title'"),
        (["train.learning_rate=1e30"], "stopped being finite"),
    ],
)
def test_a_mistake_is_one_clear_message(log, overrides, message):
    with pytest.raises(distrec.InputError, match=message):
        distrec.train(log, *overrides, quiet=True)
