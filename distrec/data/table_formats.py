"""Folders in which a log of commits says which files count. They also hold deleted and unfinished rows."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress

from distrec import storage
from distrec.data.delta import DeltaTable
from distrec.errors import InputError

# Delta comes first, because such a table may carry the other formats' metadata too.
_MARKS = {
    "_delta_log": "a Delta table",
    ".hoodie": "a Hudi table",
    "_spark_metadata": "a Spark stream's output",
    "metadata": "an Iceberg table",
}
_ICEBERG_VERSION = re.compile(r"v?\d.*\.metadata\.json(\.gz)?")


class TableFinder:
    """Looks above a folder for the root of a table, and asks about each folder only once."""

    def __init__(self) -> None:
        self._names: dict[str, set[str]] = {}
        self._tables: dict[str, DeltaTable | None] = {}

    def remember(self, base: str, paths: Iterable[str]) -> None:
        """What a walk from `base` has seen saves a request for each folder."""
        for path in paths:
            while len(path) > len(base):
                path, _, name = path.rpartition("/")
                self._names.setdefault(path, set()).add(name)

    def table_of(self, folder: str) -> DeltaTable | None:
        """The Delta table that the folder is in. A table of another format stops the run."""
        if folder not in self._tables:
            parent = folder.rpartition("/")[0]
            has_parent = folder and not parent.endswith(":/")
            self._tables[folder] = self._table_at(folder) or (self.table_of(parent) if has_parent else None)
        return self._tables[folder]

    def _table_at(self, folder: str) -> DeltaTable | None:
        marks = []
        with suppress(PermissionError):  # A user may be allowed into nothing but the data's own folder.
            names = self._names_in(folder)
            marks = [name for name in _MARKS if name in names]
            if marks == ["metadata"] and not _is_iceberg(folder):
                return None
        if "_delta_log" in marks:
            return DeltaTable.open(folder)
        if marks:
            raise InputError(
                f"{folder} is {_MARKS[marks[0]]}, whose folders also hold rows that were deleted, replaced "
                "or never committed. Read it with its own engine, and write the rows elsewhere as Parquet."
            )
        return None

    def _names_in(self, folder: str) -> set[str]:
        """At least those that are marks."""
        if storage.is_local(folder):
            return {name for name in _MARKS if os.path.isdir(f"{folder}/{name}")}
        if folder in self._names:
            return self._names[folder]
        if storage.scheme_of(folder) != "s3://":
            return {name for name in _MARKS if storage.is_folder(f"{folder}/{name}")}
        client = storage.filesystem(folder)
        bucket, key, _ = client.split_path(folder)
        page = client.call_s3("list_objects_v2", Bucket=bucket, Prefix=key and f"{key}/", Delimiter="/")
        if page.get("IsTruncated"):  # The rest may take thousands of requests.
            return {name for name in _MARKS if storage.is_folder(f"{folder}/{name}")}
        return {it["Prefix"].split("/")[-2] for it in page.get("CommonPrefixes", [])}


def _is_iceberg(folder: str) -> bool:
    with suppress(PermissionError):
        return any(map(_ICEBERG_VERSION.fullmatch, storage.names_in(f"{folder}/metadata")))
    return False
