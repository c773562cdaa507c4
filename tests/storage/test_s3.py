"""Runs whose every path is on a real S3 server."""

import gc
import os
import pickle
import re
import tempfile
import time
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from logs import epoch_batches, make_rows, on_s3, prepared_for, settings_for, write_log
from s3_server import KEYS
from tastes import QUICK, write_tastes
from test_table_formats import MARKS, rows_in, write_delta

import distrec
from distrec import storage
from distrec.cli import main
from distrec.config import load_config
from distrec.readers.chunks import read_file
from distrec.readers.files import find_files
from distrec.readers.listing import list_files
from distrec.shards import batches
from distrec.shards import rows as shards
from distrec.storage import locks, uploads
from distrec.storage import s3 as s3_client

BRIEF = ("train.epochs=2", "train.batch_size=2000", "train.checkpoint_every=0")


@pytest.fixture
def bucket(s3):
    yield s3.new_bucket()
    vars(s3).pop("fault", None)


@pytest.fixture
def local(tmp_path):
    config = write_log(tmp_path)
    distrec.train(config, *BRIEF, quiet=True)
    return config


def assert_same_model(local, remote):
    rows = pq.read_table(local["data"]["test"])
    assert (distrec.load(remote["output"]).predict(rows) == distrec.load(local["output"]).predict(rows)).all()


def read_parquet(path):
    with storage.open_file(path) as file:
        return pq.read_table(file)


def test_a_run_on_s3_equals_one_on_disk_and_saves_no_credential(local, bucket, tmp_path, capsys):
    remote = on_s3(local, bucket) | {"output": f"{bucket}/runs/[first]"}
    distrec.train(remote, *BRIEF)
    assert_same_model(local, remote)
    distrec.predict(remote["output"], f"{bucket}/te*.parquet", f"{bucket}/scores")
    expected = distrec.load(local["output"]).predict(pq.read_table(local["data"]["test"]))
    assert (read_parquet(f"{bucket}/scores/part-00000.parquet")["score"].to_numpy() == expected).all()
    assert storage.names_in(remote["output"]) == storage.names_in(local["output"])

    storage.copy(bucket, f"{tmp_path}/copy")
    written = [path.read_bytes() for path in (tmp_path / "copy").rglob("*") if path.is_file()]
    for secret in KEYS.values():
        assert not any(secret.encode() in it for it in (*written, str(capsys.readouterr()).encode()))


def test_a_warm_start_on_s3_equals_one_on_disk(local, bucket, tmp_path):
    scores = []
    for config in (local, on_s3(local, bucket)):
        first, data = config["output"], config["data"]
        distrec.train(config, "train.epochs=1", "data.valid=none", "data.test=", overwrite=True, quiet=True)
        warm = (
            f"train.warm_start={first}",
            f"data.train={data['valid']}",
            "data.valid=none",
            f"output={first}-next",
        )
        assert distrec.train(config, *warm, quiet=True)["warm_start"]["earlier_rows"] == 6000
        scores.append(distrec.load(f"{first}-next").predict(pq.read_table(local["data"]["test"])))
    assert scores[0].tolist() == scores[1].tolist()


def test_ranking_with_side_tables_on_s3(bucket, tmp_path, monkeypatch):
    local = write_tastes(tmp_path)
    remote = on_s3(local, bucket)
    for config in (local, remote):
        distrec.train(config, *QUICK, quiet=True)
    distrec.recommend(remote["output"], f"{bucket}/top.parquet", 5, quiet=True)
    assert (
        read_parquet(f"{bucket}/top.parquet").to_pylist()
        == distrec.load(local["output"]).recommend(k=5).to_pylist()
    )

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    models, cache = (
        [distrec.load(remote["output"]) for _ in range(2)],
        Path(tmp_path, f"distrec-models-{os.getuid()}"),
    )
    for copies in (1, 1, 0):
        gc.collect()
        assert len(list(cache.iterdir())) == copies
        del models[:1]


