"""The numbers behind the report."""

import json
import threading

import numpy as np
import pyarrow.parquet as pq
import pytest
from logs import learner_after, make_rows, prepared_for, settings_for, write_log
from tastes import QUICK, write_tastes

import distrec
from distrec.artifacts.paths import JobPaths
from distrec.distributed import Workers
from distrec.errors import Stopped
from distrec.evaluation.significance import ClusteredSample
from distrec.parallel import map_in_threads
from distrec.progress import Progress
from distrec.tasks.pipeline import fit
from distrec.tasks.pointwise import diagnostics as insights
from distrec.tasks.pointwise.scorer import SCORING_ROWS, Scorer
from distrec.training.checkpoints import Job
from distrec.workflows.train import time_spent


@pytest.fixture(scope="module")
def ranked(tmp_path_factory):
    return distrec.train(write_tastes(tmp_path_factory.mktemp("ranked")), *QUICK, quiet=True)


def fitted(config, prepared, name, progress=None):
    job = Job(config, prepared, JobPaths(f"{prepared.folder}/{name}"))
    return fit(job, Workers(), map_in_threads, progress or Progress())


def test_the_curves_pass_through_the_metrics_of_the_same_rows(trained):
    valid, missing = trained[1]["valid"], trained[1]["insights"]["missing"]
    assert missing["rows"] == valid["as_is"]["rows"]
    as_is, cold = missing["curves"].values()
    expected = [valid[name]["auc"] for name in ("as_is", "cold", "cold_missing")]
    assert [as_is[0], *cold[:2]] == pytest.approx(expected, abs=1e-4)
    assert cold[-1] < cold[0] - 0.01


def test_the_planted_feature_costs_most_and_as_much_as_scoring_without_it(trained):
    config, metrics = trained
    fields = {it["name"]: it for it in metrics["insights"]["features"] if it["kind"] != "id"}
    for key in ("cost", "relevance"):
        assert max(fields, key=lambda name: fields[name][key]) == "genre"
    rows, model = pq.read_table(config["data"]["valid"]), distrec.load(config["output"])
    lacking = rows.drop_columns("genre").append_column("genre", [[None] * len(rows)])
    clicked = rows["click"].to_numpy()
    before, after = (-np.log(abs(1 - clicked - model.predict(it))).mean() for it in (rows, lacking))
    assert fields["genre"]["cost"] == pytest.approx(after / before - 1, abs=1e-4)
    assert fields["genre"]["cost"] > 2 * fields["genre"]["error"] > 0


def test_calibration_bins_add_up(trained):
    config, metrics = trained
    bins, clicks = metrics["insights"]["calibration"], pq.read_table(config["data"]["valid"])["click"]
    predicted, observed = (sum(it["rows"] * it[key] for it in bins) for key in ("predicted", "observed"))
    assert sum(it["rows"] for it in bins) == len(clicks)
    assert observed == pytest.approx(clicks.to_numpy().sum())
    assert predicted / observed == pytest.approx(metrics["valid"]["as_is"]["calibration"])
    assert bins == sorted(bins, key=lambda it: it["predicted"])


def test_weighted_ratings_in_several_batches_with_new_users(tmp_path, monkeypatch):
    monkeypatch.setattr("distrec.tasks.pointwise.scorer.SCORING_ROWS", 256)
    log = settings_for(tmp_path, label="stars", weight="weight", valid="none", holdout="users")
    pq.write_table(make_rows(), log["data"]["train"])
    metrics = fitted(*prepared_for(log, "task=rating", "train.epochs=1"), "run")
    test, found = metrics["test"], metrics["insights"]
    assert found["part"] == "test"
    assert found["missing"]["curves"]["as_is"][0] == pytest.approx(test["as_is"]["rmse"])
    assert test["known"]["rows"] == 0 < test["new_user"]["rows"]


@pytest.mark.parametrize("power", [1, 0.5])
def test_standard_errors_match_the_spread_over_samples_whose_users_are_alike(power):
    random, users, found = np.random.default_rng(0), np.repeat(np.arange(100), 10), []
    for _ in range(300):
        before = random.exponential(size=1000)
        after = before * (1.5 + random.uniform(-1, 1, 100)[users])
        sample = ClusteredSample(random.uniform(0.5, 2, 1000), users)
        by_groups = sample.error_of_change(*(lambda own, it=it: it[own].mean() for it in (before, after)))
        found.append((*sample.growth(before, after, power), (after - before).mean(), by_groups))
    growths, errors, changes, change_errors = np.array(found).T
    assert growths.mean() == pytest.approx(1.5**power - 1, abs=0.01)
    assert [errors.mean(), change_errors.mean()] == pytest.approx([growths.std(), changes.std()], rel=0.12)


