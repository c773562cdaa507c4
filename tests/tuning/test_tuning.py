"""A sweep's space, trial store and report. tests/runtime/test_cluster.py runs whole sweeps."""

import csv
from itertools import combinations

import pytest
from logs import prepared_for, write_log
from tastes import write_tastes

import distrec
from distrec.artifacts.paths import JobPaths
from distrec.config import with_settings
from distrec.models import MODELS
from distrec.tasks.ranking.models import RANKERS
from distrec.tasks.settings import resolve
from distrec.tuning import report
from distrec.tuning.trials import TrialStore


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return write_log(tmp_path_factory.mktemp("tuning"))


def played(config, folder, count, loss_of):
    store = TrialStore(config, JobPaths(folder))
    for _ in range(count):
        trial = store.next_trial()
        trial.figures = [loss_of(store.values_of(trial))]
        store.end(trial, "done")
    return store


def test_the_default_space_has_the_papers_settings_and_is_valid_for_every_model(log, tmp_path):
    space = TrialStore(prepared_for(log, "tune={}")[0], JobPaths(tmp_path)).space
    assert set(space) == {
        "sampling.max_ratio",
        "model.gamma",
        "model.dropout",
        "train.learning_rate",
        "train.l2",
    }
    for settings, names in ((log, MODELS), (write_tastes(tmp_path), RANKERS)):
        size = prepared_for(settings)[1].size
        for name in names:
            config = resolve(distrec.config.load_config(settings, [f"model.name={name}", "tune={}"]), size)
            trials = played(config, tmp_path / name, 3, lambda values: 1.0).trials
            assert trials[0].settings == {}
            assert with_settings(config, trials[1].settings) != with_settings(config, trials[2].settings)


def test_the_search_closes_in_on_the_best_settings(log, tmp_path):
    ranges = "tune.space.model={dropout: {low: 0, high: 0.9}, dim: {low: 2, high: 64}}"
    config = prepared_for(log, ranges, "tune.space.model.hidden=[[4], [8, 4]]")[0]
    store = played(
        config, tmp_path, 40, lambda it: abs(it["model.dropout"] - 0.7) + (it["model.hidden"] != ["8", "4"])
    )
    figures = [trial.figures[0] for trial in store.trials]
    assert sum(figures[-10:]) < sum(figures[:10]) / 2
    assert with_settings(config, store.best.settings).model.hidden == [8, 4]
    assert all(isinstance(trial.settings["model.dim"], int) for trial in store.trials[1:])


def test_trials_that_run_side_by_side_get_settings_apart(log, tmp_path):
    config, gaps = prepared_for(log, "tune.space.model.dropout={low: 0, high: 0.9}")[0], []
    for seed in range(10):
        seeded = with_settings(config, {"train.seed": seed})
        store = played(seeded, tmp_path / str(seed), 10, lambda it: abs(it["model.dropout"] - 0.5))
        running = [store.next_trial().settings["model.dropout"] for _ in range(4)]
        gaps += [abs(first - second) for first, second in combinations(running, 2)]
    assert sum(gap < 0.01 for gap in gaps) <= 1 and sum(gaps) / len(gaps) > 0.15


def test_a_new_trial_store_goes_on_with_the_unfinished_trial(log, tmp_path):
    config = prepared_for(log, "tune.trials=5")[0]
    unfinished = played(config, tmp_path, 2, lambda values: 1.0).next_trial()
    store = TrialStore(config, JobPaths(tmp_path))
    assert (store.left, store.next_trial(), store.next_trial().number) == (3, unfinished, 3)


def test_only_a_finished_trial_wins_and_the_table_holds_no_formula(log, tmp_path):
    store = played(prepared_for(log, "tune={}")[0], tmp_path, 1, lambda values: 0.5)
    for status, figures, error in (("stopped", [0.1], ""), ("failed", [], "=cmd()")):
        trial = store.next_trial()
        trial.figures, trial.error = figures, error
        store.end(trial, status)
    assert store.best.number == 0
    rows = list(csv.DictReader(report.table(store, "logloss").decode().splitlines()))
    assert [(it["status"], it["logloss"], it["error"]) for it in rows] == [
        ("done", "0.5", ""),
        ("stopped", "0.1", ""),
        ("failed", "", "'=cmd()"),
    ]
    assert report.plot(store, "logloss").startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("tune.space.model.dropuot=[0.1]", "Did you mean 'dropout'"),
        ("tune.space.model.dropout={low: 0, high: 2}", "cannot be 2.0"),
        ("tune.space.model.dropout={low: 1, high: 0}", "low must be below high"),
        ("tune.space.model.dropout=0.3", "or a list of choices"),
        ("tune.space.model.name=[cccc, ccc]", "no model 'ccc'"),
        ("tune.space.data.holdout=[users]", "must be the same in all trials"),
        ("data.valid=none", "judged on validation rows"),
    ],
)
def test_a_wrong_sweep_is_refused_before_ray_starts(log, override, message):
    with pytest.raises(distrec.InputError, match=message):
        distrec.tune(log, override, quiet=True)


def test_the_worse_half_stops_after_three_and_six_epochs(log, tmp_path):
    config = prepared_for(log, "tune={}", "train.epochs=12")[0]
    store = TrialStore(config, JobPaths(tmp_path))
    trials = [store.next_trial() for _ in range(4)]
    stops = {}
    for epoch in range(1, 13):
        for trial, figure in zip(trials, (0.9, 0.5, 0.95, 0.6), strict=True):
            trial.figures.append(figure)
            if store.should_prune(trial):
                stops.setdefault(trial.number, []).append(epoch)
    assert stops == {2: [3, 6]}
