"""Writing a data set's folder. The first line of its config marks the files as distrec's own."""

from collections.abc import Iterable
from itertools import chain
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from distrec import storage
from distrec.errors import InputError

CONFIG, USERS, ITEMS = "config.yaml", "users.parquet", "items.parquet"


def check_replaceable(folder: str, log: str, mark: str) -> None:
    """Stop if any name that would be written is taken, unless by a set with the same mark."""
    if storage.is_file(folder):
        raise InputError(f"{folder} is a file. Give a folder.")
    taken, config = sorted({CONFIG, USERS, ITEMS, log} & set(storage.names_in(folder))), f"{folder}/{CONFIG}"
    if taken and not (storage.is_file(config) and storage.read_bytes(config).startswith(mark.encode())):
        raise InputError(f"{folder}/{taken[0]} exists and would be replaced. Give another folder.")


def write_config(folder: str, log: str, comment: str, settings: dict[str, Any]) -> str:
    """Write the settings with the folder's paths filled in. Returns the config's path."""
    config = settings | {
        "data": {"train": f"{folder}/{log}", **settings["data"]},
        "user": settings["user"] | {"table": f"{folder}/{USERS}"},
        "item": settings["item"] | {"table": f"{folder}/{ITEMS}"},
        "output": f"{folder}/run",
    }
    storage.write_bytes(f"{folder}/{CONFIG}", (comment + yaml.safe_dump(config, sort_keys=False)).encode())
    return f"{folder}/{CONFIG}"


def write_parquet(file: IO[bytes], tables: Iterable[pa.Table]) -> None:
    rest = iter(tables)
    first = next(rest)
    with pq.ParquetWriter(file, first.schema) as writer:
        for table in chain([first], rest):
            writer.write_table(table, row_group_size=1 << 17)
