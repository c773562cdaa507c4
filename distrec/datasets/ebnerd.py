"""EB-NeRD's demo, small and large sets: clicks on lists of Danish news articles."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from distrec.datasets.download import Converted, Download
from distrec.datasets.requests import CONTEXT, DATA, HISTORY, REQUEST, TEXT, TIME, explode

CREDIT = "EB-NeRD, by Kruse et al. and Ekstra Bladet (2024). For research only."
FILES = (_LOG,) = ("behaviors.parquet",)
_HISTORY, _ARTICLES = "history.parquet", "articles.parquet"

_IDS = pa.list_(pa.int64())
_USER = {"is_sso_user": pa.bool_(), "is_subscriber": pa.bool_()}
_USER |= dict.fromkeys(["gender", "postcode", "age"], pa.int64())
# Read times and scroll percentages are not among these, because they are measured after the list is shown.
_REQUEST = {
    **dict.fromkeys([REQUEST, "user_id", "article_id", "device_type"], pa.int64()),
    TIME: pa.timestamp("us"),
    **dict.fromkeys(["article_ids_inview", "article_ids_clicked"], _IDS),
    **_USER,
}
# Nor are an article's total views and read time, which count the log's own days.
_ARTICLE = {
    "title": (TEXT, pa.string()),
    "subtitle": (TEXT, pa.string()),
    "category_str": ("category", pa.string()),
    "subcategory": ("set", _IDS),
    "topics": ("set", pa.list_(pa.string())),
    "article_type": ("category", pa.string()),
    "premium": ("category", pa.bool_()),
    "sentiment_label": ("category", pa.string()),
    "sentiment_score": ("number", pa.float64()),
}


def ebnerd(*parts: Download) -> Converted:
    user: dict[str, Any] = dict.fromkeys(_USER, "category")
    item: dict[str, Any] = {"id": "article_id"}
    context = dict.fromkeys(["device_type", "front_page"], "category") | CONTEXT
    log = (_shown_rows(requests) for part in parts for requests in part.parquet_batches(_LOG, _REQUEST))
    users = articles = None
    if all(_HISTORY in part.paths for part in parts):
        users, user["history"] = _histories(parts), HISTORY
    if _ARTICLES in parts[0].paths:
        types = {name: column_type for name, (_, column_type) in _ARTICLE.items()}
        types = {"article_id": pa.int64(), "published_time": pa.timestamp("us")} | types
        articles = pa.concat_tables(parts[0].parquet_batches(_ARTICLES, types))
        log = (_with_article_age(rows, articles) for rows in log)
        item["features"] = {name: feature for name, (feature, _) in _ARTICLE.items()}
        context["hours_since_published"] = "number"
    settings = {
        "task": "click",
        "data": DATA,
        "user": {"id": "user_id", "features": user},
        "item": item,
        "context": {"features": context},
    }
    return Converted(log, users, None if articles is None else [articles], settings)


def _shown_rows(requests: pa.Table) -> pa.Table:
    """The publisher's `article_id` is the page on which the list was shown, and null for the front page."""
    lists = ["article_ids_inview", "article_ids_clicked"]
    shown, clicked = (requests[name].combine_chunks() for name in lists)
    requests = requests.append_column("front_page", requests["article_id"].is_null())
    return explode(requests.drop_columns(["article_id", *lists]), "article_id", shown, clicked)


def _with_article_age(rows: pa.Table, articles: pa.Table) -> pa.Table:
    published = articles["published_time"].take(pc.index_in(rows["article_id"], articles["article_id"]))
    hours = pc.divide(pc.seconds_between(published, rows[TIME]), 3600.0)
    return rows.append_column("hours_since_published", hours)


def _histories(parts: tuple[Download, ...]) -> Iterator[pa.Table]:
    """A later part's history holds the clicks of the earlier part, so it serves only users who are new."""
    earlier = pa.array([], pa.int64())
    for part in parts:
        seen = [earlier]
        for users in part.parquet_batches(_HISTORY, {"user_id": pa.int64(), "article_id_fixed": _IDS}):
            seen += users["user_id"].chunks
            new = users.filter(pc.invert(pc.is_in(users["user_id"], earlier)))
            yield new.rename_columns({"article_id_fixed": "history"})
        seen += [rows["user_id"].unique() for rows in part.parquet_batches(_LOG, {"user_id": pa.int64()})]
        earlier = pa.chunked_array(seen).unique()
