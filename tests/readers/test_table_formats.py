"""Delta tables against their own library's rows, and the formats that are refused."""

import json
import sys
from datetime import date

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from test_files import CLEAN, settings, write

import distrec
from distrec import InputError
from distrec.config import load_config
from distrec.readers.chunks import read_file
from distrec.readers.files import find_files
from distrec.readers.walking import Selection

DAYS = [date(2027, 1, 1), date(2027, 1, 2)]
ROWS = pa.table(
    {"user": range(200), "item": [1, 2] * 100, "y": [0, 1, 1, 0] * 50, "dt": sorted(DAYS * 100)}
    | {"city": ["a b:c%", None, "x", "x"] * 50, "age": [1.0] * 200}
)
KEPT = [user for user in range(200) if user % 5]
MARKS = {
    "Iceberg": "metadata/00001-6f2c.metadata.json",
    "Hudi": ".hoodie/hoodie.properties",
    "Spark stream": "_spark_metadata/0",
}


def write_delta(root, **options):
    """A table whose folders also hold deleted, replaced and uncommitted rows."""
    write_deltalake(root, ROWS, partition_by=["dt", "city"], **options)
    DeltaTable(root).delete("user % 5 = 0")
    DeltaTable(root).create_checkpoint()
    DeltaTable(root).update({"age": "2.0"}, predicate="user < 100")
    write(root / "dt=2027-01-01/city=x/uncommitted.parquet", CLEAN)
    return root


def rows_in(path, dates=None):
    config = load_config({"data": {"train": "x", "label": "y"}, "user": {"id": "user"}, "output": "x"})
    files = find_files([str(path)], config.data, dates)
    tables = [it for file in files for it in read_file(file, ["user", "age", "city", "dt"], config)]
    return pa.concat_tables(tables).sort_by("user").to_pydict()


def commit(root, *actions):
    version = DeltaTable(root).version() + 1
    (root / f"_delta_log/{version:020}.json").write_text("\n".join(map(json.dumps, actions)))


def logged(root, kind):
    lines = (root / f"_delta_log/{0:020}.json").read_text().splitlines()
    return [action[kind] for action in map(json.loads, lines) if kind in action]


@pytest.fixture
def table(tmp_path):
    return write_delta(tmp_path / "a table%")


def test_a_delta_table_is_its_latest_version(table):
    expected = DeltaTable(table).to_pyarrow_dataset().to_table().sort_by("user")
    rows = rows_in(table)
    assert rows["user"] == KEPT and rows["dt"] == list(map(str, expected["dt"].to_pylist()))
    assert [rows["age"], rows["city"]] == [expected[it].to_pylist() for it in ("age", "city")]
    metrics = distrec.train(settings(table), "train.epochs=1", quiet=True)
    assert metrics["train"]["rows"] == len(KEPT) * 0.8


def test_any_part_of_a_delta_table_is_its_latest_version(table, tmp_path):
    (tmp_path / "link").symlink_to(table / "dt=2027-01-01")
    for path in (table / "dt=2027-01-01", table / "*01/*/*.parquet", tmp_path / "link"):
        assert rows_in(path)["user"] == KEPT[:80]
    assert rows_in(table, "2027-01-02..2027-01-02")["user"] == KEPT[80:]
    assert rows_in(tmp_path / "a*")["user"] == KEPT
    live = set(DeltaTable(table).file_uris())
    for path in table.glob("dt=*/city=x/*.parquet"):
        if str(path) in live:
            assert set(rows_in(path)["user"]) < set(KEPT)
        else:
            with pytest.raises(InputError, match="not in its Delta table's latest version"):
                rows_in(path)


def test_partition_values_come_from_the_log(tmp_path):
    write_deltalake(tmp_path, ROWS, partition_by=["dt"])
    for number, action in enumerate(logged(tmp_path, "add")):
        (tmp_path / action["path"]).rename(tmp_path / f"{number}.parquet")
        commit(tmp_path, {"remove": action}, {"add": action | {"path": f"{number}.parquet"}})
    assert rows_in(tmp_path)["dt"] == list(map(str, ROWS["dt"].to_pylist()))


