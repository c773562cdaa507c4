"""`recommend` for every kind of model, against scoring all pairs one by one."""

import pickle
import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv as csv
import pyarrow.parquet as pq
import pytest
from logs import make_rows, write_log
from tastes import QUICK, choices, item_id, pairs_of, user_id, write_tastes

import distrec
from distrec.cli import main
from distrec.inference import recommender


@pytest.fixture(scope="module")
def ranking(tmp_path_factory):
    config = write_tastes(tmp_path_factory.mktemp("ranking"))
    distrec.train(config, *QUICK, quiet=True)
    return config


def assert_best(recommended, scored, k):
    """`scored` has the score of every pair that could be recommended."""
    found = recommended.to_pandas()
    best = scored.sort_values("score", ascending=False).groupby("user").head(k)
    assert len(found) == len(best) > 0
    for user, own in found.groupby("user"):
        assert list(own["rank"]) == list(range(1, len(own) + 1))
        assert own["score"].to_numpy() == pytest.approx(
            best[best["user"] == user]["score"].to_numpy(), abs=1e-5
        )
    joined = found.merge(scored, on=["user", "item"])
    assert len(joined) == len(found)
    assert joined["score_x"].to_numpy() == pytest.approx(joined["score_y"].to_numpy(), abs=1e-5)


def unseen(model, users, items, seen, absent=()):
    rows = users.merge(items, how="cross")
    rows = rows[[pair not in seen for pair in zip(rows["user"], rows["item"], strict=True)]]
    return rows.assign(score=model.predict(rows, absent))[["user", "item", "score"]]


@pytest.mark.parametrize("k", [7, 1000])
def test_ranking_recommends_the_best_unseen_items(ranking, k, monkeypatch):
    monkeypatch.setattr(recommender, "MAX_USERS_PER_BATCH", 50)
    model, seen = distrec.load(ranking["output"]), pairs_of(pq.read_table(ranking["data"]["train"]))
    users, items = (pd.read_parquet(ranking[side]["table"], columns=[side]) for side in ("user", "item"))
    assert_best(model.recommend(k=k), unseen(model, users, items, seen), k)


@pytest.mark.parametrize("task", [(), ("task=rating", "data.label=stars", "model.name=dcn_v2")])
def test_click_and_rating_models_recommend_with_each_entitys_latest_features(tmp_path, task):
    config = write_log(tmp_path)
    distrec.train(config, "train.epochs=1", *task, quiet=True)
    model, log = distrec.load(config["output"]), make_rows()
    frame = log.to_pandas(types_mapper=pd.ArrowDtype)
    users, items = (
        frame.drop_duplicates(side, keep="last")[[side, *config[side]["features"]]]
        for side in ("user", "item")
    )
    users = users[:12]
    expected = unseen(model, users, items, pairs_of(log), ["page"])
    assert_best(model.recommend(list(users["user"]), 20), expected, 20)
    in_context = users.assign(page=1, country="c3")
    assert_best(model.recommend(in_context, 20), unseen(model, in_context, items, pairs_of(log)), 20)


def test_rows_that_were_cut_from_the_log_count_as_seen(tmp_path):
    config = write_tastes(tmp_path)
    distrec.train(config, *QUICK, "data.valid=", "data.test=", "model.name=als", quiet=True)
    recommended = distrec.load(config["output"]).recommend(k=1000)
    assert not pairs_of(recommended) & pairs_of(pq.read_table(config["data"]["train"]))


def test_the_command_writes_what_python_returns(ranking, tmp_path):
    data, history = ranking["data"], choices(30, 9)
    csv.write_csv(history, tmp_path / "history.csv")
    options = [
        "--users",
        data["test"],
        "--history",
        f"{tmp_path}/history.csv",
        "--exclude",
        data["valid"],
        data["test"],
    ]
    with pytest.raises(SystemExit, match="0"):
        main(["recommend", "-k", "5", ranking["output"], f"{tmp_path}/top.parquet", *options])
    test, valid = pq.read_table(data["test"]), pq.read_table(data["valid"])
    model = distrec.load(ranking["output"])
    expected = model.recommend(test, 5, exclude=pa.concat_tables([test, valid]), history=history)
    written = pq.read_table(tmp_path / "top.parquet")
    assert written.column_names == ["user", "item", "rank", "score"]
    assert written.to_pylist() == expected.to_pylist()
    assert written.num_rows == 5 * len(set(test["user"].to_pylist()))
    assert not pairs_of(written) & (pairs_of(test) | pairs_of(valid) | pairs_of(history))