@pytest.mark.parametrize("fault", ["drop", 503])
def test_an_outage_of_a_few_seconds_is_survived(s3, local, bucket, fault):
    remote, began, failed = on_s3(local, bucket), [], []

    def outage(method, path):
        if "state-2" in path and not began:
            began.append(time.monotonic())
        if began and time.monotonic() < began[0] + 3:
            failed.append(path)
            return fault

    s3.fault = outage
    distrec.train(remote, *BRIEF, quiet=True)
    assert len(failed) > 1
    assert_same_model(local, remote)


def test_a_refusal_is_one_message_and_spares_the_checkpoint(s3, local, bucket, capsys):
    remote = on_s3(local, bucket)
    storage.write_json(f"{bucket}/config.yaml", remote)
    s3.fault = lambda method, path: 403 if method == "PUT" and "state-2-2" in path and "/1/" in path else None
    with pytest.raises(SystemExit, match="1"):
        main(["train", f"{bucket}/config.yaml", *BRIEF])
    assert f"Error: S3 refuses put_object on {bucket}/run/checkpoints/state-2-2" in capsys.readouterr().err
    del s3.fault
    distrec.train(remote, *BRIEF)
    assert "Resuming after step 1 of epoch 2" in capsys.readouterr().err
    assert_same_model(local, remote)


def test_data_that_may_not_be_read_is_named_at_once(s3, tmp_path, bucket):
    remote, refused = on_s3(write_log(tmp_path), bucket), []
    s3.fault = lambda method, path: refused.append(path) or 403
    with pytest.raises(distrec.InputError, match=f"Cannot read {bucket}/train.parquet: S3 refuses"):
        distrec.train(remote, quiet=True)
    assert len(refused) == 1


@pytest.mark.parametrize("refused", ["HEAD", "GET"])
def test_a_refused_log_exits_with_1(s3, local, bucket, capsys, refused):
    remote = on_s3(local, bucket)
    storage.write_json(f"{bucket}/config.yaml", remote)
    s3.fault = lambda method, path: 403 if method == refused and path.endswith(".parquet") else None
    for arguments in (
        ["train", f"{bucket}/config.yaml"],
        ["predict", local["output"], remote["data"]["test"], f"{bucket}/scores"],
    ):
        with pytest.raises(SystemExit, match="1"):
            main(arguments)
        assert re.fullmatch(f"Error: Cannot read {bucket}/.*S3 refuses.*\n", capsys.readouterr().err)


def test_a_delta_table_on_s3_is_the_one_on_disk(bucket, tmp_path):
    storage.copy(str(write_delta(tmp_path / "table")), f"{bucket}/lake/table")
    for part in ("", "/dt=2027-01-02", "/*01/*/*.parquet"):
        assert rows_in(f"{bucket}/lake/table{part}") == rows_in(f"{tmp_path}/table{part}")


@pytest.mark.parametrize("name", MARKS)
def test_other_table_formats_on_s3_are_refused_in_few_requests(s3, bucket, name):
    for file in (MARKS[name], *(f"data/dt={day}/a.parquet" for day in range(30))):
        storage.write_bytes(f"{bucket}/lake/table/{file}", b"{}")
    requests = []
    s3.fault = lambda method, path: requests.append(path)
    for path in ("", "/table/data", "/table/data/dt=3/a.parquet"):
        requests.clear()
        with pytest.raises(distrec.InputError, match=f"lake/table is an? {name}"):
            rows_in(f"{bucket}/lake{path}")
        assert len(requests) <= 8


def test_a_folder_on_s3_is_read_though_those_above_it_may_not_be_listed(s3, local, bucket):
    for day in range(12):
        storage.copy(local["data"]["test"], f"{bucket}/team/log/part-{day}.parquet")
    s3.fault = lambda method, path: 403 if "list-type" in path and "log" not in path else None
    expected = [f"{bucket}/team/log/part-{day}.parquet" for day in range(12)]
    assert list(list_files(f"{bucket}/team/log")) == list(list_files(f"{bucket}/team/log/p*")) == expected


