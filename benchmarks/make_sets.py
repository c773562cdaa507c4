"""Build a benchmark set: Parquet parts, test rows under the paper's conditions, and a config.

python benchmarks/make_sets.py kuairand SETS KuaiRand-Pure/data
python benchmarks/make_sets.py ml-100k SETS ml-100k
python benchmarks/make_sets.py news SETS ebnerd_demo
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from held_out import with_holes
from public_sets import frames_of

from distrec.config import load_config
from distrec.datasets.kuairand import REACTIONS
from distrec.datasets.movielens import GENRES


def kuairand(source: Path, random: np.random.Generator) -> tuple[dict, dict]:
    # Two rows are duplicates only if their reactions agree too.
    log, users, videos, settings = frames_of("kuairand", source, reactions=True)
    rows = log.drop_duplicates().drop(columns=list(REACTIONS)).convert_dtypes()
    rows = rows.merge(users.convert_dtypes(), "left", "user_id").merge(
        videos.convert_dtypes(), "left", "video_id"
    )
    days = {"train": (20220425, 20220504), "valid": (20220505, 20220506), "test": (20220507, 20220508)}
    return {part: rows[rows["date"].between(*span)] for part, span in days.items()}, settings


def ml_100k(source: Path, random: np.random.Generator) -> tuple[dict, dict]:
    ratings, users, items, _ = frames_of("ml-100k", source)
    genres = {f"genre_{at}": [int(name in own) for own in items["genres"]] for at, name in enumerate(GENRES)}
    items = items[["item_id"]].assign(year=items["released"].dt.year.astype("Int64"), **genres)
    rows = ratings.astype({"rating": int}).merge(users.drop(columns="zip_code")).merge(items).convert_dtypes()
    return _at_random(rows, random), {
        "task": "rating",
        "data": {"label": "rating"},
        "user": {
            "id": "user_id",
            "features": {"age": "number", "gender": "category", "occupation": "category"},
        },
        "item": {"id": "item_id", "features": {"year": "number", **dict.fromkeys(genres, "category")}},
    }


def news(source: Path, random: np.random.Generator) -> tuple[dict, dict]:
    requests = pd.read_parquet(source / "train" / "behaviors.parquet")
    user = dict.fromkeys(("is_sso_user", "gender", "postcode", "age", "is_subscriber"), "category")
    context = {
        "device_type": "category",
        "hour": "category",
        "front_page": "category",
        "slate_size": "number",
    }
    requests["hour"], requests["front_page"] = (
        requests["impression_time"].dt.hour,
        requests["article_id"].isna(),
    )
    requests["slate_size"] = requests["article_ids_inview"].str.len()
    rows = requests.assign(article_id=requests["article_ids_inview"]).explode("article_id", ignore_index=True)
    rows["clicked"] = list(map(np.isin, rows["article_id"], rows["article_ids_clicked"]))
    data = {"label": "clicked", "time": "impression_time", "request": "impression_id"}
    rows = rows[["user_id", "article_id", *data.values(), *user, *context]]
    rows = rows.astype({"article_id": int, "clicked": bool}).convert_dtypes()
    rows = rows.sort_values(["impression_time", "impression_id"])
    days = (rows["impression_time"] - rows["impression_time"].min()).dt.days
    return {"train": rows[days < 5], "valid": rows[days == 5], "test": rows[days > 5]}, {
        "data": data,
        "user": {"id": "user_id", "features": user},
        "item": {"id": "article_id"},
        "context": {"features": context},
    }


def _at_random(rows: pd.DataFrame, random: np.random.Generator) -> dict[str, pd.DataFrame]:
    tenth = random.permutation(len(rows)) * 10 // len(rows)
    return {"train": rows[tenth > 1], "valid": rows[tenth == 1], "test": rows[tenth == 0]}


BUILDERS = {"kuairand": kuairand, "ml-100k": ml_100k, "news": news}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("name", choices=BUILDERS)
    parser.add_argument("sets", type=Path)
    parser.add_argument("download", type=Path)
    arguments = parser.parse_args()
    folder, random = arguments.sets.resolve() / arguments.name, np.random.default_rng(0)
    parts, settings = BUILDERS[arguments.name](arguments.download, random)
    settings["data"] |= {part: str(folder / f"{part}.parquet") for part in parts}
    settings["output"] = str(folder / "run")

    config, cold = load_config(settings), parts["test"].copy()
    for name in (config.user.id, config.item.id):
        cold[name] = cold[name].astype("Int64").mask(random.random(len(cold)) < 0.3, -1)
    parts["test_cold"] = cold
    parts["test_cold_missing"] = with_holes(cold, config, 0.1, random)
    parts["test_cold_missing50"] = with_holes(cold, config, 0.5, random)
    folder.mkdir(parents=True, exist_ok=True)
    for part, rows in parts.items():
        rows.to_parquet(folder / f"{part}.parquet", index=False, row_group_size=1 << 17)
    (folder / "config.yaml").write_text(yaml.safe_dump(settings, sort_keys=False))


if __name__ == "__main__":
    main()
