"""A small log whose names say nothing, and ways to draft it and to read the draft."""

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import yaml

import distrec
from distrec.config import load_config

ROWS, USERS, ITEMS = 8000, 300, 200
NAMES = {"user": "who", "item": "what", "label": "y"}


def log(rows=ROWS, users=USERS, rate=0.3, seed=0):
    """The names of the columns that tests add say nothing, so only their values can decide."""
    random = np.random.default_rng(seed)
    columns = {"who": random.integers(0, users, rows), "what": random.integers(0, ITEMS, rows)}
    return random, columns | {"y": (random.random(rows) < rate).astype(int)}


def write(path, columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    (pa.csv.write_csv if path.suffix == ".csv" else pq.write_table)(pa.table(columns), path)
    return path


def draft(path, **options):
    text = distrec.init(path, **NAMES | options)
    return text, load_config(yaml.safe_load(text))


def line_of(text, name):
    return next(line.strip() for line in text.splitlines() if line.strip(" #").startswith(f"{name}:"))


def kinds(section):
    return {
        name: (it.kind, it.separator) if it.separator else it.kind for name, it in section.features.items()
    }


def doubts(text):
    return [line.strip() for line in text.splitlines() if "doubtful:" in line]


def with_features(config, side="context", **features):
    """`check`'s report with these features brought in."""
    return distrec.check(config, *(f"{side}.features.{name}={kind}" for name, kind in features.items()))