def test_a_file_that_is_replaced_on_s3_is_named(local, bucket):
    config = load_config(on_s3(local, bucket))
    (file,) = find_files(config.data.train, config.data)
    storage.copy(local["data"]["test"], file.path)
    with pytest.raises(distrec.InputError, match=f"{file.path} was changed"):
        list(read_file(file, ["user"], config))


def test_a_set_on_s3_is_replaced_unless_it_was_edited(bucket):
    for rows in (200, 100):
        config = distrec.generate(f"{bucket}/set", rows)
    assert read_parquet(f"{bucket}/set/clicks/part-00000.parquet").num_rows == 100
    storage.write_bytes(config, storage.read_bytes(config) + b"# mine")
    with pytest.raises(distrec.InputError, match="was changed"):
        distrec.generate(f"{bucket}/set")


def test_scores_appear_whole_or_not_at_all(local, bucket, tmp_path):
    rows = pq.read_table(local["data"]["test"])
    (tmp_path / "rows").mkdir()
    pq.write_table(rows, tmp_path / "rows/a.parquet")
    pq.write_table(rows.drop_columns("age").append_column("age", rows["title"]), tmp_path / "rows/b.parquet")
    for output in ("scores", "scores.parquet"):
        with pytest.raises(distrec.InputError, match="must hold numbers"):
            distrec.predict(local["output"], tmp_path / "rows", f"{bucket}/{output}", quiet=True)
    assert storage.names_in(bucket) == []


def test_one_job_at_a_time_holds_an_output(local, bucket, monkeypatch):
    monkeypatch.setattr(locks, "SECONDS_BETWEEN_RENEWALS", 0.2)
    monkeypatch.setattr(locks, "SECONDS_TO_LAPSE", 1.5)
    remote = on_s3(local, bucket)
    with (
        storage.exclusive(remote["output"], print),
        pytest.raises(distrec.InputError, match="Another run is using"),
    ):
        distrec.train(remote, *BRIEF, quiet=True)

    monkeypatch.setattr(locks, "SECONDS_BETWEEN_RENEWALS", 3600)  # As if the holder had died, or were frozen.
    with storage.exclusive(remote["output"], print) as stale:
        stale.confirm()
        with storage.exclusive(remote["output"], print) as successor:
            successor.confirm()
            with pytest.raises(distrec.InputError, match="Another job has taken over"):
                stale.confirm()
    assert storage.names_in(remote["output"]) == []


def test_a_job_that_lost_its_lock_commits_nothing_more(s3, local, bucket):
    remote = on_s3(local, bucket)

    def take_over(method, path):
        if "state-2-2" in path:
            del s3.fault
            storage.write_bytes(f"{remote['output']}/{locks.LEASE}", b"another job")

    s3.fault = take_over
    with pytest.raises(distrec.InputError, match="Another job has taken over"):
        distrec.train(remote, *BRIEF, quiet=True)
    assert storage.read_json(f"{remote['output']}/checkpoints/latest.json")["position"]["step"] == 1
    assert storage.read_bytes(f"{remote['output']}/{locks.LEASE}") == b"another job"


@pytest.mark.parametrize("path", ["s3://id:very/secret@bucket/log", "https://me:secret@host/log"])
def test_credentials_in_a_path_are_refused_without_being_shown(tmp_path, path):
    with pytest.raises(distrec.InputError, match="holds credentials") as raised:
        distrec.train(write_log(tmp_path), f"data.train={path}")
    assert "secret" not in str(raised.value)


