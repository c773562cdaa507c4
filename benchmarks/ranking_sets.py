"""Build a ranking set: Parquet parts, side tables and a config.

python benchmarks/ranking_sets.py ml-100k-ranking SETS ml-100k
python benchmarks/ranking_sets.py ml-10m SETS ml-10M100K
python benchmarks/ranking_sets.py retail SETS online-retail.csv
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from public_sets import frames_of

from distrec.datasets.movielens import GENRES

Tables = dict[str, pd.DataFrame]


def ml_100k(source: Path) -> tuple[Tables, dict]:
    ratings, users, films, _ = frames_of("ml-100k", source)
    items = _films(films.drop(columns="released"))
    items["genres"] = [[GENRES.index(name) for name in own] for own in items["genres"]]
    profile = {"age": "number"} | dict.fromkeys(["gender", "occupation", "zip_code"], "category")
    return _at_random(ratings[["user_id", "item_id"]]) | {"users": users, "items": items}, {
        "user": {"id": "user_id", "features": profile},
        "item": {"id": "item_id", "features": {"movie_title": "text", "year": "number", "genres": "set"}},
    }


def ml_10m(source: Path) -> tuple[Tables, dict]:
    ratings, users, films, _ = frames_of("ml-10m", source, later_tags=True)
    items = _films(films)
    content = {"movie_title": "text", "year": "number", "genres": "set", "item_tags": "text"}
    return _at_random(ratings[["user_id", "item_id"]]) | {"users": users, "items": items}, {
        "user": {"id": "user_id", "features": {"user_tags": "text"}},
        "item": {"id": "item_id", "features": content},
    }


def retail(source: Path) -> tuple[Tables, dict]:
    """Each customer's first purchase of each product, cut by date."""
    lines = pd.read_csv(source, parse_dates=["InvoiceDate"]).query("Quantity > 0 and CustomerID.notna()")
    lines = lines.astype({"CustomerID": int, "StockCode": str}).sort_values("InvoiceDate", kind="stable")
    lines["part"] = np.array(["train", "valid", "test"])[
        pd.to_datetime(["2011-10-15", "2011-11-01"]).searchsorted(lines["InvoiceDate"], side="right")
    ]
    firsts = lines.drop_duplicates(["CustomerID", "StockCode"]).groupby("part")
    users = lines.drop_duplicates("CustomerID")[["CustomerID", "Country"]]
    latest = lines[lines["part"] == "train"].groupby("CustomerID").tail(10)
    users["recent"] = users["CustomerID"].map(latest.groupby("CustomerID")["StockCode"].agg(list))
    items = lines.drop_duplicates("StockCode")[["StockCode", "Description", "UnitPrice"]]
    parts = {part: rows[["CustomerID", "StockCode", "InvoiceDate"]] for part, rows in firsts}
    return parts | {"users": users, "items": items}, {
        "data": {"time": "InvoiceDate"},
        "user": {"id": "CustomerID", "features": {"Country": "category", "recent": "sequence"}},
        "item": {"id": "StockCode", "features": {"Description": "text", "UnitPrice": "number"}},
    }


def made_up(users: int, items: int, pairs: int) -> tuple[Tables, dict]:
    """For timing and memory. Users lean to two of 40 topics, and some are far busier than others."""
    random, topics, draws = np.random.default_rng(0), 40, pairs * 3 // 2
    tastes = random.integers(topics, size=(users, 2))
    user = np.append(np.arange(users), (users * random.random(draws) ** 1.5).astype(int))
    own = tastes[user, random.integers(2, size=len(user))]
    topic = np.where(random.random(len(user)) < 0.4, own, random.integers(topics, size=len(user)))
    item = (items // topics * random.random(len(user)) ** 2).astype(int) * topics + topic
    rows = pd.DataFrame({"user_id": user, "item_id": item}).drop_duplicates()
    held = pairs // 50
    assert len(rows) >= pairs + 2 * held
    numbers = np.arange(items)
    return {
        "train": rows[:pairs],
        "valid": rows[pairs:][:held],
        "test": rows[pairs + held :][:held],
        "users": pd.DataFrame(
            {"user_id": range(users), "group": tastes[:, 0] // 4, "age": random.random(users)}
        ),
        "items": pd.DataFrame(
            {"item_id": numbers, "title": [f"topic{it % topics} word{it % 997}" for it in numbers]}
        ),
    }, {
        "user": {"id": "user_id", "features": {"group": "category", "age": "number"}},
        "item": {"id": "item_id", "features": {"title": "text"}},
    }


def write_set(folder: Path, tables: Tables, settings: dict) -> Path:
    """Returns the config's path. A part that `tables` lacks is `none`."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = {name: str(folder / f"{name}.parquet") for name in tables}
    for name, rows in tables.items():
        rows.to_parquet(paths[name], index=False, row_group_size=1 << 17)
    config = settings | {"task": "ranking", "output": str(folder / "run")}
    config["data"] = settings.get("data", {}) | {
        it: paths.get(it, "none") for it in ("train", "valid", "test")
    }
    for side in ("user", "item"):
        config[side] = settings[side] | {"table": paths[f"{side}s"]}
    (folder / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    return folder / "config.yaml"


def read_set(folder: Path) -> tuple[Tables, dict]:
    tables = {path.stem: pd.read_parquet(path) for path in folder.glob("*.parquet")}
    return tables, yaml.safe_load((folder / "config.yaml").read_text())


def _films(films: pd.DataFrame) -> pd.DataFrame:
    titles = films["title"].str.replace(r"\(\d{4}\)\s*$", "", regex=True)
    return films.assign(title=titles).rename(columns={"title": "movie_title"})


def _at_random(rows: pd.DataFrame) -> Tables:
    share = np.random.default_rng(0).permutation(len(rows)) / len(rows)
    return {
        "train": rows[share >= 0.24],
        "valid": rows[(share >= 0.2) & (share < 0.24)],
        "test": rows[share < 0.2],
    }


BUILDERS = {"ml-100k-ranking": ml_100k, "ml-10m": ml_10m, "retail": retail}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("name", choices=BUILDERS)
    parser.add_argument("sets", type=Path)
    parser.add_argument("download", type=Path)
    arguments = parser.parse_args()
    write_set(arguments.sets.resolve() / arguments.name, *BUILDERS[arguments.name](arguments.download))
