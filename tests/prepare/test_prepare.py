import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from feeds import feed, feed_config
from logs import make_rows, prepared_for, records_of, settings_for

from distrec import InputError
from distrec.config import load_config, with_settings
from distrec.features.layout import UNKNOWN
from distrec.prepare import encode as encoding
from distrec.prepare.sources import find_sources
from distrec.progress import Progress
from distrec.shards import rows as shards
from distrec.tasks import pipeline
from distrec.tasks.settings import with_model_defaults

ROWS = make_rows(3000)


def write(path, rows, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(rows, path, **options)


def prepare(folder, rows=ROWS, *overrides):
    write(folder / "train.parquet", rows)
    return prepared_for(settings_for(folder), *overrides)[1]


def replaced(rows, name, values):
    return rows.set_column(rows.schema.get_field_index(name), name, pa.array(values))


def assert_same(one, other):
    assert one.layout == other.layout
    assert one.parts.keys() == other.parts.keys()
    for part in one.parts:
        assert (records_of(one, part).matrix == records_of(other, part).matrix).all()


def test_files_tasks_and_spills_do_not_change_the_result(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "task_rows", lambda rows, width: 700)
    whole = prepare(tmp_path)
    monkeypatch.setattr("distrec.prepare.scan.task_rows", lambda rows, width: 400)
    monkeypatch.setattr(encoding, "SPILL_BYTES", 1000)
    write(tmp_path / "parts/00.parquet", ROWS[:0])
    for number, (start, stop) in enumerate([(0, 1), (1, 1300), (1300, 3000)], 1):
        part = ROWS[start:stop].select(ROWS.column_names[:: (-1) ** number])
        part = replaced(part, "genre", part["genre"].cast([pa.int8(), pa.float64(), pa.string()][number - 1]))
        write(tmp_path / f"parts/0{number}.parquet", part, row_group_size=250)
    write(tmp_path / "parts/_temporary/0/part.parquet", ROWS)
    for name in ("_SUCCESS", ".01.parquet.crc"):
        (tmp_path / "parts" / name).write_text("x")
    assert len({block.path for block in whole.parts["train"]}) > 1
    assert_same(whole, prepared_for(settings_for(tmp_path), f"data.train={tmp_path}/parts")[1])
    assert_same(whole, prepared_for(settings_for(tmp_path), f"data.train={tmp_path}/parts/*")[1])


@pytest.mark.parametrize(
    ("name", "options"),
    [("log.csv", {"encoding": "utf-8-sig", "lineterminator": "\r\n"}), ("log.tsv.gz", {"sep": "\t"})],
)
def test_text_files_give_the_same_as_parquet(tmp_path, name, options):
    rows = ROWS
    for column in ("topics", "words"):
        rows = replaced(
            rows, column, [",".join(map(str, it)) if it else None for it in rows[column].to_pylist()]
        )
    separators = ("user.features.topics={kind: set, separator: ','}", "item.features.words.separator=','")
    rows.to_pandas().astype({"click": bool}).to_csv(tmp_path / name, index=False, **options)
    text = prepared_for(settings_for(tmp_path), f"data.train={tmp_path / name}", *separators)[1]
    assert_same(prepare(tmp_path, rows, *separators), text)


def test_hive_folders_are_a_column(tmp_path):
    rows = ROWS.sort_by("genre")
    for genre in range(6):
        part = rows.filter(pa.compute.equal(rows["genre"], genre)).drop_columns("genre")
        write(tmp_path / f"hive/genre={genre}/part.parquet", part)
    assert_same(
        prepare(tmp_path, rows), prepared_for(settings_for(tmp_path), f"data.train={tmp_path}/hive")[1]
    )


def test_a_side_table_gives_the_same_as_columns_of_the_log(tmp_path):
    users = pd.DataFrame({"user": np.unique(ROWS["user"])[5:]})
    users = users.assign(country=[f"c{it % 7}" for it in users.user], age=users.user % 50)
    log = ROWS.drop_columns(["country", "age"])
    joined = pa.Table.from_pandas(log.select(["user"]).to_pandas().merge(users, how="left"))
    flat = prepare(
        tmp_path, log.append_column("country", joined["country"]).append_column("age", joined["age"])
    )
    pd.concat([users, users[:3]]).astype({"user": float}).to_csv(tmp_path / "users.csv", index=False)
    assert_same(flat, prepare(tmp_path, log, f"user.table={tmp_path}/users.csv"))


def test_a_side_table_that_contradicts_itself_is_refused(tmp_path):
    write(tmp_path / "users.parquet", pa.table({"user": ["a", "b", "a"], "age": [1, 2, 3]}))
    with pytest.raises(InputError, match=r"users\.parquet: user a has two rows that differ"):
        prepare(tmp_path, ROWS, f"user.table={tmp_path}/users.parquet")


def test_the_latest_rows_are_held_out_and_never_fitted_on(tmp_path):
    order = np.random.default_rng(0).permutation(3000)
    rows = replaced(replaced(ROWS, "time", order), "weight", order + 1.0)
    rows = replaced(rows, "country", np.where(order >= 2400, "future", "past"))
    prepared = prepare(tmp_path, rows, "data.time=time", "data.weight=weight")
    for part, times in {"train": range(2400), "valid": range(2400, 2700), "test": range(2700, 3000)}.items():
        records = records_of(prepared, part)
        assert sorted(records.weights - 1) == list(times)
        assert set(records.codes[:, 2] == UNKNOWN) == {part != "train"}


@pytest.mark.parametrize(
    ("overrides", "sizes"),
    [
        ([], (2400, 300, 300)),
        (["data.time=time", "data.holdout_max_rows=100"], (2800, 100, 100)),
        (["data.valid=none"], (2700, 0, 300)),
        (["data.valid=none", "data.test=none"], (3000, 0, 0)),
    ],
)
def test_each_row_is_in_one_part(tmp_path, overrides, sizes):
    prepared = prepare(
        tmp_path, replaced(ROWS, "weight", np.arange(3000.0)), "data.weight=weight", *overrides
    )
    assert tuple(map(prepared.rows, ("train", "valid", "test"))) == sizes
    assert sorted(np.concatenate([records_of(prepared, part).weights for part in prepared.parts])) == list(
        range(3000)
    )


def test_a_log_sorted_by_label_is_shuffled(tmp_path):
    labels = records_of(prepare(tmp_path, ROWS.sort_by("click"))).labels
    assert abs(labels[:1200].mean() - labels[1200:].mean()) < 0.08


def test_occurrences_count_the_training_rows_of_each_table_row(tmp_path):
    prepared = prepare(tmp_path)
    codes, fields = records_of(prepared).codes, {field.name: field for field in prepared.layout.fields}
    for name, counts in prepared.occurrences().items():
        used = codes[:, fields[name].slots]
        assert (counts == np.bincount(used[used > UNKNOWN], minlength=fields[name].size)).all()


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("click", 2, "'click' must be 0 or 1.* 2 rows are not. The first is 2, in row 11 of .*train.parquet"),
        ("click", None, "2 rows are not. The first is null"),
        ("weight", -1.0, "'weight' must be a finite number, zero or more.*The first is -1"),
        ("time", None, "'time' must be given"),
    ],
)
def test_wrong_targets_are_counted_and_named(tmp_path, column, value, message):
    values = ROWS[column].to_pylist()
    values[10] = values[2999] = value
    with pytest.raises(InputError, match=message):
        prepare(tmp_path, replaced(ROWS, column, values), "data.weight=weight", "data.time=time")


