"""Folders in which a log of commits says which files count. They also hold deleted and unfinished rows."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote

import pyarrow as pa

from distrec import storage
from distrec.errors import InputError

# Delta comes first, because such a table may carry the other formats' metadata too.
_MARKS = {
    "_delta_log": "a Delta table",
    ".hoodie": "a Hudi table",
    "_spark_metadata": "a Spark stream's output",
    "metadata": "an Iceberg table",
}
_ICEBERG_VERSION = re.compile(r"v?\d.*\.metadata\.json(\.gz)?")

# With these, a file holds its rows as they are. Column mapping and deletion vectors are looked at apart.
_PLAIN_FEATURES = {
    *("timestampNtz", "typeWidening", "typeWidening-preview", "v2Checkpoint", "vacuumProtocolCheck"),
    *("variantType", "variantType-preview", "columnMapping", "deletionVectors"),
}
_EXPORT = "Write its rows elsewhere as plain Parquet."


@dataclass(frozen=True, eq=False)
class DeltaTable:
    """`deltalake` says which files the latest version has, and they are read as any Parquet is."""

    root: str
    partitions: dict[str, dict[str, str | None]]
    """By the path of each file of the latest version. Its folders need not say the same."""
    partly_deleted: set[str]
    """The files that have a deletion vector."""

    @classmethod
    def open(cls, root: str) -> Self:
        actions = _add_actions(root)
        paths = [_path_in(root, uri) for uri in actions["path"].to_pylist()]
        values: list[Any] = [{}] * len(paths)
        if "partition" in actions.column_names:
            as_text = pa.struct([(field.name, pa.string()) for field in actions["partition"].type])
            values = actions["partition"].cast(as_text).to_pylist()
        vectors = actions["deletion_vector"].to_pylist() if "deletion_vector" in actions.column_names else []
        partly_deleted = {path for path, vector in zip(paths, vectors, strict=False) if vector}
        return cls(root, dict(zip(paths, values, strict=True)), partly_deleted)

    def require_whole(self, path: str) -> None:
        if path in self.partly_deleted:
            raise InputError(
                f"The Delta table {self.root} marks deleted rows with deletion vectors, which distrec does "
                f"not apply. Rewrite its files with REORG TABLE ... APPLY (PURGE). The first is {path}."
            )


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
        if storage.scheme_of(folder) == "s3://":
            client = storage.filesystem(folder)
            bucket, key, _ = client.split_path(folder)
            page = client.call_s3("list_objects_v2", Bucket=bucket, Prefix=key and f"{key}/", Delimiter="/")
            if not page.get("IsTruncated"):  # The rest may take thousands of requests.
                return {entry["Prefix"].split("/")[-2] for entry in page.get("CommonPrefixes", [])}
        return {name for name in _MARKS if storage.is_folder(f"{folder}/{name}")}


def _is_iceberg(folder: str) -> bool:
    with suppress(PermissionError):
        return any(map(_ICEBERG_VERSION.fullmatch, storage.names_in(f"{folder}/metadata")))
    return False


def _add_actions(root: str) -> pa.Table:
    try:
        import deltalake
    except ImportError:
        raise InputError(f"{root} is a Delta table. To read it: pip install 'distrec[delta]'") from None
    uri = Path(root).as_uri() if storage.is_local(root) else root
    try:
        table = deltalake.DeltaTable(uri, storage_options=_s3_options() if root.startswith("s3://") else None)
        mapping = table.metadata().configuration.get("delta.columnMapping.mode", "none")
        if mapping.lower() != "none":
            raise InputError(
                f"The Delta table {root} uses column mapping, so its files have other names for the "
                f"columns. {_EXPORT}"
            )
        for feature in sorted(set(table.protocol().reader_features or ()) - _PLAIN_FEATURES):
            raise InputError(f"The Delta table {root} uses {feature}, which distrec cannot read. {_EXPORT}")
        return pa.table(table.get_add_actions())
    except deltalake.exceptions.DeltaError as error:
        cause = str(error).strip().partition("\n")[0][:300]
        raise InputError(f"Cannot read the log of the Delta table {root}: {cause}") from None


def _s3_options() -> dict[str, str]:
    """`deltalake` has an S3 client of its own, which is given the settings that ours has found."""
    from botocore.session import Session

    settings = storage.filesystem("s3://").s3.meta
    options = {"aws_region": settings.region_name if settings.region_name != "aws-global" else None}
    if not settings.endpoint_url.endswith(".amazonaws.com"):
        options |= {"aws_endpoint_url": settings.endpoint_url, "aws_allow_http": "true"}
    if credentials := Session().get_credentials():
        keys = credentials.get_frozen_credentials()
        options |= {
            "aws_access_key_id": keys.access_key,
            "aws_secret_access_key": keys.secret_key,
            "aws_session_token": keys.token,
        }
    return {key: value for key, value in options.items() if value}


def _path_in(root: str, logged: str) -> str:
    """The log has URIs, which are relative unless the table is a shallow clone."""
    scheme, colon, _ = logged.partition(":/")
    if not (logged.startswith("/") or (colon and scheme.isalnum())):
        return f"{root}/{unquote(logged)}"
    raise InputError(f"The Delta table {root} is a clone whose files lie in another table. {_EXPORT}")