def test_a_delta_table_that_lacks_a_file_is_refused(table):
    lost = next(it for it in DeltaTable(table).file_uris() if "dt=2027-01-02" in it)
    (table / lost).unlink()
    with pytest.raises(InputError, match="which is not there"):
        rows_in(table)
    assert rows_in(table / "dt=2027-01-01")["user"] == KEPT[:80]


def test_a_commit_while_the_table_is_listed_is_read_whole(table, monkeypatch):
    walk = Selection.walk

    def walk_and_commit(selection):
        seen = walk(selection)
        DeltaTable(table).delete("user = 1")
        return seen

    monkeypatch.setattr(Selection, "walk", walk_and_commit)
    assert rows_in(table)["user"] == KEPT[1:]


def test_deletion_vectors_are_refused_only_where_there_are_any(tmp_path):
    write_deltalake(
        tmp_path, ROWS, partition_by=["dt"], configuration={"delta.enableDeletionVectors": "true"}
    )
    assert len(rows_in(tmp_path)["user"]) == 200
    action = next(it for it in logged(tmp_path, "add") if "01-02" in it["path"])
    vector = {
        "storageType": "u",
        "pathOrInlineDv": "0" * 20,
        "offset": 1,
        "sizeInBytes": 36,
        "cardinality": 2,
    }
    commit(tmp_path, {"remove": action}, {"add": action | {"deletionVector": vector}})
    with pytest.raises(InputError, match=r"deletion vectors.*PURGE"):
        rows_in(tmp_path)
    assert len(rows_in(tmp_path / "dt=2027-01-01")["user"]) == 100


def test_column_mapping_a_clone_and_a_broken_log_are_refused(tmp_path):
    for name in ("mapped", "clone", "broken"):
        write_deltalake(tmp_path / name, ROWS)
    (metadata,), (action,) = logged(tmp_path / "mapped", "metaData"), logged(tmp_path / "clone", "add")
    schema = json.loads(metadata["schemaString"])
    for number, column in enumerate(schema["fields"], 1):
        column["metadata"] = {
            "delta.columnMapping.id": number,
            "delta.columnMapping.physicalName": f"c{number}",
        }
    mapping = {"delta.columnMapping.mode": "name", "delta.columnMapping.maxColumnId": "6"}
    commit(
        tmp_path / "mapped",
        {"protocol": {"minReaderVersion": 2, "minWriterVersion": 5}},
        {"metaData": metadata | {"schemaString": json.dumps(schema), "configuration": mapping}},
    )
    commit(tmp_path / "clone", {"add": action | {"path": f"file://{tmp_path}/other/a.parquet"}})
    (tmp_path / f"broken/_delta_log/{1:020}.json").write_text('{"add": ')
    for name, message in {"mapped": "column mapping", "clone": "is a clone", "broken": "log of the"}.items():
        with pytest.raises(InputError, match=message):
            rows_in(tmp_path / name)


def test_the_extra_is_named_if_it_is_not_installed(table, monkeypatch):
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(InputError, match=r"distrec\[delta\]"):
        rows_in(table / "dt=2027-01-01")


@pytest.mark.parametrize("name", MARKS)
def test_other_formats_are_refused_from_any_of_their_folders(tmp_path, name):
    write(tmp_path / "lake/table" / MARKS[name], "{}")
    write(tmp_path / "lake/table/data/dt=1/a.parquet", ROWS)
    for path in ("", "table", "table/data", "table/data/dt=1/a.parquet", "*/data/*/*.parquet"):
        with pytest.raises(InputError, match=f"lake/table is an? {name}"):
            rows_in(tmp_path / "lake" / path)
    assert len(rows_in(write(tmp_path / "lake/plain/a.parquet", ROWS).parent)["user"]) == 200


def test_a_folder_named_metadata_is_no_table(tmp_path):
    write(tmp_path / "metadata/clicks.metadata.json", "{}")
    write(tmp_path / "data/a.parquet", ROWS)
    assert len(rows_in(tmp_path)["user"]) == 200
