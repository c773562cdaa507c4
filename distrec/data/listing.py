"""Which files a path, a folder or a glob stands for."""

from fnmatch import fnmatch
from typing import Any

from distrec import storage
from distrec.errors import InputError

# What lies beside data without being data. Any other file is read, or else stops the run.
_NOT_DATA = ("readme*", "licen[cs]e*", "*$folder$", "*.md", "*.json", "*.yaml", "*.yml", "*.log", "*.crc")
_TABLE_FORMATS = {"*/_delta_log/*": "Delta", "*/.hoodie/*": "Hudi", "*/metadata/*.metadata.json": "Iceberg"}


def list_files(path: str) -> dict[str, dict[str, Any]]:
    """Each file's path, with what its filesystem says of it."""
    disk, scheme = storage.filesystem(path), "" if storage.is_local(path) else "s3://"
    given = path.removeprefix(scheme)
    if storage.is_file(path):
        return {path: disk.info(path)}
    matches = {given: {"type": "directory"}} if storage.exists(path) else disk.glob(path, detail=True)
    found: dict[str, dict[str, Any]] = {}
    for match, info in matches.items():
        found |= disk.find(match, detail=True) if storage.is_folder(scheme + match) else {match: info}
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
        if not file.startswith(runs) and _is_data(file, given) and (info["size"] or info.get("islink"))
    }
    if not data:
        raise InputError(f"{path} {'holds no Parquet, CSV or TSV files' if matches else 'does not exist'}.")
    return data


def _is_data(file: str, given: str) -> bool:
    """Spark's and Hive's own files start with _ or a dot, as _SUCCESS and _temporary/ do."""
    added = set(file.split("/")) - set(given.split("/"))
    if any(name.startswith(("_", ".")) and "=" not in name for name in added):
        return False
    return not any(fnmatch(file.rsplit("/", 1)[-1].lower(), pattern) for pattern in _NOT_DATA)