@pytest.fixture
def fetched(monkeypatch):
    """The bytes of each answer to a GET, by the key."""
    sizes, original = defaultdict(int), s3_client._S3._call_s3

    async def call(self, method, *arguments, **request):
        answer = await original(self, method, *arguments, **request)
        if method == "get_object":
            sizes[request["Key"]] += answer["ContentLength"]
        return answer

    monkeypatch.setattr(s3_client._S3, "_call_s3", call)
    return sizes


def test_an_epoch_fetches_its_shards_about_once(bucket, fetched, tmp_path, monkeypatch):
    pq.write_table(make_rows(100_000), tmp_path / "train.parquet")
    monkeypatch.setattr(
        shards.ShardPlan, "plan", lambda rows, width, by_user: shards.ShardPlan(1, 128, width, by_user)
    )
    monkeypatch.setattr(batches, "READ_BYTES", 1 << 17)  # As many blocks and reads as a large log has.
    _, prepared = prepared_for(on_s3(settings_for(tmp_path), bucket))
    plan = batches.BatchPlan(prepared.parts["train"], prepared.layout, 1024, 0)
    fetched.clear()
    assert sum(np.count_nonzero(rows.weights) for rows in epoch_batches(plan)) == 80_000
    stored = sum(storage.files_under(f"{prepared.folder}/train").values())
    assert 0.9 * stored < sum(fetched.values()) < 1.2 * stored


def test_one_column_of_an_input_fetches_little_else(bucket, fetched, tmp_path):
    random = np.random.default_rng(0)
    rows = pa.table({f"c{number}": random.random(300_000) for number in range(8)})
    pq.write_table(rows, tmp_path / "wide.parquet", row_group_size=50_000, use_dictionary=False)
    storage.copy(f"{tmp_path}/wide.parquet", f"{bucket}/wide.parquet")
    config = load_config(settings_for(tmp_path))
    (file,) = find_files([f"{bucket}/wide.parquet"], config.data)
    assert pa.concat_tables(read_file(file, ["c3"], config)) == rows.select(["c3"])
    assert fetched["wide.parquet"] < 1.1 * rows["c3"].nbytes


def test_a_large_file_goes_up_in_parts_and_appears_whole_or_not_at_all(s3, bucket, monkeypatch):
    monkeypatch.setattr(uploads, "PART_BYTES", 5 << 20)
    content = np.random.default_rng(0).bytes(23 << 20)
    storage.write_bytes(f"{bucket}/large", content)
    assert b"".join(storage.read_chunks(f"{bucket}/large")) == content
    s3.fault = lambda method, path: 403 if "partNumber=3" in path else None
    with pytest.raises(PermissionError):
        storage.write_bytes(f"{bucket}/large", content[::-1])
    assert storage.read_bytes(f"{bucket}/large") == content
    assert not storage.filesystem(bucket).list_multipart_uploads(bucket.removeprefix("s3://"))


def test_tasks_write_their_own_parts_of_scores(trained, bucket, monkeypatch):
    results = []

    @contextmanager
    def start_tasks(on_ray, paths, progress):
        def map_fn(task, items):
            for item in items:
                results.append(task(item))
                yield results[-1]

        yield map_fn if on_ray else None

    monkeypatch.setattr("distrec.workflows.predict.start_tasks", start_tasks)
    monkeypatch.setattr("distrec.workflows.predict.ROWS_PER_TASK", 1)
    run, output = trained[0]["output"], f"{bucket}/scores"
    rows = str(Path(run).parent / "[tv]*.parquet")
    assert distrec.predict(run, rows, output, on_ray=True, quiet=True) == 8500
    assert len(pickle.dumps(results)) < 2000
    parts = [read_parquet(f"{output}/{name}") for name in storage.names_in(output)]
    distrec.predict(run, rows, output, quiet=True)
    assert len(parts) == 3 and storage.names_in(output) == ["part-00000.parquet"]
    assert pa.concat_tables(parts) == read_parquet(f"{output}/part-00000.parquet")
