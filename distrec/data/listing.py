"""Which files a path, a folder or a glob stands for."""

import os
import re
from fnmatch import fnmatch
from pathlib import PurePath
from typing import Any

from distrec import storage
from distrec.errors import InputError

# What lies beside data without being data. Any other file is read, or else stops the run.
_NOT_DATA = (
    *("readme*", "licen[cs]e*", "*.md", "*.yaml", "*.yml", "*.log", "*.crc"),
    *("*$folder$", "*.metadata", "*manifest", "*-manifest.csv"),  # From EMR, Athena and Redshift.
    *("~$*", "thumbs.db", "desktop.ini"),
)
_TABLE_FORMATS = {"*/_delta_log/*": "Delta", "*/.hoodie/*": "Hudi", "*/metadata/*.metadata.json": "Iceberg"}


def list_files(path: str) -> dict[str, dict[str, Any]]:
    """Each file's path, with what its filesystem says of it."""
    disk, scheme = storage.filesystem(path), "" if storage.is_local(path) else "s3://"
    given = path.removeprefix(scheme)
    if storage.is_file(path):
        return {path: _info(path)}
    matches = {given: {"type": "directory"}} if storage.exists(path) else disk.glob(path, detail=True)
    found: dict[str, dict[str, Any]] = {}
    for match, info in matches.items():
        found |= (
            _files_in(scheme + match)
            if storage.is_folder(scheme + match)
            else {match: _followed(match, info)}
        )
    for pattern, name in _TABLE_FORMATS.items():
        if any(fnmatch(file, pattern) for file in found):
            raise InputError(
                f"{path} holds a {name} table, whose folder also has rows that were deleted or replaced. "
                "Export it to plain Parquet."
            )
    runs = tuple(file.removesuffix("run.json") for file in found if file.endswith("/run.json"))
    data = {
        scheme + file: info
        for file, info in sorted(found.items())
        if not file.startswith(runs)
        and _is_data(file, given)
        and info["size"]
        and not _is_json_note(scheme + file)
    }
    if not data:
        raise InputError(f"{path} {'holds no Parquet, CSV or TSV files' if matches else 'does not exist'}.")
    return data


def _files_in(folder: str) -> dict[str, dict[str, Any]]:
    """Links are followed, except those that lead back to a folder above them."""
    found = {}
    for path, info in storage.filesystem(folder).find(folder, detail=True).items():
        if not (info.get("islink") and storage.is_folder(path)):
            found[path] = _followed(path, info)
        elif os.path.realpath(path) not in map(os.path.realpath, PurePath(path).parents):
            found |= _files_in(path)
    return found


def _followed(path: str, info: dict[str, Any]) -> dict[str, Any]:
    """A broken link keeps a size, so that reading it stops the run."""
    if not info.get("islink"):
        return info
    return _info(path) if storage.exists(path) else info | {"size": 1}


def _info(path: str) -> dict[str, Any]:
    """Of a link's target, whose changes are the ones that matter."""
    return storage.filesystem(path).info(os.path.realpath(path) if storage.is_local(path) else path)


def _is_json_note(path: str) -> bool:
    """A schema or a manifest is one JSON value. A value on each line is rows, which must not be lost."""
    return path.lower().endswith(".json") and not re.search(rb"}\r?\n{", storage.read_bytes(path, 0, 1 << 16))


def _is_data(file: str, given: str) -> bool:
    """Spark's and Hive's own files start with _ or a dot, as _SUCCESS and _temporary/ do."""
    added = set(file.split("/")) - set(given.split("/"))
    if any(name.startswith(("_", ".")) and "=" not in name for name in added):
        return False
    return not any(fnmatch(file.rsplit("/", 1)[-1].lower(), pattern) for pattern in _NOT_DATA)
