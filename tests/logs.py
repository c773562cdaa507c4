"""Small made-up logs with every kind of field, and shortcuts through the pipeline."""

import json
import uuid
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import distrec
from distrec import storage
from distrec.config import load_config
from distrec.distributed import Workers
from distrec.parallel import map_in_threads
from distrec.prepare.sources import find_sources
from distrec.progress import Progress
from distrec.shards.batches import read_slices
from distrec.shards.rows import EncodedRows, read_blocks
from distrec.tasks.pipeline import prepare
from distrec.tasks.pointwise.step import TrainStep
from distrec.tasks.settings import resolve

WORDS = ["drama", "comedy", "western", "thriller", "musical", "satire"]


def make_rows(count=6000, seed=0):
    """`genre` decides most of the label. `author` and `words` have enough values to get large tables."""
    random, fixed = np.random.default_rng(seed), np.random.default_rng(99)
    user, item = random.integers(0, 150, count), random.integers(0, 200, count)
    genre = fixed.integers(0, 6, 200)[item]
    logit = (genre - 2.5) * 0.9 + fixed.normal(0, 0.5, 150)[user] - 0.5

    def holed(values):
        return pa.array(values, mask=random.random(count) < 0.05)

    def sets(size):
        return holed([random.integers(0, size, length).tolist() for length in random.integers(0, 4, count)])

    return pa.table(
        {
            "user": user * 1_000_003 - 7,
            "item": [f"i{number}" for number in item],
            "country": holed([f"c{number % 7}" for number in user]),
            "age": holed(18.0 + user % 50),
            "topics": sets(12),
            "genre": genre,
            "author": holed(random.integers(0, 4000, count)),
            "words": sets(4000),
            "title": holed(
                [f"The {WORDS[number]}, part {part}!" for number, part in zip(genre, item % 3, strict=True)]
            ),
            "recent": sets(40),
            "image": holed(list(random.normal(size=(count, 5)))),
            "page": holed(random.integers(0, 3, count)),
            "time": np.arange(count) // 7,
            "weight": random.integers(0, 4, count).astype(float),
            "click": (random.logistic(size=count) < logit).astype(int),
            "stars": 3 + logit / 2 + random.normal(0, 0.3, count),
        }
    )


def settings_for(folder, **data):
    every_value = {"min_count": 1}
    item = {
        "genre": "category",
        "author": {"kind": "category", **every_value},
        "words": {"kind": "set", **every_value},
    }
    return {
        "data": {"train": str(folder / "train.parquet"), "label": "click", **data},
        "user": {"id": "user", "features": {"country": "category", "age": "number", "topics": "set"}},
        "item": {"id": "item", "features": item},
        "context": {"features": {"page": "category"}},
        "crosses": [["country", "genre"], ["user", "author"], ["topics", "page"]],
        "model": {"dim": 8},
        "output": str(folder / "run"),
    }


# Overrides that bring in the other kinds of feature.
OTHER_KINDS = ("item.features.title=text", "user.features.recent=sequence", "item.features.image=vector")


def write_log(folder):
    for seed, (part, count) in enumerate({"train": 6000, "valid": 1000, "test": 1500}.items()):
        pq.write_table(make_rows(count, seed), folder / f"{part}.parquet")
    return settings_for(folder, valid=str(folder / "valid.parquet"), test=str(folder / "test.parquet"))


def prepared_for(settings, *overrides):
    config = load_config(settings, overrides)
    folder = f"{config.output}/_{uuid.uuid4().hex}"
    prepared = prepare(config, find_sources(config), folder, map_in_threads, Progress())
    return resolve(config, prepared.size), prepared


def records_of(prepared, part="train"):
    return EncodedRows(np.concatenate([records.matrix for records in read_blocks(prepared.parts[part])]))


def epoch_batches(plan, epoch=0, first_step=0):
    results = map(read_slices, plan.reads(epoch, first_step))
    return (EncodedRows.joined(parts) for parts, _ in plan.batches(epoch, results, first_step))


def learner_after(steps, config, prepared, workers=None):
    learner = TrainStep(config, prepared, workers or Workers())
    for step in range(steps):
        if step % learner.plan.steps == 0:
            batches = epoch_batches(learner.plan, step // learner.plan.steps)
        take_step(learner, next(batches), step)
    return learner


def take_step(learner, rows, step):
    learner.enter_stage(learner.stage_at(step))
    return learner.step(learner.collate(rows, step), step)


def assert_same_as_in_process(trained, output):
    metrics, rows = (
        json.loads((output / "metrics.json").read_text()),
        pq.read_table(trained[0]["data"]["test"]),
    )
    for scenario, figures in trained[1]["test"].items():
        assert metrics["test"][scenario] == pytest.approx(figures, abs=1e-3)
    assert distrec.load(output).predict(rows) == pytest.approx(
        distrec.load(trained[0]["output"]).predict(rows), abs=5e-3
    )


def on_s3(settings, bucket):
    """The same config, with its files uploaded."""
    folder = str(Path(settings["output"]).parent)
    for path in Path(folder).glob("*.parquet"):
        storage.copy(str(path), f"{bucket}/{path.name}")
    return json.loads(json.dumps(settings).replace(folder, bucket))
