"""Made-up files in each publisher's layout."""

import gzip
import shutil
import sys
from datetime import datetime
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from commands import snapshot
from logs import prepared_for, records_of

import distrec
from distrec import storage
from distrec.cli import main
from distrec.config import load_config
from distrec.datasets import convert, download

ROWS, ENTITIES = 400, range(1, 13)
TITLES = ['"Été", l\'an 2: Roméo, Inc. (1995)', "unknown", *(f"Film {it} (19{it + 50})" for it in range(10))]
HASHES = ["1e5", "100000", "00001234", "1234", "12e45678", "13e45678", "0e000001", "00000000"]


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


def criteo_rows():
    counts = [(row, "", -1, 2**33, *[user] * 9) for row, (user, *_) in enumerate(events())]
    return [(row % 2, *counts[row], HASHES[row % len(HASHES)], "", *["68fd1e64"] * 24) for row in range(ROWS)]


def criteo():
    rows = criteo_rows()
    return {"train.txt": lines(rows, "\t"), "test.txt": lines([it[1:] for it in rows], "\t")}


def avazu():
    header = (
        "id,click,hour,C1,banner_pos,site_id,site_domain,site_category,app_id,app_domain,app_category,"
        "device_id,device_ip,device_model,device_type,device_conn_type,C14,C15,C16,C17,C18,C19,C20,C21"
    )
    hours = [f"1410{day}{hour:02}" for day in (21, 22) for hour in range(20)]
    others = [*["ecad2386"] * 8, *[1] * 8, -1, 79]
    rows = [
        (2**64 - 1 - row, row % 2, hours[row // 10], 1005, 0, HASHES[row % len(HASHES)], *others)
        for row in range(ROWS)
    ]
    content = lines([[header], *rows], ",")
    return {"train.csv": content, "train.gz": gzip.compress(content), "test.gz": gzip.compress(b"id\n1\n")}


LAYOUTS = {"ml-100k": ml_100k, "ml-1m": ml_1m, "ml-10m": ml_10m, "kuairand": kuairand, "zhihurec": zhihurec}
LAYOUTS |= {"criteo": criteo, "avazu": avazu}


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
        ("criteo", "train.txt", criteo()["test.txt"]),
        ("avazu", "train.csv", avazu()["train.csv"].replace(b",14102219,", b",14102299,")),
        ("zhihurec", "inter_impression.csv", b"user,answer,shown,clicked\n1,2,3,0\n"),
    ],
    ids=["missing", "empty", "word", "short", "encoding", "column", "cut", "unlabelled", "hour", "header"],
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


@pytest.mark.parametrize(("name", "column"), [("criteo", "C1"), ("avazu", "site_id")])
def test_hashes_stay_apart_and_the_latest_rows_are_held_out(name, column, tmp_path):
    config = distrec.dataset(name, downloaded(name, tmp_path), tmp_path / "out")
    log = pq.read_table(tmp_path / "out/log.parquet")
    assert log[column].to_pylist() == HASHES * (ROWS // len(HASHES))
    pq.write_table(log.append_column("place", [np.arange(ROWS) + 1]), tmp_path / "out/log.parquet")
    prepared = prepared_for(config, "data.weight=place")[1]
    assert sorted(records_of(prepared, "test").weights) == list(range(361, ROWS + 1))
    (field,) = (it for it in prepared.layout.fields if it.name == column)
    assert len(np.unique(records_of(prepared).codes[:, field.slots])) == len(HASHES)
    if name == "avazu":
        last = log.to_pylist()[-1]
        assert (last["id"], last["time"], last["hour"]) == (2**64 - ROWS, datetime(2014, 10, 22, 19), 19)
        distrec.dataset(name, tmp_path / "avazu/train.gz", tmp_path / "alone")
        assert pq.read_table(tmp_path / "alone/log.parquet") == log


def test_criteos_days_are_read_in_order_and_a_long_log_goes_on_in_more_files(tmp_path, monkeypatch):
    monkeypatch.setattr("distrec.datasets.criteo.ROWS_GATHERED", 30)
    monkeypatch.setattr(convert, "ROWS_PER_FILE", 150)
    for day in range(20):
        content = lines(criteo_rows()[20 * day :][:20], "\t")
        (tmp_path / f"day_{day}.gz").write_bytes(gzip.compress(content))
    paths = load_config(distrec.dataset("criteo", tmp_path, tmp_path / "out")).data.train
    log = pq.read_table(paths).to_pydict()
    assert len(paths) == 3 and log["I1"] == list(range(ROWS)) and log["row"] == list(range(1, ROWS + 1))
    assert (log["I2"][0], log["I3"][0], log["I4"][0], log["C2"][0]) == (None, -1, 2**33, None)
    distrec.dataset("criteo", tmp_path / "day_3.gz", tmp_path / "out")
    assert [it.name for it in (tmp_path / "out").glob("*.parquet")] == ["log.parquet"]


@pytest.mark.parametrize(
    ("command", "name"),
    [
        *(("generate", it) for it in ("config.yaml", "users.parquet", "clicks/part-00000.parquet")),
        ("generate", "clicks/part-mine.parquet"),
        *(("dataset", it) for it in ("config.yaml", "log.parquet")),
    ],
)
def test_what_a_user_changed_or_added_is_kept(command, name, tmp_path):
    source, out = downloaded("ml-1m", tmp_path), tmp_path / "out"
    write = partial(distrec.generate, out, 100)
    if command == "dataset":
        write = partial(distrec.dataset, "ml-1m", source, out)
    write()
    (out / "notes.txt").write_text("mine")
    write()
    with (out / name).open("ab") as file:
        file.write(b"train: {epochs: 3}\n")
    before = snapshot(out)
    with pytest.raises(distrec.InputError, match=f"{name} .*would be replaced"):
        write()
    assert snapshot(out) == before and (out / "notes.txt").exists()


def test_a_smaller_log_leaves_no_part_of_the_earlier_one_even_after_a_kill(tmp_path, monkeypatch):
    monkeypatch.setattr("distrec.datasets.generate.ROWS_PER_FILE", 100)
    distrec.generate(tmp_path, 300)
    move = storage.move

    def dying(source, target):
        move(source, target)
        if target == f"{tmp_path}/items.parquet":
            sys.exit()

    monkeypatch.setattr(storage, "move", dying)
    with pytest.raises(SystemExit):
        distrec.generate(tmp_path, 200, seed=1)
    monkeypatch.setattr(storage, "move", move)
    distrec.generate(tmp_path, 100)
    assert pq.read_table(tmp_path / "clicks").num_rows == 100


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
