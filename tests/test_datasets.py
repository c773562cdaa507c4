"""Made-up files in each publisher's layout."""

import gzip
import shutil
from datetime import datetime
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from commands import snapshot

import distrec
from distrec.cli import main
from distrec.datasets import download

ROWS, ENTITIES = 400, range(1, 13)
TITLES = ['"Été", l\'an 2: Roméo, Inc. (1995)', "unknown", *(f"Film {it} (19{it + 50})" for it in range(10))]


def events():
    random = np.random.default_rng(0)
    return [(*random.choice(ENTITIES, 2), int(random.integers(1, 6)), 10**9 + row) for row in range(ROWS)]


def lines(rows, separator, encoding="utf8"):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows).encode(encoding)


def movies(encoding):
    return lines([(it, TITLES[it - 1], "Drama|Film-Noir") for it in ENTITIES], "::", encoding)


def ml_100k():
    dates = ["4-Feb-1971", "", *["01-Jan-1995"] * 10]
    films = [(it, TITLES[it - 1], dates[it - 1], "", "url", 0, 1, *[0] * 16, it % 2) for it in ENTITIES]
    return {
        "u.data": lines(events(), "\t"),
        "u.user": lines([(it, 20 + it, "MF"[it % 2], "writer", f"0{it:04}") for it in ENTITIES], "|"),
        "u.item": lines(films, "|", "latin-1"),
    }


def ml_1m():
    return {
        "ratings.dat": lines(events(), "::"),
        "users.dat": lines([(it, "F", 25, it, "02460-1234") for it in ENTITIES], "::"),
        "movies.dat": movies("latin-1"),
    }


def ml_10m():
    tags = [(1, 2, '"so: good', 10**9), (3, 2, "naïve, fun", 10**9 + 5), (1, 1, "late", 10**9 + ROWS - 50)]
    return {
        "ratings.dat": lines([(user, item, stars - 0.5, time) for user, item, stars, time in events()], "::"),
        "tags.dat": lines(tags, "::"),
        "movies.dat": movies("utf8"),
    }


def kuairand():
    log_header = (
        "user_id,video_id,date,hourmin,time_ms,is_click,is_like,is_follow,is_comment,is_forward,is_hate,"
        "long_view,play_time_ms,duration_ms,profile_stay_time,comment_stay_time,is_profile_enter,is_rand,tab"
    )
    user_header = (
        "user_id,user_active_degree,is_lowactive_period,is_live_streamer,is_video_author,follow_user_num,"
        "follow_user_num_range,fans_user_num,fans_user_num_range,friend_user_num,friend_user_num_range,"
        "register_days,register_days_range," + ",".join(f"onehot_feat{it}" for it in range(18))
    )
    video_header = (
        "video_id,author_id,video_type,upload_dt,upload_type,visible_status,video_duration,server_width,"
        "server_height,music_id,music_type,tag"
    )
    log = [(*ids, 20220409, 1900, time * 1000, *[stars % 2] * 13, 1) for *ids, stars, time in events()]
    users = [(it, "active", 0, -124, 1, *[it, '"[1,5)"'] * 4, *[it] * 16, 1.0, "") for it in ENTITIES]
    videos = [(it, 7, "AD", "2022-04-01", "Web", 0.0, "", 9.0, 9.0, 2**33, 4.0, '"3,9"') for it in ENTITIES]
    return {
        "data/log_standard_4_08_to_4_21_27k_part1.csv": lines([[log_header], *log[:100]], ","),
        "data/log_standard_4_08_to_4_21_27k_part2.csv.gz": gzip.compress(
            lines([[log_header], *log[100:]], ",")
        ),
        "data/log_random_4_22_to_5_08_27k.csv": lines([[log_header], *log], ","),
        "data/user_features_27k.csv": lines([[user_header], *users], ","),
        "data/video_features_basic_27k.csv": lines([[video_header], *videos], ","),
    }


def zhihurec():
    log = [(*ids, time, (time + 9) * (stars % 2)) for *ids, stars, time in events()]
    return {
        "inter_impression.csv": lines(log, ","),
        "info_user.csv": lines([(it, *range(1, 25), "", "4 5") for it in ENTITIES], ","),
        "info_answer.csv": lines([(it, "", *range(2, 16), "7 8 9", "") for it in ENTITIES], ","),
    }


LAYOUTS = {"ml-100k": ml_100k, "ml-1m": ml_1m, "ml-10m": ml_10m, "kuairand": kuairand, "zhihurec": zhihurec}


def downloaded(name, folder, changes=()):
    for file, content in (LAYOUTS[name]() | dict(changes)).items():
        if content is not None:
            (folder / name / file).parent.mkdir(parents=True, exist_ok=True)
            (folder / name / file).write_bytes(content)
    return folder / name


def converted(name, source, out):
    distrec.dataset(name, source, out)
    return [pq.read_table(out / f"{it}.parquet").to_pydict() for it in ("log", "users", "items")]


@pytest.mark.parametrize("name", LAYOUTS)
def test_each_set_is_found_among_the_others_and_trains(name, tmp_path):
    for each in LAYOUTS:
        downloaded(each, tmp_path / "downloads")
    config = distrec.dataset(name, tmp_path / "downloads", tmp_path / "out")
    metrics = distrec.train(config, "train.epochs=1", "model.dim=4", quiet=True)
    assert metrics["train"]["rows"] == ROWS * 0.8
    assert ", by " in Path(config).read_text().splitlines()[1]


