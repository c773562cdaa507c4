"""A small made-up log for ranking, in which users of one club choose items of one shelf."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

USERS, ITEMS, CLUBS = 240, 300, 6
NEW_USERS, NEW_ITEMS = range(220, USERS), range(270, ITEMS)
WORDS = ["gardening", "sailing", "chess", "baking", "astronomy", "pottery"]
QUICK = ("model.dim=12", "train={epochs: 2, steps: 20}")


def user_id(number):
    return 2**53 + number


def item_id(number):
    return f"item {number}"


def choices(count, seed, users=USERS, items=ITEMS):
    random = np.random.default_rng(seed)
    user = random.integers(0, users, count)
    shelf = np.where(random.random(count) < 0.9, user % CLUBS, random.integers(0, CLUBS, count))
    item = (items // CLUBS * random.random(count) ** 1.5).astype(int) * CLUBS + shelf
    return pa.table({"user": user_id(user), "item": list(map(item_id, item)), "time": np.arange(count) // 3})


def write_tastes(folder):
    """The last users and items are in the side tables and the held-out rows, but not in training."""
    random, user, item = np.random.default_rng(0), np.arange(USERS), np.arange(ITEMS)
    tables = {
        "train": choices(4000, 0, NEW_USERS.start, NEW_ITEMS.start),
        "valid": choices(600, 1),
        "test": choices(1200, 2),
        "users": pa.table(
            {
                "user": user_id(user),
                "club": pa.array(user % CLUBS, mask=random.random(USERS) < 0.05),
                "age": random.normal(40, 10, USERS),
                "recent": [(random.integers(0, 4, it % 5) * CLUBS + it % CLUBS).tolist() for it in user],
            }
        ),
        "items": pa.table(
            {
                "item": list(map(item_id, item)),
                "title": [f"All about {WORDS[it % CLUBS]}, volume {it % 7}" for it in item],
                "tags": [random.integers(0, 9, it % 3).tolist() for it in item],
                "image": list(np.eye(CLUBS)[item % CLUBS] + random.normal(0, 0.5, (ITEMS, CLUBS))),
            }
        ),
    }
    for name, table in tables.items():
        pq.write_table(table, folder / f"{name}.parquet")
    paths = {name: str(folder / f"{name}.parquet") for name in tables}
    user_features = {"club": "category", "age": "number", "recent": "sequence"}
    return {
        "task": "ranking",
        "data": {part: paths[part] for part in ("train", "valid", "test")} | {"time": "time"},
        "user": {"id": "user", "table": paths["users"], "features": user_features},
        "item": {
            "id": "item",
            "table": paths["items"],
            "features": {"title": "text", "tags": "set", "image": "vector"},
        },
        "output": str(folder / "run"),
    }


def pairs_of(rows):
    return set(zip(rows["user"].to_pylist(), rows["item"].to_pylist(), strict=True))
