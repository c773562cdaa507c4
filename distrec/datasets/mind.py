"""MIND-small and MIND-large: clicks on lists of English news articles."""

import re
from collections.abc import Iterator
from datetime import datetime

import pyarrow as pa
import pyarrow.compute as pc

from distrec.datasets.download import Converted, Download, reading
from distrec.datasets.requests import CONTEXT, DATA, HISTORY, REQUEST, TEXT, TIME, explode

CREDIT = "MIND, by Wu et al. and Microsoft (ACL 2020). The Microsoft Research License Terms apply."
FILES = _LOG, _NEWS = "behaviors.tsv", "news.tsv"

IDS_PER_PART = 10**9
"""Each part numbers its requests from 1, so a later part's are moved up by this much."""
# In the order of the files' columns.
_REQUEST_COLUMNS = {REQUEST: pa.int64(), "user_id": pa.string(), TIME: pa.timestamp("s")}
_REQUEST_COLUMNS |= dict.fromkeys(["history", "impressions"], pa.string())
_NEWS_COLUMNS = dict.fromkeys(
    ["news_id", "category", "subcategory", "title", "abstract", "url", "title_entities", "abstract_entities"],
    pa.string(),
)
_ARTICLE = {
    **dict.fromkeys(["category", "subcategory"], "category"),
    **dict.fromkeys(["title", "abstract"], TEXT),
    **dict.fromkeys(["title_entities", "abstract_entities"], "set"),
}


def mind(*parts: Download) -> Converted:
    settings = {
        "task": "click",
        "data": DATA,
        "user": {"id": "user_id", "features": {"history": HISTORY}},
        "item": {"id": "news_id", "features": _ARTICLE},
        "context": {"features": CONTEXT},
    }
    return Converted(_log(parts), _histories(parts), _articles(parts), settings)


def _requests(*parts: Download) -> Iterator[pa.Table]:
    for part in parts:
        yield from part.batches(_LOG, _REQUEST_COLUMNS, separator="\t", date_format="%m/%d/%Y %I:%M:%S %p")


def _log(parts: tuple[Download, ...]) -> Iterator[pa.Table]:
    for number, part in enumerate(parts):
        for requests in _requests(part):
            with reading(part.paths[_LOG]):
                shown, clicked = _shown_and_clicked(requests["impressions"].combine_chunks())
            ids = pc.add(requests[REQUEST], number * IDS_PER_PART)
            requests = requests.select(["user_id", TIME]).add_column(0, REQUEST, ids)
            yield explode(requests, "news_id", shown, clicked)


def _shown_and_clicked(impressions: pa.Array) -> tuple[pa.Array, pa.Array]:
    """From cells such as `N123-1 N456-0`."""
    cells = pc.utf8_trim_whitespace(impressions.fill_null(""))
    wrong = cells.filter(pc.invert(pc.match_substring_regex(cells, r"^\w+-[01]( \w+-[01])*$")))
    if len(wrong):
        raise ValueError(f"expected labelled items such as 'N123-1 N456-0', not {wrong[0].as_py()[:60]!r}.")
    clicks = pc.utf8_trim_whitespace(pc.replace_substring_regex(cells, r"\w+-0 ?|-1", ""))
    shown = pc.replace_substring_regex(cells, "-[01]", "")
    return pc.split_pattern(shown, " "), pc.split_pattern(clicks, " ")


def _histories(parts: tuple[Download, ...]) -> Iterator[pa.Table]:
    """The history of each user's earliest request, which can hold no click of the log."""
    earliest: dict[str, datetime] = {}
    for requests in _requests(*parts):
        for user, time in _users_and_times(requests):
            earliest[user] = min(time, earliest.get(user, time))
    for requests in _requests(*parts):
        first = [
            earliest.get(user) == time and bool(earliest.pop(user))
            for user, time in _users_and_times(requests)
        ]
        users = requests.filter(pa.array(first, pa.bool_()))
        yield pa.table({"user_id": users["user_id"], "history": pc.split_pattern(users["history"], " ")})


def _users_and_times(requests: pa.Table) -> Iterator[tuple[str, datetime]]:
    """A missing time counts as the latest."""
    times = (time or datetime.max for time in requests[TIME].to_pylist())
    return zip(requests["user_id"].to_pylist(), times, strict=True)


def _articles(parts: tuple[Download, ...]) -> Iterator[pa.Table]:
    """The parts have many articles in common, and a side table may have each only once."""
    articles = pa.concat_tables(part.table(_NEWS, _NEWS_COLUMNS, separator="\t") for part in parts)
    articles = articles.take(pc.index_in(articles["news_id"].unique(), articles["news_id"]))
    for name in ("title_entities", "abstract_entities"):
        entities = [re.findall(r'"WikidataId": *"(\w+)"', cell or "") for cell in articles[name].to_pylist()]
        articles = articles.drop_columns(name).append_column(name, pa.array(entities, pa.list_(pa.string())))
    yield articles.drop_columns("url")