@pytest.mark.parametrize("name", ["ml-100k", "ml-1m", "ml-10m"])
def test_movielens_keeps_its_titles_and_stars(name, tmp_path):
    log, users, items = converted(name, downloaded(name, tmp_path), tmp_path / "out")
    assert items["title"] == TITLES and items["year"][:3] == [1995, None, 1950]
    half = 0.5 * (name == "ml-10m")
    assert list(zip(*log.values(), strict=True)) == [(*ids, it - half, time) for *ids, it, time in events()]
    if name == "ml-100k":
        assert items["released"][:2] == [datetime(1971, 2, 4), None]
        assert items["genres"][:2] == [["Action", "Western"], ["Action"]] and users["zip_code"][0] == "00001"
    else:
        assert items["genres"][0] == ["Drama", "Film-Noir"]
    if name == "ml-10m":
        assert items["item_tags"][:2] == [None, '"so: good naïve, fun']


def test_click_logs_are_streamed_without_what_gives_the_click_away(tmp_path, monkeypatch):
    monkeypatch.setattr(download, "BLOCK_BYTES", 2048)
    clicks = [stars % 2 for _, _, stars, _ in events()]
    log, _, videos = converted("kuairand", downloaded("kuairand", tmp_path), tmp_path / "videos")
    assert set(log) == {"user_id", "video_id", "date", "time_ms", "is_click", "tab", "hour"}
    assert log["is_click"] == clicks and log["hour"][0] == 19 and videos["tag"][0] == ["3", "9"]
    log, users, answers = converted("zhihurec", downloaded("zhihurec", tmp_path), tmp_path / "answers")
    assert set(log) == {"user_id", "answer_id", "time", "click"} and log["click"] == clicks
    assert (users["followers"][0], users["province"][0], users["city"][0]) == (4, "24", None)
    assert (answers["creation_time"][0], answers["unhelpful_marks"][0]) == (6, 15)
    assert pq.ParquetFile(tmp_path / "answers/log.parquet").num_row_groups > 1


@pytest.mark.parametrize(("name", "kind"), [("ml-1m", "zip"), ("kuairand", "gztar")])
def test_an_archive_gives_what_its_folder_does(name, kind, tmp_path):
    unpacked = converted(name, downloaded(name, tmp_path), tmp_path / "one")
    archive = Path(shutil.make_archive(tmp_path / name, kind, tmp_path, name))
    assert converted(name, archive, tmp_path / "two") == unpacked
    archive.write_bytes(archive.read_bytes()[:-200])
    with pytest.raises(distrec.InputError, match="Cannot read"):
        distrec.dataset(name, archive, tmp_path / "three")


@pytest.mark.parametrize(
    ("name", "file", "content"),
    [
        ("ml-100k", "u.user", None),
        ("ml-100k", "u.data", b""),
        ("ml-100k", "u.data", b"1\t2\tfive\t3\n"),
        ("ml-1m", "ratings.dat", b"1::2::3::4\n1::2\n"),
        ("ml-10m", "movies.dat", movies("latin-1")),
        ("kuairand", "data/user_features_27k.csv", b"user_id,age\n1,2\n"),
        ("kuairand", "data/log_standard_4_08_to_4_21_27k_part2.csv.gz", gzip.compress(b"a,b\n" * 99)[:-9]),
        ("zhihurec", "inter_impression.csv", b"user,answer,shown,clicked\n1,2,3,0\n"),
    ],
    ids=["missing", "empty", "word", "short", "encoding", "column", "cut", "header"],
)
def test_a_bad_file_is_named_and_leaves_an_earlier_set_as_it_was(name, file, content, tmp_path, capsys):
    distrec.dataset(name, downloaded(name, tmp_path / "good"), tmp_path / "out")
    before, source = snapshot(tmp_path / "out"), downloaded(name, tmp_path / "bad", {file: content})
    with pytest.raises(SystemExit) as exit_:
        main(["dataset", name, str(source), str(tmp_path / "out")])
    message = capsys.readouterr().err
    assert exit_.value.code == 2 and file in message and message.count("\n") == 1
    assert snapshot(tmp_path / "out") == before


def test_it_replaces_only_its_own_files(tmp_path):
    source = downloaded("ml-1m", tmp_path)
    assert converted("ml-1m", source, source) == converted("ml-1m", source, source)
    (tmp_path / "users.parquet").write_text("mine")
    with pytest.raises(distrec.InputError, match=r"users\.parquet exists"):
        distrec.dataset("ml-1m", source, tmp_path)
    assert (tmp_path / "users.parquet").read_text() == "mine"


def test_a_wrong_name_or_a_doubtful_source_is_refused(tmp_path):
    for copy in ("a", "b"):
        downloaded("ml-1m", tmp_path / copy)
    for name, source, message in (
        ("ml1m", tmp_path, "Did you mean 'ml-1m'"),
        ("ml-1m", tmp_path / "nowhere", "is not a folder"),
        ("ml-1m", tmp_path, "Give one of them"),
    ):
        with pytest.raises(distrec.InputError, match=message):
            distrec.dataset(name, source, tmp_path / "out")
