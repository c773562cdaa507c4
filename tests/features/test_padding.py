"""Lists padded to one length against their unpadded twins."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import distrec
from distrec.features.lists import ListSample
from distrec.features.parsing.columns import as_lists
from distrec.hashing import random_bits


def histories(count, seed=0, shortest=0, longest=12):
    random = np.random.default_rng(seed)
    return [random.integers(1, 41, n).tolist() for n in random.integers(shortest, longest + 1, count)]


def padded(lists, filler=0, length=30, at_start=False):
    fills = ([filler] * (length - len(it)) for it in lists)
    lists = [list(map(type(filler), it)) for it in lists]
    return [fill + it if at_start else it + fill for it, fill in zip(lists, fills, strict=True)]


def fillers_of(lists, chunks=1):
    sample = ListSample()
    for numbers in np.array_split(np.arange(len(lists)), chunks):
        own = ListSample()
        own.add(as_lists(pa.array(lists), None).take(numbers), random_bits(numbers))
        sample.merge(own)
    return sample.fillers()


@pytest.mark.parametrize("chunks", [1, 9])
@pytest.mark.parametrize(
    ("lists", "fillers"),
    [
        (padded(histories(3000)), [0]),
        (padded(histories(3000), -1, at_start=True), [-1]),
        (padded(histories(20), 2**62), [2**62]),
        (padded(histories(500, shortest=1, longest=3), length=3), [0]),
        (padded(histories(500, shortest=5, longest=5)), [0]),
        (padded(histories(500, longest=60)), [0]),
        (padded(histories(500), 7, length=50), [7]),
        (padded(histories(500)) + padded(histories(500), -1, length=20), [-1, 0]),
        (padded(histories(500)) + histories(2000), [0]),
        (padded(histories(100)) + histories(2000, shortest=30, longest=30), [0]),
    ],
)
def test_a_filler_is_found_however_the_rows_are_divided(lists, fillers, chunks):
    assert fillers_of(lists, chunks) == fillers


def test_a_member_that_is_popular_or_repeated_is_no_filler():
    random, full = np.random.default_rng(0), np.array(histories(1000, shortest=10, longest=10))
    binges = np.arange(10) >= random.integers(1, 11, (1000, 1))
    cases = {
        "popular": np.where(random.random(full.shape) < 0.9, 7, full).tolist(),
        "repeated at the end, and met elsewhere": np.where(binges, 7, full).tolist(),
        "each list's last is repeated": np.where(binges, full[:, -1:], full).tolist(),
        "repeated at the end of any length": [it + [99] * random.integers(1, 6) for it in histories(1000)],
        "always last": [[*it, 99] for it in full.tolist()],
        "sorted": np.sort(full % 5).tolist(),
        "one member a list": np.repeat(full[:, :1], 10, axis=1).tolist(),
        "all alike": [[7, 7, 7]] * 100,
        "one busy user": full.tolist() + [[1] * 7 + [99] * 3] * 200,
    }
    assert {name: found for name, lists in cases.items() if (found := fillers_of(lists))} == {}


def log_with(lists, seed=0):
    users = np.arange(600) % len(lists)
    return pa.table(
        {
            "u": users,
            "i": np.random.default_rng(seed).integers(0, 30, 600),
            "y": [
                int(bool(it) and it[-1] <= 20) for it in map(histories(len(lists), seed).__getitem__, users)
            ],
            "past": [lists[user] for user in users],
        }
    )


def trained_on(folder, lists, kind, task="click", in_table=False, seed=0, **train):
    folder.mkdir()
    rows, user = log_with(lists, seed), {"id": "u", "features": {"past": {"kind": kind, "max_length": 8}}}
    if in_table:
        pq.write_table(rows.select(["u", "past"])[: len(lists)], table := folder / "users.parquet")
        rows, user["table"] = rows.drop_columns("past"), table
    pq.write_table(rows, folder / "log.parquet", row_group_size=170)
    data = {"train": folder / "log.parquet", "label": "y"}
    train |= {"epochs": 1} | ({"steps": 2} if task == "ranking" else {})
    settings = {"task": task, "data": data, "user": user, "item": {"id": "i"}, "model": {"dim": 4}}
    distrec.train({**settings, "train": train, "output": folder / "run"}, quiet=True)
    return distrec.load(folder / "run")


def scores_of_new_users(model, lists):
    return model.predict({"u": 1000 + np.arange(len(lists)), "i": [3] * len(lists), "past": lists})


@pytest.mark.parametrize(
    ("padding", "options"),
    [
        ({}, {"kind": "sequence"}),
        ({"filler": "<pad>"}, {"kind": "sequence", "in_table": True}),
        ({"filler": -1, "at_start": True}, {"kind": "set"}),
        ({"filler": 10**15}, {"kind": "sequence", "task": "ranking"}),
    ],
)
def test_padding_changes_no_score_in_training_or_in_scoring(tmp_path, padding, options):
    lists, later = histories(150), histories(50, seed=1)
    plain = trained_on(tmp_path / "plain", lists, **options)
    expected = scores_of_new_users(plain, later)
    assert len(set(expected)) > 30
    for model in (plain, trained_on(tmp_path / "padded", padded(lists, **padding), **options)):
        for form in (later, padded(later, **padding), padded(later, 777, 20)):
            assert scores_of_new_users(model, form) == pytest.approx(expected, abs=1e-6)


def test_padding_may_start_or_stop_in_a_warm_start(tmp_path):
    scores = []
    for first, second in ((list, list), (padded, list), (list, padded)):
        (folder := tmp_path / str(len(scores))).mkdir()
        trained_on(folder / "first", first(histories(150)), "sequence")
        lists = second(histories(150, seed=2))
        model = trained_on(folder / "second", lists, "sequence", seed=2, warm_start=folder / "first/run")
        scores.append(scores_of_new_users(model, padded(histories(50, seed=1))))
    assert scores[1] == pytest.approx(scores[0], abs=1e-6)
    assert scores[2] == pytest.approx(scores[0], abs=1e-6)
