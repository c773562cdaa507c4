"""One wild label, weight or vector does no harm or is named, and honest heavy tails pass."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from logs import make_rows, settings_for

import distrec
from distrec import InputError
from distrec.config import load_config
from distrec.features.numeric import Moments
from distrec.features.parsing.columns import as_vectors
from distrec.readers.targets import TargetErrors
from distrec.workflows.check import check

BASE = {"user": {"id": "u"}, "item": {"id": "i"}, "output": "x"}
CONFIGS = {
    "y": load_config({**BASE, "task": "rating", "data": {"train": "x", "label": "y"}}),
    "w": load_config({**BASE, "data": {"train": "x", "label": "click", "weight": "w"}}),
    "count": load_config({**BASE, "task": "ranking", "data": {"train": "x", "weight": "count"}}),
}


def check_column(name, values, chunks=1):
    faults = TargetErrors()
    for numbers in np.array_split(np.arange(len(values)), chunks):
        own = TargetErrors()
        own.check_targets(CONFIGS[name], pa.table({name: values[numbers], "click": numbers % 2}), numbers)
        faults.merge(own)
    faults.raise_any("place {}".format)


@pytest.mark.parametrize("chunks", [1, 7])
@pytest.mark.parametrize(
    ("name", "count", "wild"),
    [
        ("y", 20_000, [1e7]),
        ("y", 20_000, [-1e7]),
        ("y", 20_000, [2e9, 1e7, 3e38, 1e7]),
        ("y", 20_000, [2**31 - 1] * 100),
        ("y", 50, [1e9]),
        ("w", 20_000, [1e30]),
        ("w", 20_000, [1e8, 1e30, 1e12]),
        ("w", 10, [1e30]),
        ("count", 20_000, [1e30]),
    ],
)
def test_a_few_wild_values_are_named_with_their_place(name, count, wild, chunks):
    values = np.random.default_rng(0).lognormal(3, 1, count)
    values[np.linspace(4, count - 1, len(wild)).astype(int)] = wild
    with pytest.raises(InputError, match=f"'{name}' is .* in place 4\\b") as caught:
        check_column(name, values, chunks)
    assert (f"in {len(wild) - 1} more" in str(caught.value)) == (len(wild) > 1)


def test_a_label_that_drowns_even_a_heavy_tail_is_named():
    with pytest.raises(InputError, match="place 20000"):
        check_column("y", np.append(np.random.default_rng(0).lognormal(3, 2, 20_000), 1e7))


HONEST = {
    "log-normal": lambda random, n: random.lognormal(3, 2, n),
    "mostly zeros": lambda random, n: random.lognormal(3, 2, n) * (random.random(n) < 0.01),
    "importance weights": lambda random, n: 1 / random.random(n),
    "a rare class's weights": lambda random, n: np.where(np.arange(n) % 1000 == 0, min(n, 1000), 1.0),
    "decay": lambda random, n: np.exp(-40 * random.random(n)),
}


@pytest.mark.parametrize("draw", HONEST)
@pytest.mark.parametrize("count", [3, 30, 1000, 20_000])
def test_heavy_tails_pass(draw, count):
    for seed in range(20):
        values = HONEST[draw](np.random.default_rng(seed), count)
        check_column("w", values)
        if draw in ("log-normal", "mostly zeros"):
            check_column("y", values)


@pytest.mark.parametrize("count", [3, 30, 1000, 20_000])
def test_counts_pass_as_the_weights_of_a_ranking(count):
    for seed in range(20):
        check_column("count", np.random.default_rng(seed).zipf(1.5, count).astype(float))


def test_a_wild_label_stops_train_and_check_unless_it_has_no_weight(tmp_path):
    rows = make_rows(2000)
    stars, weights = rows["stars"].to_numpy().copy(), np.ones(2000)
    stars[1234], weights[1234] = 1e7, 0
    pq.write_table(rows.append_column("y", [stars]).append_column("w", [weights]), tmp_path / "train.parquet")
    settings = {**settings_for(tmp_path, label="y"), "task": "rating", "train": {"epochs": 1}}
    message = r"The label 'y' is 1e\+07 in row 1,235 of \S*train.parquet\. "
    with pytest.raises(InputError, match=message):
        distrec.train(settings, quiet=True)
    assert re.search(message, " ".join(check(settings).problems))
    assert distrec.train(settings, "data.weight=w", quiet=True)["test"]["as_is"]["rmse"] < 1


def standardiser_of(vectors, chunks=1):
    moments = Moments()
    for some in np.array_split(vectors, chunks):
        own = Moments()
        own.add(as_vectors(pa.array(list(some)), None))
        moments.merge(own)
    return moments.standardiser()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("chunks", [1, 5])
@pytest.mark.parametrize("wild", [[3e38], [1e6], [-1e6, 1e4, 3e38, 1e6]])
def test_a_few_wild_vectors_leave_the_others_scale_alone(wild, chunks):
    random = np.random.default_rng(0)
    clean = random.normal([0, 5, 0, 0], [1, 0.1, 1e-4, 1], (2000, 4))
    clean[:, 3] *= random.random(2000) < 0.05
    messy = np.concatenate([np.repeat(wild, 4).reshape(-1, 4), clean])
    expected, found = standardiser_of(clean), standardiser_of(messy, chunks)
    assert found.factors == pytest.approx(expected.factors, rel=1e-5)
    assert found.means == pytest.approx(expected.means, rel=1e-5)
    assert np.abs(found.codes(as_vectors(pa.array(list(messy)), None))[:, 1:].view(np.float32)).max() <= 5


def test_a_sparse_vectors_few_values_are_not_wild():
    vectors = np.zeros((2000, 3))
    vectors[:1, 0], vectors[:4, 1], vectors[:400, 2] = 1, 1e6, np.arange(400) % 3
    assert standardiser_of(vectors).factors == pytest.approx(1 / vectors.std(0), rel=1e-5)


def test_a_wild_pre_trained_vector_is_named(tmp_path):
    pq.write_table(make_rows(500), tmp_path / "train.parquet")
    vectors = np.random.default_rng(0).normal(0, 0.1, (200, 8))
    vectors[41, 2] = 3e38
    rows = pa.table({"item": [f"i{number}" for number in range(200)], "vector": list(vectors)})
    pq.write_table(rows, path := tmp_path / "vectors.parquet")
    with pytest.raises(InputError, match=r"row 42 of \S*vectors.parquet"):
        distrec.train(settings_for(tmp_path), f"item.vectors={path}", "train.epochs=1", quiet=True)
