"""Files as other tools write them, against their clean twins."""

import gzip
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from logs import prepared_for, records_of

import distrec
from distrec import InputError
from distrec.artifacts.paths import PreparedPaths
from distrec.config import load_config
from distrec.config.schema import input_columns, target_columns
from distrec.features.values import read_values
from distrec.parallel import map_in_threads
from distrec.prepare.scan import InputScan
from distrec.prepare.sources import find_sources
from distrec.progress import Progress
from distrec.readers.chunks import read_file
from distrec.readers.files import find_files
from distrec.readers.targets import read_labels

CLEAN = {"user": [7, 12345678], "item": ["a", "b"], "city": ["Köln", None], "age": [1234.5, 2], "y": [1, 0]}
CSV = "user,item,city,age,y\n7,a,Köln,1234.5,1\n12345678,b,,2,0\n"


def settings(path):
    return {
        "data": {"train": str(path), "label": "y"},
        "user": {"id": "user", "features": {"city": "category", "age": "number"}},
        "item": {"id": "item"},
        "output": str(path.parent / "run"),
    }


def write(path, content, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str | bytes):
        content = content.encode() if isinstance(content, str) else content
        path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    else:
        pq.write_table(pa.table(content), path, **options)
    return path


def values_of(config, tables):
    read = [read_values(config, {}, rows) | {"y": read_labels(config, rows)} for rows in tables]
    return repr(pa.concat_tables(map(pa.table, read)).to_pylist())


def read(path, *overrides):
    config = load_config(settings(path), overrides)
    columns = input_columns(config) + target_columns(config)
    files = find_sources(config).parts["train"]
    return values_of(config, [rows for file in files for rows in read_file(file, columns, config)])


def twin(tmp_path, *overrides, **columns):
    return values_of(load_config(settings(tmp_path), overrides), [pa.table(CLEAN | columns)])


@pytest.mark.parametrize(
    ("name", "content", "overrides"),
    [
        ("spaces.csv", CSV.replace(",,", ",NULL,").replace(",", " , "), []),
        ("excel.csv", "\ufeffsep=;\r\n" + CSV.replace(",", ";").replace("\n", "\r\n"), []),
        ("padded.csv", ",,,,,,\n\n" + CSV.replace("\n", ",,\n") + ",,,,,,\n,,\n", []),
        ("index.csv", pd.DataFrame(CLEAN).to_csv(na_rep="nan"), []),
        ("doubles.csv", CSV.replace("12345678", "1.2345678E7").replace("7,a", "7.0,a"), []),
        ("unicode.txt", CSV.replace(",", "\t").encode("utf-16"), ["encoding=utf-16", "separator=tab"]),
        ("de.csv", CSV.replace(",", ";").replace("1234.5", "1.234,5"), ["separator=;", "decimal=,"]),
        ("en.csv", CSV.replace("1234.5", '"1,234.50"'), ["decimal=."]),
        ("000000_0", CSV.replace(",,", ",\\N,").replace(",", "\x01"), ["separator=\\x01"]),
        ("000000000000.gz", CSV, []),
        ("000001_0", CLEAN, []),
        ("spaces.parquet", {f" {name}": values for name, values in CLEAN.items()}, []),
    ],
    ids=lambda it: it if isinstance(it, str) and len(it) < 20 else "",
)
def test_a_file_equals_its_clean_twin(tmp_path, name, content, overrides):
    assert read(write(tmp_path / name, content), *(f"data.{it}" for it in overrides)) == twin(tmp_path)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", CSV.replace("12345678", "1.23457E+15"), r"column 'user'.*1.23457E\+15.*as text"),
        ("a.csv", CSV.replace("1234.5", '"1,234"'), "column 'age'.*'1,234'.*set data.decimal=,"),
        ("a.csv", CSV.replace(",", ";").replace(".", ","), "set data.separator=';'"),
        ("a.csv", CSV.replace(",", "\t"), "set data.separator=tab"),
        ("a.csv", CSV.encode("cp1252"), "set data.encoding"),
        ("a.csv", CSV.encode("utf-16"), "set data.encoding"),
        ("a.csv", CSV.split("\n", 1)[1], "needs a header"),
        ("a.csv", CSV + "1,c,d", "row 4 has 3 cells"),
        ("a.csv", CSV.replace("Köln", r'"12\" single"'), "'city'.*set data.quoted=backslash"),
        ("a.csv", CSV.replace("Köln", r'"a \"b\", c"'), "set data.quoted=backslash"),
        ("a.json", '{"user": 1}\n{"user": 2}\n', "convert .json files"),
        ("a.jsonl.gz", '{"user": 1}\n', "convert .jsonl files"),
        ("000000000000", '{"user": 1, "y": 0}\n', "seems to be JSON"),
        ("a.xlsx", b"PK\x03\x04", "convert .xlsx files"),
    ],
    ids=range(14),
)
def test_a_file_that_cannot_be_trusted_is_named_with_a_hint(tmp_path, name, content, message):
    write(tmp_path / "log/good.parquet", CLEAN)
    write(tmp_path / "log" / name, content)
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(tmp_path / "log")