def test_the_schedule_has_the_shares_that_were_hidden(tmp_path):
    config, prepared = prepared_for(write_log(tmp_path), "train={epochs: 1, batch_size: 300}")
    sampler = learner_after(20, config, prepared).sampler
    schedule, hidden = sampler.schedule(), sampler.hidden(0, np.arange(20_000)).mean(0)
    assert schedule["stages"] == list(range(1, 21))
    assert schedule["ratios"][-1] == pytest.approx(config.sampling.max_ratio)
    expected = {it.name: hidden[it.index] for it in prepared.layout.given("user", "item")}
    assert {name: it[-1] for name, it in schedule["hidden"].items()} == pytest.approx(expected, abs=0.05)


def test_the_schedule_survives_resuming(tmp_path):
    class Stopping(Progress):
        def stage(self, name, total):
            self.name = name

        def asked_to_stop(self):
            return self.name == "Epoch 2"

    case = prepared_for(write_log(tmp_path), "train={epochs: 2, batch_size: 1500}", "data.valid=none")
    with pytest.raises(Stopped):
        fitted(*case, "broken", progress=Stopping())
    resumed, unbroken = (fitted(*case, name)["insights"]["sampling"] for name in ("broken", "unbroken"))
    assert resumed == unbroken
    assert len(resumed[0]["stages"]) == 8


def test_ranking_finds_the_planted_features_and_agrees_with_its_metrics(ranked):
    found, valid = ranked["insights"], ranked["valid"]
    assert found["missing"]["rows"] == valid["as_is"]["users"]
    assert found["missing"]["trained"] == pytest.approx(valid["as_is"]["ndcg@100"])
    new = found["by_activity"][0]
    assert [new["rows"], new["mean"]] == pytest.approx(
        [valid["new_user"][it] for it in ("users", "ndcg@100")]
    )
    assert sum(it["rows"] for it in found["by_popularity"]) == valid["as_is"]["rows"]
    assert [curve[-1] < 0.97 * curve[0] for curve in found["missing"]["curves"].values()] == [True, True]
    costs = {it["name"]: it["cost"] for it in found["features"]}
    assert min(costs["club"], costs["title"]) > max(costs["age"], costs["tags"])


class Turns:
    """Stands in for torch.distributed among threads, of which one runs at a time."""

    def __init__(self, count):
        self.lock, self.barrier, self.brought = threading.Lock(), threading.Barrier(count, timeout=20), []

    def all_reduce(self, values):
        self.brought.append(values.clone())
        self.lock.release()
        self.barrier.wait()
        values.copy_(sum(self.brought[-self.barrier.parties :]))
        self.barrier.wait()
        self.lock.acquire()


def numbers_in(found):
    numbers = []
    json.loads(json.dumps(found | {"seconds": 0}), parse_float=numbers.append, parse_int=numbers.append)
    return list(map(float, numbers))


def test_three_workers_score_in_step_and_find_what_one_does(tmp_path, monkeypatch):
    config, prepared = prepared_for(write_log(tmp_path))
    learner, turns, batch, sizes = learner_after(3, config, prepared), Turns(3), Scorer.batch, {}

    def counting(self, codes, *others):
        sizes.setdefault(threading.get_ident(), []).append(len(codes))
        return batch(self, codes, *others)

    def work(workers):
        with turns.lock:
            job = Job(config, prepared, JobPaths(tmp_path))
            return numbers_in(insights.row_diagnostics(job, learner.scorer, learner.sampler, workers))

    alone = work(Workers())
    monkeypatch.setattr("distrec.distributed.dist", turns)
    monkeypatch.setattr(Scorer, "batch", counting)
    for together in map_in_threads(work, [Workers(rank, 3) for rank in range(3)], 3):
        assert together == pytest.approx(alone, abs=1e-4)
    first, *others = sizes.values()
    assert others == [first, first] and max(first) <= SCORING_ROWS


def test_time_is_counted_once():
    stages = {"Starting workers": 2, "Epoch 1": 11, "Scoring valid rows": 3}
    laps = [*stages.items(), ("Scoring valid rows", 4), ("Scoring test rows", 5)]
    speed = {"train_s": 10, "data_wait_share": 0.2}
    spent = time_spent(
        [("Encoding", 1)] * 2, laps, {"valid": {}, "test": {}, "speed": speed, "insights": {"seconds": 1}}
    )
    assert spent == {"preparing": {"Encoding": 2}, "starting": 2, "steps": 8, "waiting": 2} | {
        "validation": 3,
        "scoring": 8,
        "report": 1,
        "other": 1,
    }
