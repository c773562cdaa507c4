"""Made-up files in the layouts of EB-NeRD and MIND, which have one row a request."""

import shutil
from datetime import datetime, timedelta
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import distrec
from distrec.config import load_config
from distrec.datasets import download

START = datetime(2019, 11, 15, 8, 55, 22)
PARTS = (range(60), range(60, 100))
ARTICLES = range(1, 13)


def request(number):
    """The user, the time, the shown articles and the clicked ones. Users 7 and 8 come only late."""
    shown = [(number + step) % 12 + 1 for step in range(2 + number % 4)]
    return (
        number % (7 if number < 60 else 9),
        START + timedelta(hours=number),
        shown,
        shown[1::2][: number % 3],
    )


EXPECTED = [
    (user, time, article, int(article in clicked), time.hour, len(shown))
    for user, time, shown, clicked in map(request, range(100))
    for article in shown
]


def ebnerd(folder):
    for part, (name, numbers) in enumerate(zip(("train", "validation"), PARTS, strict=True)):
        users, times, shown, clicked = zip(*map(request, numbers), strict=True)
        ids, count = pa.large_list(pa.int32()), len(numbers)
        behaviors = {
            "impression_id": pa.array(numbers, pa.uint32()),
            "article_id": pa.array([None, 3] * (count // 2), pa.int32()),
            "impression_time": times,
            "article_ids_inview": pa.array(shown, ids),
            "article_ids_clicked": pa.array([articles * 2 for articles in clicked], ids),
            "user_id": pa.array(users, pa.uint32()),
            **dict.fromkeys(["is_sso_user", "is_subscriber"], pa.array([user > 3 for user in users])),
            **dict.fromkeys(["device_type", "gender", "postcode", "age"], pa.array([1, None] * (count // 2))),
            **dict.fromkeys(["read_time", "scroll_percentage", "next_read_time", "session_id"], numbers),
        }
        (folder / name).mkdir(parents=True)
        pq.write_table(pa.table(behaviors), folder / name / "behaviors.parquet")
        known = sorted(set(users) - ({6} if part == 0 else set()))
        history = {"user_id": known, "article_id_fixed": pa.array([[part + 1, 5]] * len(known), ids)}
        pq.write_table(pa.table(history), folder / name / "history.parquet")
    article = dict.fromkeys(["title", "subtitle", "category_str", "article_type", "sentiment_label"], "på ø")
    article |= {"subcategory": [4], "topics": ["Sport"], "premium": False, "sentiment_score": 0.5}
    article |= {"published_time": START - timedelta(minutes=90), "total_pageviews": 9}
    rows = [article | {"article_id": number} for number in ARTICLES[:-1]]
    pq.write_table(pa.Table.from_pylist(rows), folder / "articles.parquet")
    return folder


def mind(folder):
    for name, numbers, articles in zip(("train", "dev"), PARTS, (ARTICLES[:9], ARTICLES[3:]), strict=True):
        lines = []
        for line, number in enumerate(reversed(numbers), 1):
            user, time, shown, clicked = request(number)
            written = f"{time.month}/{time.day}/{time.year} {time.hour % 12 or 12}:{time:%M:%S %p}"
            impressions = " ".join(f"N{article}-{int(article in clicked)}" for article in shown)
            lines.append(f"{line}\tU{user}\t{written}\t{f'N{number} N5' if user else ''}\t{impressions}\n")
        entities = '[{"Label": "A", "WikidataId": "Q1"}, {"Label": "B", "WikidataId": "Q22"}]'
        news = [f'N{number}\tnews\tworld\t"Open quote\t\turl\t{entities}\t[]\n' for number in articles]
        (part := folder / f"MINDsmall_{name}").mkdir(parents=True)
        (part / "behaviors.tsv").write_text("".join(lines))
        (part / "news.tsv").write_text("".join(news))
    return folder


LAYOUTS = {"ebnerd": ebnerd, "mind": mind}


def converted(name, source, out):
    distrec.dataset(name, source, out)
    return {path.stem: pq.read_table(path).to_pydict() for path in out.glob("*.parquet")}


def shown_rows(log, item):
    names = ("user_id", "impression_time", item, "clicked", "hour", "slate_size")
    return list(zip(*(log[name] for name in names), strict=True))


@pytest.fixture(autouse=True)
def short_batches(monkeypatch):
    monkeypatch.setattr(download, "BLOCK_BYTES", 512)
    monkeypatch.setattr(download, "PARQUET_BATCH_ROWS", 7)


@pytest.mark.parametrize("name", LAYOUTS)
def test_each_set_is_found_beside_the_other_and_trains(name, tmp_path):
    for each, write in LAYOUTS.items():
        write(tmp_path / "downloads" / each)
    config = distrec.dataset(name, tmp_path / "downloads", tmp_path / "out")
    assert load_config(config).data.request == "impression_id" and ", by " in Path(config).read_text()
    metrics = distrec.train(config, "train.epochs=1", "model.dim=4", quiet=True)
    assert metrics["train"]["rows"] == pytest.approx(0.8 * len(EXPECTED), abs=10)


def test_ebnerd_has_a_row_for_each_shown_article_and_nothing_from_later(tmp_path):
    tables = converted("ebnerd", ebnerd(tmp_path / "demo"), tmp_path / "out")
    log, users = tables["log"], tables["users"]
    assert shown_rows(log, "article_id") == EXPECTED and log["front_page"][:3] == [True, True, False]
    assert not [
        name
        for table in tables.values()
        for name in table
        if name.startswith(("read", "scroll", "next", "total"))
    ]
    ages = dict(zip(reversed(log["article_id"]), reversed(log["hours_since_published"]), strict=True))
    assert (ages[1], ages[3], ages[12]) == (1.5, 2.5, None)
    # User 6 has training rows, whose clicks the later history would give away.
    histories = dict(zip(users["user_id"], users["history"], strict=True))
    assert histories == {user: [1, 5] for user in range(6)} | {7: [2, 5], 8: [2, 5]}
    assert len(users["user_id"]) == len(histories)


def test_ebnerd_needs_only_its_behaviors(tmp_path):
    source = ebnerd(tmp_path / "demo")
    (source / "articles.parquet").unlink()
    (source / "train/history.parquet").unlink()
    tables = converted("ebnerd", source, tmp_path / "out")
    assert list(tables) == ["log"] and shown_rows(tables["log"], "article_id") == EXPECTED
    assert distrec.check(tmp_path / "out/config.yaml").problems == []
    alone = converted("ebnerd", source / "train/behaviors.parquet", tmp_path / "alone")
    assert set(alone["log"]["impression_id"]) == set(PARTS[0])


def test_mind_keeps_the_parts_requests_apart_and_each_users_first_history(tmp_path):
    tables = converted("mind", mind(tmp_path / "mind"), tmp_path / "out")
    log, users, news = tables["log"], tables["users"], tables["items"]
    expected = [(f"U{user}", time, f"N{article}", *rest) for user, time, article, *rest in EXPECTED]
    assert sorted(shown_rows(log, "news_id")) == sorted(expected) and len(set(log["impression_id"])) == 100
    first = {f"U{user}": [f"N{user}", "N5"] for user in range(1, 7)} | {
        "U7": ["N61", "N5"],
        "U8": ["N62", "N5"],
    }
    assert sorted(zip(users["user_id"], users["history"], strict=True)) == [("U0", None), *first.items()]
    assert news["news_id"] == [f"N{number}" for number in ARTICLES] and news["title"][0] == '"Open quote'
    assert (news["title_entities"][0], news["abstract_entities"][0]) == (["Q1", "Q22"], [])


def test_archives_give_what_their_folders_do(tmp_path):
    source = ebnerd(tmp_path / "demo")
    archive = shutil.make_archive(tmp_path / "ebnerd_demo", "zip", source)
    assert converted("ebnerd", archive, tmp_path / "a") == converted("ebnerd", source, tmp_path / "b")
    source = mind(tmp_path / "mind")
    shutil.copytree(source / "MINDsmall_dev", source / "MINDsmall_test")
    for part in source.iterdir():
        shutil.make_archive(tmp_path / "zips" / part.name, "zip", part)
    unpacked = converted("mind", source, tmp_path / "c")
    assert converted("mind", tmp_path / "zips", tmp_path / "d") == unpacked
    assert len(unpacked["log"]["clicked"]) == len(EXPECTED)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("-0", "", "expected labelled items"), ("/2019", "/year", "timestamp"), ("\tU1\t", "\t", "columns")],
)
def test_a_bad_mind_log_is_named(old, new, message, tmp_path):
    path = mind(tmp_path) / "MINDsmall_dev/behaviors.tsv"
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(distrec.InputError, match=f"MINDsmall_dev/behaviors.tsv .*{message}"):
        distrec.dataset("mind", tmp_path, tmp_path / "out")
    assert not list(tmp_path.glob("out/*"))


def test_a_bad_or_doubled_ebnerd_source_is_refused(tmp_path):
    path = ebnerd(tmp_path / "demo") / "validation/behaviors.parquet"
    rows = pq.read_table(path)
    for spoilt, message in ((rows.drop_columns("article_ids_clicked"), "no column"), (rows[:0], "no rows")):
        pq.write_table(spoilt, path)
        with pytest.raises(distrec.InputError, match=f"validation/behaviors.parquet .*{message}"):
            distrec.dataset("ebnerd", tmp_path, tmp_path / "out")
    ebnerd(tmp_path / "small")
    with pytest.raises(distrec.InputError, match="Give one of them"):
        distrec.dataset("ebnerd", tmp_path, tmp_path / "out")