def test_sparks_escaped_quotes(tmp_path):
    path = write(tmp_path / "a.csv", CSV.replace("Köln", r'"a \"b\", c"'))
    assert read(path, "data.quoted=backslash") == twin(tmp_path, city=['a "b", c', None])


def test_what_lies_beside_the_parts_is_ignored(tmp_path):
    notes = {
        "schema.json": json.dumps([{"a": 1}, {"b": 2}], indent=1),
        "q.csv.metadata": "x",
        "~$a.xlsx": "x",
    }
    for name, content in {"b.csv": CSV, "a.csv.gz": "", "c.csv": CSV.split()[0], **notes}.items():
        write(tmp_path / "log" / name, content)
    assert read(tmp_path / "log") == twin(tmp_path)


def test_links_are_followed_once_and_a_broken_one_stops(tmp_path):
    rows = pa.table(CLEAN)
    write(tmp_path / "elsewhere/day/a.parquet", rows[:1])
    (tmp_path / "real").mkdir()
    links = {"log": "real", "real/a": "elsewhere/day", "real/loop": "real", "real/b.parquet": "b.parquet"}
    for link, target in links.items():
        (tmp_path / link).symlink_to(tmp_path / target)
    with pytest.raises(InputError, match=r"Cannot read .*b\.parquet"):
        read(tmp_path / "log")
    write(tmp_path / "b.parquet", rows[1:])
    assert read(tmp_path / "log") == read(tmp_path / "real") == twin(tmp_path)
    versions = find_sources(config := load_config(settings(tmp_path / "log"))).versions
    write(tmp_path / "b.parquet", rows)
    assert find_sources(config).versions != versions


def test_the_case_of_a_name_may_differ_between_files(tmp_path):
    write(tmp_path / "log/a.csv", "USER,ITEM,City,AGE,Y\n" + CSV.split()[1])
    write(tmp_path / "log/b.parquet", pa.table(CLEAN)[1:])
    assert read(tmp_path / "log") == twin(tmp_path)
    mixed, clean = (prepared_for(settings(it))[1] for it in (tmp_path / "log", write(tmp_path / "a", CLEAN)))
    assert (records_of(mixed).matrix == records_of(clean).matrix).all()
    write(tmp_path / "log/b.parquet", pa.table(CLEAN | {"City": ["x", "y"]})[1:])
    assert read(tmp_path / "log") == twin(tmp_path, city=[None, None])


def test_fields_of_structs_are_columns_in_training_and_scoring(tmp_path):
    rows = [
        {
            "who": {"id": row % 9, "home": {"city": "abc"[row % 3]} if row % 4 else None},
            "events": [{"item": row % 5, "at": 1}] * (row % 3),
            "item": row % 7,
            "y": row % 2,
        }
        for row in range(200)
    ]
    flat = pa.Table.from_pylist(rows).flatten().flatten()
    flat = flat.append_column("events.item", [[[it["item"] for it in row["events"]] for row in rows]])
    path = write(tmp_path / "log.parquet", pa.Table.from_pylist(rows))
    user = "user={id: who.id, features: {who.home.city: category, events.item: sequence}}"
    assert read(path, user) == read(write(tmp_path / "flat.parquet", flat), user)
    distrec.train(settings(path), user, "train.epochs=1", quiet=True)
    distrec.predict(tmp_path / "run", path, tmp_path / "scores.parquet", quiet=True)
    scored, model = pq.read_table(tmp_path / "scores.parquet"), distrec.load(tmp_path / "run")
    assert scored["who.id"].equals(flat["who.id"])
    assert scored["score"].to_pylist() == model.predict(pq.read_table(path)).tolist()
    assert scored["score"].to_pylist() == model.predict(flat).tolist()


@pytest.mark.parametrize("index", [pd.RangeIndex(10, 16, 2, name="user"), pd.Index([9, 1, 4], name="user")])
def test_a_pandas_index_is_a_column(tmp_path, index):
    pd.DataFrame({"city": pd.Categorical(["b", None, "a"])}, index).to_parquet(
        tmp_path / "u", row_group_size=1
    )
    config = load_config(settings(tmp_path))
    (file,) = find_files([str(tmp_path / "u")], config.data)
    rows = pa.concat_tables(read_file(file, ["user", "city"], config, [1, 2]))
    assert rows.to_pydict() == {"user": list(index[1:]), "city": [None, "a"]}


def test_int96_timestamps_keep_their_value_in_any_year(tmp_path):
    seconds = [1_650_844_800, 253_402_214_400]
    rows = CLEAN | {"age": pa.array(seconds, pa.timestamp("s"))}
    path = write(tmp_path / "a.parquet", rows, use_deprecated_int96_timestamps=True, store_schema=False)
    assert read(path) == twin(tmp_path, age=seconds)