def test_unusable_files_are_named(tmp_path):
    with pytest.raises(InputError, match=r"no rows in .*train\.parquet"):
        prepare(tmp_path, ROWS[:0])
    with pytest.raises(InputError, match="is 0 in every training row"):
        prepare(tmp_path, replaced(ROWS, "click", [0] * 3000))
    with pytest.raises(InputError, match=r"in both data\.train and data\.test"):
        prepare(tmp_path, ROWS, f"data.test={tmp_path}")
    (tmp_path / "cut.parquet").write_bytes((tmp_path / "train.parquet").read_bytes()[:5000])
    with pytest.raises(InputError, match=r"Cannot read .*cut\.parquet"):
        prepare(tmp_path, ROWS, f"data.train={tmp_path}")
    (tmp_path / "log.csv").write_text("user;item;click\n1;2;0\n")
    with pytest.raises(InputError, match=r"set data\.separator"):
        prepare(tmp_path, ROWS, f"data.train={tmp_path}/log.csv")


def test_no_data_file_in_a_folder_is_passed_over(tmp_path):
    for number, name in enumerate(["a.parquet", "b.parquet.gzip", "c.snappy", "d"]):
        write(tmp_path / "log" / name, ROWS[750 * number :][:750])
    write(tmp_path / "log/empty.parquet", pa.table({}))
    write(tmp_path / "log/run/checkpoints/0", ROWS)
    record = '{"written_by": "distrec"}'
    for name, text in {"README": "x", "e.csv": "", "dt_$folder$": "x", "run/run.json": record}.items():
        (tmp_path / "log" / name).write_text(text)
    folder = f"data.train={tmp_path}/log"
    assert_same(prepare(tmp_path), prepare(tmp_path, ROWS, folder))
    (tmp_path / "log/f.avro").write_text("more rows, in another format")
    with pytest.raises(InputError, match=r"Cannot read .*f\.avro"):
        prepare(tmp_path, ROWS, folder)
    write(tmp_path / "log/_delta_log/0.json", ROWS)
    with pytest.raises(InputError, match="Delta table"):
        prepare(tmp_path, ROWS, folder)


