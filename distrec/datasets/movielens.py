"""MovieLens 100K, 1M and 10M, as ratings."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distrec.datasets.download import Converted, Download

CREDIT = "MovieLens, by GroupLens (University of Minnesota). Its terms do not allow it to be passed on."
FILES_100K = ("u.data", "u.user", "u.item")
FILES_1M = ("ratings.dat", "users.dat", "movies.dat")
FILES_10M = ("ratings.dat", "movies.dat", "tags.dat")
GENRES = [
    *("unknown", "Action", "Adventure", "Animation", "Children's", "Comedy", "Crime", "Documentary"),
    *("Drama", "Fantasy", "Film-Noir", "Horror", "Musical", "Mystery", "Romance", "Sci-Fi", "Thriller"),
    *("War", "Western"),
]
"""ML-100k's flags, in order."""
TRAINING_SHARE = 0.8
"""By default, no more than the latest fifth of a log is held out."""

_INT, _TEXT = pa.int64(), pa.string()
_RATINGS = {"user_id": _INT, "item_id": _INT, "rating": pa.float32(), "time": _INT}
_PROFILE = {"age": "number", "gender": "category", "occupation": "category", "zip_code": "category"}
_FILM = {"title": "text", "year": "number", "genres": "set"}


def ml_100k(download: Download) -> Converted:
    profile = {"user_id": _INT, "age": _INT, "gender": _TEXT, "occupation": _TEXT, "zip_code": _TEXT}
    film = {"item_id": _INT, "title": _TEXT, "released": pa.timestamp("s"), "on_video": _TEXT, "url": _TEXT}
    columns = film | dict.fromkeys(GENRES, pa.bool_())
    films = download.table("u.item", columns, separator="|", encoding="latin-1", date_format="%d-%b-%Y")
    genres = [[name for name, flag in flags.items() if flag] for flags in films.select(GENRES).to_pylist()]
    return Converted(
        download.batches("u.data", _RATINGS, separator="\t"),
        download.batches("u.user", profile, separator="|"),
        [_described(films, pa.array(genres, pa.list_(_TEXT))).append_column("released", films["released"])],
        _settings(_PROFILE, _FILM | {"released": "number"}),
    )


def ml_1m(download: Download) -> Converted:
    profile = {"user_id": _INT, "gender": _TEXT, "age": _INT, "occupation": _INT, "zip_code": _TEXT}
    return Converted(
        download.batches("ratings.dat", _RATINGS, separator="::"),
        download.batches("users.dat", profile, separator="::"),
        [_movies(download, "latin-1")],
        _settings(_PROFILE, _FILM),
    )


def ml_10m(download: Download, later_tags: bool = False) -> Converted:
    """Tags that were written after the training rows would tell of the held-out ones, so they are dropped."""
    ratings = download.table("ratings.dat", _RATINGS, separator="::")
    columns = {"user_id": _INT, "item_id": _INT, "tag": _TEXT, "time": _INT}
    tags = download.table("tags.dat", columns, separator="::")
    if not later_tags:
        tags = tags.filter(tags["time"].to_numpy() < np.quantile(ratings["time"].to_numpy(), TRAINING_SHARE))
    return Converted(
        [ratings],
        [_with_tags(pa.table({"user_id": ratings["user_id"].unique()}), "user", tags)],
        [_with_tags(_movies(download, "utf8"), "item", tags)],
        _settings({"user_tags": "text"}, _FILM | {"item_tags": "text"}),
    )


def _movies(download: Download, encoding: str) -> pa.Table:
    columns = {"item_id": _INT, "title": _TEXT, "genres": _TEXT}
    films = download.table("movies.dat", columns, separator="::", encoding=encoding)
    return _described(films, pc.split_pattern(films["genres"], "|"))


def _described(films: pa.Table, genres: pa.Array) -> pa.Table:
    years = pc.struct_field(pc.extract_regex(films["title"], r"\((?P<year>\d{4})\)\s*$"), "year").cast(_INT)
    return pa.table({"item_id": films["item_id"], "title": films["title"], "year": years, "genres": genres})


def _with_tags(entities: pa.Table, side: str, tags: pa.Table) -> pa.Table:
    name = f"{side}_id"
    lists = tags.group_by(name, use_threads=False).aggregate([("tag", "list")])
    words = pc.binary_join(lists["tag_list"], " ").take(pc.index_in(entities[name], lists[name]))
    return entities.append_column(f"{side}_tags", words)


def _settings(user: dict[str, str], item: dict[str, str]) -> dict:
    return {
        "task": "rating",
        "data": {"label": "rating", "time": "time"},
        "user": {"id": "user_id", "features": user},
        "item": {"id": "item_id", "features": item},
    }