@pytest.mark.parametrize(
    ("key", "folder", "stored"), [("hour", "07", 7), ("dt", "2027-01-01", np.datetime64("2027-01-01"))]
)
def test_one_hive_folder_is_the_column_that_was_stored(tmp_path, key, folder, stored):
    path, feature = (
        write(tmp_path / f"log/{key}={folder}/a.parquet", CLEAN),
        f"context.features.{key}=category",
    )
    expected = twin(tmp_path, feature, **{key: np.array([stored] * 2)})
    assert read(tmp_path / "log", feature) == read(path.parent, feature) == read(path, feature) == expected


def test_a_feature_that_some_files_lack_is_missing_there_and_said_so(tmp_path):
    rows, notes = pa.table(CLEAN), []
    write(
        tmp_path / "log/a.parquet", rows[:1].drop_columns(["age", "city"]).append_column("city", pa.nulls(1))
    )
    write(tmp_path / "log/b.parquet", CLEAN)
    clean = pa.concat_tables([pa.table(CLEAN | {"age": [None, 2.0], "city": [None, "x"]})[:1], rows])
    assert read(tmp_path / "log") == read(write(tmp_path / "clean.parquet", clean))
    config, progress = load_config(settings(tmp_path / "log")), Progress()
    progress.note = notes.append
    InputScan(config, find_sources(config).parts, PreparedPaths(tmp_path), map_in_threads, progress)
    assert notes == ["'age' is missing from 1 of 2 train files."]
    with pytest.raises(InputError, match=r"no column 'citty'\. Did you mean 'city'"):
        read(tmp_path / "log", "item.features.citty=category")


def split_of(folder, *times):
    """Each part's rows, of a log with these times in each file."""
    row = 0
    for number, own in enumerate(times):
        rows = np.arange(row, row := row + len(own))
        write(
            folder / f"{number:03}.parquet",
            {"user": rows, "item": rows, "y": rows % 2, "w": rows + 1, "t": own},
        )
    prepared = prepared_for(settings(folder), "user.features={}", "data.time=t", "data.weight=w")[1]
    return {part: records_of(prepared, part).weights.tolist() for part in prepared.parts}


def test_files_in_different_units_of_time_are_split_alike(tmp_path):
    days = pd.Series(pd.date_range("2022-04-01", periods=60, unit="s")).sample(frac=1, random_state=0)
    seconds = days.astype("int64")
    forms = [
        days,
        days.dt.strftime("%Y%m%d").astype(int),
        days.astype(str),
        seconds,
        seconds * 1000,
        seconds * 10**9,
    ]
    files = [pa.array(form)[10 * number :][:10] for number, form in enumerate(forms)]
    assert split_of(tmp_path / "mixed", *files) == split_of(tmp_path / "clean", pa.array(days))


def test_many_tiny_files_equal_one_even_as_a_count_passes_a_date(tmp_path):
    counts = 20220425 + (np.arange(200) - 101) * 100_150
    assert split_of(tmp_path / "many", *np.split(counts, 100)) == split_of(tmp_path / "one", np.arange(200))


@pytest.mark.parametrize(("date", "count"), [(20220425, 30_000_000), (1_650_844_800_000, 10**11)])
def test_a_count_that_would_be_put_out_of_order_is_refused(tmp_path, date, count):
    with pytest.raises(
        InputError, match=f"{date}, which reads as a date, in row 1 of .*000.* {count}, which"
    ):
        split_of(tmp_path / "log", [date] * 10, [count] * 10)


@pytest.mark.parametrize(
    "folder",
    [
        "dt=2027-01-{:02}",
        "dt=202701{:02}/hour=03",
        "year=2027/month=1/day={}",
        "v=2/ds=2027-01-{:02} 00%3A00",
    ],
)
def test_dates_choose_hive_folders(tmp_path, folder):
    days = {
        str(write(tmp_path / "log" / folder.format(day) / "a.parquet", CLEAN)): day for day in (1, 2, 9, 10)
    }

    def chosen(dates):
        config = load_config(settings(tmp_path / "log"), [f"data.dates={dates}"])
        return sorted(days[file.path] for file in find_sources(config).parts["train"])

    assert chosen("2027-01-02..2027-01-09") == [2, 9]
    assert chosen("2027-01-09..") == [9, 10]
    assert chosen("..20270102") == [1, 2]
    assert chosen("2027-01-10") == [10]
    with pytest.raises(InputError, match="hold 2027-01-01 to 2027-01-10, and none of those days"):
        chosen("2027-02-01..")


def test_dates_that_cannot_be_applied_are_refused(tmp_path):
    path = write(tmp_path / "log/dt=2027-13-01/a.parquet", CLEAN)
    with pytest.raises(InputError, match=r"needs folders such as dt=2027-01-01/, and .*a\.parquet"):
        read(path, "data.dates=2027-01-01..")
    for dates in ("..", "2027-01-02..2027-01-01", "yesterday", "2027-02-30"):
        with pytest.raises(InputError, match=r"data\.dates: expected a day or a range"):
            read(path, f"data.dates={dates}")


def test_a_wrong_dialect_names_its_key(tmp_path):
    for key, value in {"separator": "::", "encoding": "ansi-ish", "decimal": ";"}.items():
        with pytest.raises(InputError, match=rf"data\.{key}"):
            read(tmp_path, f"data.{key}={value}")