@pytest.mark.parametrize("closing", ['12" single', "plain"])
def test_a_stray_quote_does_not_swallow_rows(tmp_path, closing):
    titles = ["plain"] * 30
    titles[3], titles[20] = '"Heroes', closing
    lines = [f"{row}\t{row}\t{row % 2}\t{title}\n" for row, title in enumerate(titles)]
    (tmp_path / "log.tsv").write_text("user\titem\tclick\ttitle\n" + "".join(lines) + "  \n")
    bare = (
        f"data.train={tmp_path}/log.tsv",
        "user.features={}",
        "item.features={}",
        "context={}",
        "crosses=[]",
    )
    with pytest.raises(InputError, match=r"a cell of 'title' opens a quote.*data\.quoted=false"):
        prepare(tmp_path, ROWS, *bare)
    assert (
        sum(map(prepare(tmp_path, ROWS, *bare, "data.quoted=false").rows, ("train", "valid", "test"))) == 30
    )
    pd.DataFrame({"user": 1, "item": 2, "click": [0, 1] * 15, "title": 'two "good"\nlines'}).to_csv(
        tmp_path / "log.tsv", sep="\t"
    )
    assert prepare(tmp_path, ROWS, *bare).rows("train") == 24


def test_ids_that_cannot_be_right_are_refused(tmp_path):
    with pytest.raises(InputError, match="column 'user' holds IDs as floats too large"):
        prepare(tmp_path, replaced(ROWS, "user", [2.0**60] * 3000))
    write(tmp_path / "users.parquet", pa.table({"user": ["a", "b"], "age": [1, 2]}))
    with pytest.raises(InputError, match="none of the training rows' user values"):
        prepare(tmp_path, ROWS, f"user.table={tmp_path}/users.parquet")


@pytest.mark.parametrize("time", ["time", None])
def test_what_tasks_send_back_does_not_grow_with_the_rows(tmp_path, monkeypatch, time):
    monkeypatch.setattr("distrec.prepare.scan.MIN_CHUNKS", 2)
    monkeypatch.setattr("distrec.prepare.scan.CHUNKS_PER_CPU", 0)
    received = {}
    for count in (250_000, 1_000_000):
        feed(count, 0, 10).to_parquet(tmp_path / "log.parquet", row_group_size=50_000)
        config = load_config(feed_config(tmp_path, feed(1, 0, 1), timed=time), ["data.holdout_max_rows=5000"])
        config = with_model_defaults(with_settings(config, {"data.train": str(tmp_path / "log.parquet")}))

        def counting(task, items, count=count):
            for result in map(task, items):
                received[count] = received.get(count, 0) + len(pickle.dumps(result))
                yield result

        prepared = pipeline.prepare(config, find_sources(config), f"{tmp_path}/{count}", counting, Progress())
        assert (prepared.rows("train"), prepared.rows("test")) == (count - 10_000, 5000)
    assert received[1_000_000] < 1.15 * received[250_000]