def test_users_can_be_given_in_any_form(ranking):
    model, ids = distrec.load(ranking["output"]), [user_id(3), user_id(1)]
    expected = model.recommend(ids, 3)
    assert expected["user"].to_pylist() == [ids[0]] * 3 + [ids[1]] * 3
    forms = [np.array(ids), tuple(ids), pd.Series(ids), pa.array(ids), pd.DataFrame({"user": ids}), ids * 2]
    for users in [*forms, [{"user": it} for it in ids], list(map(str, ids))]:
        assert model.recommend(users, 3).drop_columns("user") == expected.drop_columns("user")
    assert model.recommend(ids[0], 3)["item"] == expected["item"][:3]
    assert model.recommend([], 3).num_rows == 0
    assert pickle.loads(pickle.dumps(model)).recommend(ids, 3) == expected


def test_one_dicts_features_do_not_touch_anothers(ranking):
    model, new = distrec.load(ranking["output"]), {"user": user_id(239)}
    together = model.recommend([new, {"user": 2, "club": 3}], 5)
    assert together["item"][:5] == model.recommend([new], 5)["item"]
    assert (
        together["item"][5:].to_pylist() == model.recommend([{"user": 2, "club": 3}], 5)["item"].to_pylist()
    )


def test_uuids_can_be_asked_for_by_the_file_that_they_were_trained_on(tmp_path):
    ids = [uuid.UUID(int=it) for it in range(3)]
    pq.write_table(
        pa.table({"user": pa.array([it.bytes for it in ids], pa.uuid()), "item": [1, 2, 3]}),
        tmp_path / "log.parquet",
    )
    config = {
        "task": "ranking",
        "data": {"train": f"{tmp_path}/log.parquet"},
        "user": {"id": "user"},
        "item": {"id": "item"},
    }
    distrec.train(config | {"output": f"{tmp_path}/run"}, "model.name=als", quiet=True)
    distrec.recommend(tmp_path / "run", tmp_path / "top.parquet", users=tmp_path / "log.parquet", quiet=True)
    top = pairs_of(pq.read_table(tmp_path / "top.parquet"))
    assert top == {(str(user), item) for own, user in enumerate(ids, 1) for item in {1, 2, 3} - {own}}


def test_a_known_users_fresh_pairs_are_added_to_their_own(ranking):
    model, user = distrec.load(ranking["output"]), user_id(0)
    history = [{"user": user, "item": item_id(1 + 6 * it)} for it in range(3)]
    shelves = [
        [int(name.split()[1]) % 6 for name in model.recommend(user, 30, history=it)["item"].to_pylist()]
        for it in (None, history)
    ]
    assert shelves[1].count(1) > shelves[0].count(1) + 3
    assert shelves[1].count(0) > 3


@pytest.mark.parametrize(
    ("logged", "listed", "returned"),
    [
        (pa.array([7, -2], pa.int32()), ["7.0", "-2", "9"], pa.array([-2, 7, 9], pa.int32())),
        (pa.array([2**64 - 1, 7], pa.uint64()), ["7", "9"], pa.array([7, 9, 2**64 - 1], pa.uint64())),
        (pa.array(["007", "7"]).dictionary_encode(), ["7", "x"], pa.array(["007", "7", "x"])),
        (pa.array([12345678901, 7]), [7.0, 12345678902.0], pa.array([7, 12345678901, 12345678902])),
        (pa.array([7, 8]), ["7", "x"], pa.array(["7", "8", "x"], pa.large_string())),
    ],
)
def test_ids_come_back_as_the_log_has_them(tmp_path, logged, listed, returned):
    pq.write_table(pa.table({"user": [1, 2], "item": logged}), tmp_path / "log.parquet")
    table = f"{tmp_path}/items.{'csv' if isinstance(listed[0], str) else 'parquet'}"
    (csv.write_csv if table.endswith("csv") else pq.write_table)(
        pa.table({"item": listed, "kind": listed}), table
    )
    item = {"id": "item", "table": table, "features": {"kind": "category"}}
    config = {
        "task": "ranking",
        "data": {"train": f"{tmp_path}/log.parquet"},
        "user": {"id": "user"},
        "item": item,
    }
    distrec.train(config | {"output": f"{tmp_path}/run"}, "model.name=als", quiet=True)
    model = distrec.load(tmp_path / "run")
    assert model.recommend([3])["item"].combine_chunks().sort() == returned
    scores = model.recommend([3], items=returned.to_pylist())["score"].to_pylist()
    assert scores == pytest.approx(model.recommend([3])["score"].to_pylist(), abs=1e-6)


