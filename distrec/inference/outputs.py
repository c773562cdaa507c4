"""The Parquet that scoring writes: its columns' types, and what it may replace."""

import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from distrec import storage
from distrec.config import Config
from distrec.config.schema import id_columns
from distrec.errors import InputError
from distrec.features.parsing.columns import naming
from distrec.readers.chunks import read_file
from distrec.readers.files import File, reading_file
from distrec.readers.parquet import open_parquet

SCORE = "score"
_PART, _ANY_PART = "part-{:05}.parquet", re.compile(r"part-\d{5,}\.parquet")
_STAGING = "_distrec-staging"
_MARK = {b"written_by": b"distrec"}
# Endings that promise a file. Any other, as in scores.v2 or 2027.01.31, may be a folder's.
_FILE_ENDINGS = re.compile(
    r"\.([ctp]sv|tab|txt|dat|(nd)?jsonl?|xml|ya?ml|xlsx?|ods|avro|orc|feather|arrows?|ipc|pq|parq|pkl|pickle"
    r"|np[yz]|h5|hdf5?|db|sqlite3?|zip|tar|t?gz|gzip|bz2|xz|zstd?|lz4|snappy)$",
    re.IGNORECASE,
)


def refuse_other_formats(target: str) -> None:
    if ending := _FILE_ENDINGS.search(target):
        raise InputError(
            f"{target} ends in {ending[0]}, but distrec writes only Parquet. Give an output that ends in "
            ".parquet, or a folder's name."
        )


def check_replaceable(target: str, inputs: list[str]) -> None:
    """Earlier scores are replaced, and nothing else is."""
    refuse_other_formats(target)
    if storage.exists(target) and storage.is_folder(target) == _is_one_file(target):
        raise InputError(f"{target} exists. An output is one file if it ends in .parquet, and else a folder.")
    names = [name for name in storage.names_in(target) if name != _STAGING]
    paths = [target] if _is_one_file(target) else [f"{target}/{name}" for name in names]

    def check(path: str) -> None:
        if path in inputs:
            raise InputError(f"{path} is among the rows to score. Give another output.")
        named_so = path == target or _ANY_PART.fullmatch(path.rpartition("/")[2])
        filled = storage.exists(path) and (storage.is_folder(path) or storage.size_of(path))
        if filled and not (named_so and _holds_scores(path)):
            raise InputError(f"{path} exists and is not distrec's scores. Remove it, or give another output.")

    storage.map_requests(check, paths, target)


def passed_schema(files: list[File], names: list[str], config: Config) -> pa.Schema:
    """For each column that is passed through, one type that holds every file's values exactly."""
    schemas = [_schema(file, names, config) for file in files]
    fields = []
    for name in names:
        kinds = {schema.field(name).type for schema in schemas}
        if name in id_columns(config) and any(map(pa.types.is_integer, kinds)):
            # pandas writes integers as floats in a file where one is null.
            kinds = {pa.int64() if pa.types.is_floating(kind) else kind for kind in kinds}
        fields.append((name, _common_type(kinds)))
    return pa.schema(fields)


def write_output(target: str, schema: pa.Schema, tables: Iterable[pa.Table]) -> int:
    """Nothing appears at the target until all is written. A folder gets one part."""
    staging = target.rsplit("/", 1)[0]
    storage.clear_abandoned(staging)
    if _is_one_file(target):
        return write_part(target, schema, tables, staging)
    rows = write_part(f"{target}/{_PART.format(0)}", schema, tables, staging)
    _remove_parts(target, first=1)
    return rows


def takes_parts(target: str) -> bool:
    """Whether tasks can write to it. A local folder may be the calling node's alone."""
    return not (storage.is_local(target) or _is_one_file(target))


@contextmanager
def writing_parts(target: str, count: int) -> Iterator[list[str]]:
    """Gives the paths for tasks to write. When the block ends, their files replace any earlier scores."""
    staging = f"{target}/{_STAGING}/{uuid.uuid4().hex}"
    storage.remove(f"{target}/{_STAGING}")  # A killed command's.
    try:
        yield [f"{staging}/{_PART.format(number)}" for number in range(count)]
        _remove_parts(target, first=0)
        storage.move(staging, target, last=_PART.format(0))
    finally:
        with suppress(OSError):
            storage.remove(f"{target}/{_STAGING}")


def write_part(path: str, schema: pa.Schema, tables: Iterable[pa.Table], staging: str | None = None) -> int:
    rows = 0
    with (
        storage.write_whole(path, staging) as file,
        pq.ParquetWriter(file, schema.with_metadata(_MARK), use_dictionary=False) as writer,
    ):
        for table in tables:
            writer.write_table(as_written(table, schema))
            rows += table.num_rows
    return rows


def as_written(table: pa.Table, schema: pa.Schema) -> pa.Table:
    with naming("A column that is passed through differs in type between files, and"):
        return table.cast(schema)


def _common_type(kinds: set[pa.DataType]) -> pa.DataType:
    if len(kinds := kinds - {pa.null()} or {pa.string()}) == 1:
        return kinds.pop()
    kinds = {kind.value_type if pa.types.is_dictionary(kind) else kind for kind in kinds}
    if pa.uint64() not in kinds:
        with suppress(pa.ArrowTypeError, pa.ArrowInvalid):
            schemas = [pa.schema([("", kind)]) for kind in kinds]
            return pa.unify_schemas(schemas, promote_options="permissive")[0].type
    return pa.large_string()


def _remove_parts(folder: str, first: int) -> None:
    """The first part goes first, since it marks a whole output."""
    parts = [f"{folder}/{name}" for name in storage.names_in(folder) if _ANY_PART.fullmatch(name)][first:]
    storage.remove_files(parts[:1])
    storage.remove_files(parts[1:])


def _schema(file: File, names: list[str], config: Config) -> pa.Schema:
    if file.parquet:
        with reading_file(file), open_parquet(file.parquet) as parquet:
            stored = parquet.schema_arrow
        if virtual := [name for name in names if name in file.virtual.names]:
            for rows in islice(read_file(file, virtual, config), 1):
                stored = pa.schema([*stored, *rows.schema])
        fields = [stored.field(name) if name in stored.names else (name, pa.string()) for name in names]
        return pa.schema(fields)
    # Text has no types. A column comes back as integers if that changes none of its cells.
    whole = set(names)
    for rows in read_file(file, names, config) if names else ():
        whole = {name for name in whole if _spells_integers(rows[name])}
    return pa.schema([(name, pa.int64() if name in whole else pa.string()) for name in names])


def _spells_integers(text: pa.ChunkedArray) -> bool:
    with suppress(pa.ArrowInvalid):
        return pc.all(pc.equal(text.cast(pa.int64()).cast(pa.string()), text), min_count=0).as_py()
    return False


def _holds_scores(path: str) -> bool:
    with suppress(pa.ArrowInvalid, OSError), open_parquet(path) as parquet:
        return _MARK.items() <= (parquet.schema_arrow.metadata or {}).items()
    return False


def _is_one_file(target: str) -> bool:
    return target.lower().endswith(".parquet")
