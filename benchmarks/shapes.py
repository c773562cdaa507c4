"""Made-up click logs of several shapes, for timing only.

python benchmarks/shapes.py SETS [NAME ...]
"""

import sys
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import yaml

ROWS_PER_GROUP, MISSING_SHARE, TRAITS = 1 << 17, 0.05, 5


@dataclass(frozen=True)
class Side:
    entities: int
    categories: list[int]
    """How many values each has."""
    lists: dict[str, tuple[int, int]] = field(default_factory=dict)
    """By kind, a list's values and its greatest length."""


@dataclass(frozen=True)
class Shape:
    rows: int
    user: Side
    item: Side
    strings: bool = False
    side_tables: bool = False
    days: int = 0
    """How long the log lasts, if it has times."""
    busiest_item: float = 0
    """The share of the rows that is given to one item."""


# As many rows, users and items as the CC-CC paper's ZhiHu set.
ZHIHU = Shape(
    1_334_168,
    Side(13_537, [2] * 5 + [3, 4, 5, 5, 6] + [12] * 11 + [35, 60, 350, 1200]),
    Side(61_661, [2] * 5 + [12] * 7 + [30, 30_830, 30_830]),
)
SHAPES = {
    "small": replace(ZHIHU, rows=50_000),
    "zhihu-shaped": ZHIHU,
    "tenfold": replace(ZHIHU, rows=10 * ZHIHU.rows),
    "hundredfold": replace(ZHIHU, rows=100 * ZHIHU.rows),
    "timed": replace(ZHIHU, rows=10 * ZHIHU.rows, days=14),
    "timed-twice": replace(ZHIHU, rows=20 * ZHIHU.rows, days=28),
    "timed-one-item": replace(ZHIHU, rows=10 * ZHIHU.rows, days=14, busiest_item=0.5),
    "strings-in-tables": replace(ZHIHU, strings=True, side_tables=True),
    "long-lists": Shape(
        400_000,
        Side(20_000, [2, 12, 60], {"sequence": (30_000, 50)}),
        Side(30_000, [12, 500], {"set": (5_000, 100)}),
    ),
    "200-fields": Shape(400_000, *[Side(20_000, [2, 5, 12, 40, 300] * 20)] * 2),
    "millions-of-ids": Shape(3_000_000, Side(8_000_000, [2, 12, 60]), Side(1_000_000, [12, 500, 100_000])),
}
USUAL_SHAPES = [name for name in SHAPES if not name.startswith(("hundredfold", "timed"))]


def skewed(random: np.random.Generator, size: int, count: int) -> np.ndarray:
    return (random.beta(0.4, 1, count) * size).astype(np.int64).clip(max=size - 1)


def entities(name: str, side: Side, strings: bool, random: np.random.Generator) -> tuple:
    """A table of them, their features' kinds, and traits that follow in part from the categories."""

    def holed(values: np.ndarray) -> pa.Array:
        return pa.array(values, mask=random.random(len(values)) < MISSING_SHARE)

    columns = {f"{name}_id": pa.array(random.choice(1 << 40, side.entities, replace=False))}
    traits = random.normal(0, 0.3, (side.entities, TRAITS))
    for number, size in enumerate(side.categories):
        values = skewed(random, size, side.entities)
        traits += random.normal(0, 0.55 / len(side.categories) ** 0.5, (size, TRAITS))[values]
        columns[f"{name}_{number}"] = holed(values)
    if strings:
        columns = {
            key: pc.binary_join_element_wise(key, it.cast("string"), "-") for key, it in columns.items()
        }
    kinds = dict.fromkeys(list(columns)[1:], "category")
    for kind, (size, longest) in side.lists.items():
        ends = np.append(0, random.integers(0, longest + 1, side.entities).cumsum())
        columns[f"{name}_{kind}"] = pa.LargeListArray.from_arrays(ends, skewed(random, size, ends[-1]))
        kinds[f"{name}_{kind}"] = kind
    return pa.table(columns), kinds, traits


def write_shape(name: str, sets: Path) -> Path:
    """Writes train, valid and test in the ratio 8:1:1. Returns the path of their config."""
    shape, folder, random = SHAPES[name], sets.resolve() / name, np.random.default_rng(0)
    folder.mkdir(parents=True, exist_ok=True)
    config, sides = {"data": {"label": "click"}, "output": str(folder / "run")}, []
    for side in ("user", "item"):
        table, kinds, traits = entities(side, getattr(shape, side), shape.strings, random)
        config[side] = {"id": f"{side}_id", "features": kinds}
        if shape.side_tables:
            pq.write_table(table, config[side].setdefault("table", str(folder / f"{side}s.parquet")))
        sides.append((table.select([0]) if shape.side_tables else table, traits))

    if shape.days:
        config["data"]["time"] = "time"

    def rows(count: int, first: int = 0) -> pa.Table:
        who = [skewed(random, len(traits), count) for _, traits in sides]
        if shape.busiest_item:
            who[1][random.random(count) < shape.busiest_item] = 0
        user, item = (traits[own] for (_, traits), own in zip(sides, who, strict=True))
        logit = user[:, 0] + item[:, 0] + (user[:, 1:] * item[:, 1:]).sum(1) - 1.2
        columns = {
            key: table[key].take(own)
            for (table, _), own in zip(sides, who, strict=True)
            for key in table.column_names
        }
        if shape.days:
            columns["time"] = 1_800_000_000 + (first + np.arange(count)) * shape.days * 86_400 // shape.rows
        return pa.table(columns | {"click": (random.logistic(size=count) < logit).astype(np.int8)})

    for part, (before, tenths) in {"train": (0, 8), "valid": (8, 1), "test": (9, 1)}.items():
        path = config["data"].setdefault(part, str(folder / f"{part}.parquet"))
        first, count = shape.rows * before // 10, shape.rows * tenths // 10
        with pq.ParquetWriter(path, rows(1).schema) as writer:
            for start in range(0, count, ROWS_PER_GROUP):
                writer.write_table(rows(min(ROWS_PER_GROUP, count - start), first + start))
    (folder / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    return folder / "config.yaml"


if __name__ == "__main__":
    for name in sys.argv[2:] or USUAL_SHAPES:
        print(write_shape(name, Path(sys.argv[1])))
