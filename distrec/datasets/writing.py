"""Writing a data set's folder. A list of checksums tells distrec's files from those that a user changed."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from distrec import storage
from distrec.errors import InputError
from distrec.readers.files import checksum_of

CONFIG, USERS, ITEMS = "config.yaml", "users.parquet", "items.parquet"
ROWS_GATHERED, MAX_ROWS_IN_GROUP = 100_000, 1 << 17
_MANIFEST, _STAGING = ".distrec-set.json", ".distrec-partial"


@contextmanager
def replacing_set(folder: str, names: Iterable[str]) -> Iterator[str]:
    """Gives a folder to write in, whose files then take the place of any earlier set's.

    `names` are those that will be written. If writing fails, nothing has changed.
    """
    if storage.is_file(folder):
        raise InputError(f"{folder} is a file. Give a folder.")
    _refuse_others(folder, names)
    storage.remove(staging := f"{folder}/{_STAGING}")
    try:
        yield staging
        _refuse_others(folder, storage.names_in(staging))  # Converting can take an hour.
        _commit(staging, folder)
    finally:
        storage.remove(staging)


def write_config(staging: str, folder: str, log: list[str], comment: str, settings: dict[str, Any]) -> None:
    """Write the settings with the paths that the staged files will have."""
    paths = [f"{folder}/{name}" for name in log]
    config = settings | {"data": {"train": paths if paths[1:] else paths[0], **settings["data"]}}
    for side, name in {"user": USERS, "item": ITEMS}.items():
        if storage.is_file(f"{staging}/{name}"):
            config[side] = settings[side] | {"table": f"{folder}/{name}"}
    # Through JSON, so that a setting that two features share is written twice and not as a YAML alias.
    text = yaml.safe_dump(json.loads(json.dumps(config | {"output": f"{folder}/run"})), sort_keys=False)
    storage.write_bytes(f"{staging}/{CONFIG}", (comment + text).encode())


def write_parquet(path: str, tables: Iterable[pa.Table]) -> None:
    rest = iter(tables)
    first = next(rest)
    with (
        storage.write_whole(path) as file,
        pq.ParquetWriter(file, first.schema, write_page_checksum=True) as writer,
    ):
        for table in chain([first], rest):
            writer.write_table(table, row_group_size=MAX_ROWS_IN_GROUP)


def _refuse_others(folder: str, names: Iterable[str]) -> None:
    manifest = _read_manifest(folder)
    for name in _files_under(folder, names):
        if name not in manifest:
            raise InputError(
                f"{folder}/{name} exists and would be replaced. Move it, or give another folder."
            )
        if checksum_of(f"{folder}/{name}") not in manifest[name]:
            raise InputError(
                f"{folder}/{name} was changed after distrec wrote it, and would be replaced. Move it, or "
                "give another folder."
            )


def _commit(staging: str, folder: str) -> None:
    earlier = _read_manifest(folder)
    staged = _files_under(staging, storage.names_in(staging))
    new = {name: [checksum_of(f"{staging}/{name}")] for name in staged}
    # Should this be killed half way, the files of both sets are known to be distrec's.
    both = {name: earlier.get(name, []) + new.get(name, []) for name in earlier | new}
    storage.write_json(f"{folder}/{_MANIFEST}", both)
    for name in _files_under(folder, {file.partition("/")[0] for file in earlier}):
        if name not in new and checksum_of(f"{folder}/{name}") in earlier.get(name, []):
            storage.remove(f"{folder}/{name}")
    for name in sorted(new, key=CONFIG.__eq__):
        storage.move(f"{staging}/{name}", f"{folder}/{name}")
    storage.write_json(f"{folder}/{_MANIFEST}", new)


def _read_manifest(folder: str) -> dict[str, list[int]]:
    """For each file, the checksums that distrec may have left it with."""
    with suppress(FileNotFoundError, ValueError):
        return storage.read_json(f"{folder}/{_MANIFEST}")
    return {}


def _files_under(folder: str, names: Iterable[str]) -> Iterator[str]:
    """The files that have these names in the folder, or lie in folders that do. Hidden ones do not count."""
    for name in sorted(set(names) & set(storage.names_in(folder))):
        if storage.is_folder(path := f"{folder}/{name}"):
            yield from (f"{name}/{file}" for file in _files_under(path, storage.names_in(path)))
        elif not name.startswith("."):
            yield name