def test_exported_vectors_give_the_scores(ranking, trained, tmp_path):
    distrec.export_vectors(ranking["output"], tmp_path)
    users, items = (pq.read_table(tmp_path / f"{side}s.parquet")[:200] for side in ("user", "item"))
    products = (np.array(users["vector"].to_pylist()) * np.array(items["vector"].to_pylist())).sum(1)
    scores = distrec.load(ranking["output"]).predict(pa.table({"user": users["user"], "item": items["item"]}))
    assert products == pytest.approx(scores, abs=1e-5)
    with pytest.raises(distrec.InputError, match="Only ranking has vectors"):
        distrec.export_vectors(trained[0]["output"], tmp_path)


def test_mistakes_are_refused_and_nothing_is_written(ranking, tmp_path):
    run, output = ranking["output"], tmp_path / "top.parquet"
    for options, message in [
        ({"k": 0}, "k must be"),
        ({"users": ranking["item"]["table"]}, "has no column 'user'"),
        ({"exclude": ranking["user"]["table"]}, "has no column 'item'"),
        ({"history": tmp_path / "nowhere"}, "does not exist"),
    ]:
        with pytest.raises(distrec.InputError, match=message):
            distrec.recommend(run, output, **options, quiet=True)
    with pytest.raises(distrec.InputError, match="is not distrec's"):
        distrec.recommend(run, ranking["data"]["test"], quiet=True)
    assert list(tmp_path.iterdir()) == []


def test_each_candidate_brings_its_own_context(trained, tmp_path):
    model, user = distrec.load(trained[0]["output"]), {"user": 1, "country": "c1", "age": 30, "topics": [1]}
    items = [{"item": f"new {it}", "genre": 2, "author": 1, "words": [], "page": it % 3} for it in range(6)]
    items[5]["page"] = None
    for own in ({}, {"page": 1}):
        rows = [user | it | (own if it["page"] is None else {}) for it in items]
        expected = pd.DataFrame(rows).assign(score=model.predict(rows))[["user", "item", "score"]]
        assert expected["score"].round(6).nunique() >= 3
        assert_best(model.recommend([user | own], items=items), expected, 6)
    for name, given in (("users", [user | own]), ("items", items)):
        pq.write_table(pa.Table.from_pylist(given), tmp_path / f"{name}.parquet")
    files = {name: tmp_path / f"{name}.parquet" for name in ("users", "items")}
    distrec.recommend(trained[0]["output"], tmp_path / "top.parquet", **files, quiet=True)
    assert_best(pq.read_table(tmp_path / "top.parquet"), expected, 6)


def test_a_basket_with_no_user_id_counts_as_a_new_users_does(ranking):
    model = distrec.load(ranking["output"])

    def top(user, asked):
        basket = [{"user": user, "item": item_id(1 + 6 * it)} for it in range(3)]
        return model.recommend([asked], 10, history=basket).drop_columns("user")

    assert top(None, None) == top(5, 5) != model.recommend([None], 10).drop_columns("user")
    assert top(None, user_id(0)) == model.recommend(user_id(0), 10).drop_columns("user")


@pytest.mark.parametrize("name", ["dha", "dcf", "asdae", "cdl", "als", "autorec"])
def test_a_newcomer_with_few_features_or_none_is_the_average_one(tmp_path, name):
    """Nine in ten users have one country, and choose from its shelf. Nothing depends on the device."""
    random = np.random.default_rng(0)
    country = np.where(random.random(600) < 0.9, 0, random.integers(1, 4, 600))
    user = random.integers(0, 600, 6000)
    item = country[user] * 30 + random.integers(0, 30, 6000)
    log = {"user": user, "item": item, "country": country[user], "device": user % 3, "shelf": item // 30}
    pq.write_table(pa.table(log), tmp_path / "log.parquet")
    config = {
        "task": "ranking",
        "data": {"train": f"{tmp_path}/log.parquet", "valid": "none", "test": "none"},
        "user": {"id": "user", "features": {"country": "category", "device": "category"}},
        "item": {"id": "item", "features": {"shelf": "category"}},
        "output": f"{tmp_path}/run",
    }
    distrec.train(config, *QUICK, f"model.name={name}", quiet=True)
    model = distrec.load(config["output"])

    def placed(side, **features):
        return model.embed(side, pa.table({key: [it] for key, it in {side: -1, **features}.items()}))[0]

    for side in ("user", "item"):
        assert placed(side) == pytest.approx(model.factors[side].mean(0), abs=1e-5)
    # Not knowing the country is like knowing that it is most likely the first.
    shares = np.bincount(country) / len(country)
    blend = sum(share * placed("user", device=1, country=it) for it, share in enumerate(shares))
    assert np.linalg.norm(placed("user", device=1) - blend) < 0.15 * np.linalg.norm(blend)
