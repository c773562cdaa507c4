"""Files and folders. Unlike fsspec's helpers, these never take a failure to mean that nothing is there."""

import json
import os
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import groupby
from pathlib import Path
from typing import IO, Any

import fsspec
from fsspec import AbstractFileSystem

from distrec.errors import InputError
from distrec.parallel import Item, Result, map_in_threads
from distrec.storage.temporary import temporary_file
from distrec.storage.uploads import uploading

PathLike = str | os.PathLike[str]
# A request to S3 waits some 20 ms for its first byte, so many are made at once, and none for very many bytes.
CONCURRENT_REQUESTS, RANGE_BYTES, RANGES_AHEAD = 24, 1 << 23, 4
_INPUT_STORES = {"gs://": "gcs", "abfs://": "azure"}
"""Each with the extra that reads it."""


def is_local(path: str) -> bool:
    return "://" not in path


def scheme_of(path: str) -> str:
    """Such as `s3://`; empty for a local path."""
    return "" if is_local(path) else f"{path.partition('://')[0]}://"


def require_writable_store(path: str) -> None:
    """Locks and whole writes rest on S3's conditional and multipart uploads."""
    if scheme_of(path) in _INPUT_STORES:
        raise InputError(
            f"{path}: only inputs can be on {scheme_of(path)}. Runs and scores need a disk or s3://."
        )


def absolute(path: PathLike) -> str:
    """The path in a form that means the same in every process of a run."""
    text = os.fspath(path).removeprefix("file://")
    if re.match(r"\w+://(?!arn:)[^/]*(@|:.*@)", text):
        raise InputError(
            "A path holds credentials, which would be saved. Use the usual AWS settings instead."
        )
    return os.path.abspath(os.path.expanduser(text)) if is_local(text) else text.rstrip("/")


def filesystem(path: str) -> AbstractFileSystem:
    if is_local(path):
        return fsspec.filesystem("file", auto_mkdir=True)
    if (scheme := scheme_of(path)) in _INPUT_STORES:
        try:
            return fsspec.filesystem(scheme.removesuffix("://"), use_listings_cache=False)
        except ImportError:
            extra = _INPUT_STORES[scheme]
            raise InputError(f"Reading {scheme} needs an extra: pip install '.[{extra}]'") from None
    if scheme != "s3://":
        raise InputError(f"{path.split('?')[0]} is neither a local path nor an s3://, gs:// or abfs:// one.")
    from distrec.storage.s3 import connect

    return connect()


def map_requests(request: Callable[[Item], Result], items: Sequence[Item], path: str) -> list[Result]:
    """Side by side if the path is remote."""
    if is_local(path) or len(items) < 2:
        return list(map(request, items))
    return list(map_in_threads(request, items, CONCURRENT_REQUESTS))


def size_of(path: str) -> int:
    return filesystem(path).size(path)


def exists(path: str) -> bool:
    return _kind(path) is not None


def is_file(path: str) -> bool:
    return _kind(path) == "file"


def is_folder(path: str) -> bool:
    return _kind(path) == "directory"


@contextmanager
def open_file(path: str, mode: str = "rb", **options: Any) -> Iterator[IO[bytes]]:
    disk = filesystem(path)
    if mode == "wb":
        require_writable_store(path)
    try:
        with (
            uploading(disk, path)
            if mode == "wb" and not is_local(path)
            else disk.open(path, mode, **options) as file
        ):
            yield file  # type: ignore[misc]
    except OSError as error:
        if error.errno and not error.filename:  # A failed write does not say where.
            error.filename = path
        raise


def names_in(folder: str) -> list[str]:
    """The names directly inside a folder; none if it does not exist."""
    with suppress(FileNotFoundError, NotADirectoryError):
        if is_local(folder):
            return sorted(os.listdir(folder))
        inside = folder.removeprefix(scheme_of(folder)) + "/"
        paths = filesystem(folder).ls(folder, detail=False)
        names = {path.removeprefix(inside).rstrip("/") for path in paths if path.startswith(inside)}
        return sorted(names - {""})
    return []


def files_under(folder: str) -> dict[str, int]:
    """The size of each file at any depth, by its path within the folder. A link counts as a file."""
    if not is_local(folder):
        require_writable_store(folder)
        objects = filesystem(folder).sizes_under(folder)
        return {name: size for name, size in objects.items() if name[-1:] not in "/"}
    sizes: dict[str, int] = {}
    for name in names_in(folder):
        if os.path.isdir(path := f"{folder}/{name}") and not os.path.islink(path):
            sizes |= {f"{name}/{inner}": size for inner, size in files_under(path).items()}
        else:
            sizes[name] = os.path.getsize(path) if os.path.exists(path) else 0
    return sizes


def remove_files(paths: list[str]) -> None:
    if paths:
        map_requests(remove if is_local(paths[0]) else filesystem(paths[0]).rm_file, paths, paths[0])


def remove(path: str) -> None:
    if not is_local(path):  # One by one, because `rm` would read brackets and stars in a name as a pattern.
        names = filesystem(path).sizes_under(path)
        remove_files([f"{path}/{name}" for name in names if name[-1:] not in "/"] or [path])
        # Some servers keep a folder that has become empty, and some tools mark one with an object.
        folders = {name[: at + 1] for name in names for at, character in enumerate(name) if character == "/"}
        for _, level in groupby(sorted({*folders, ""}, key=_depth, reverse=True), key=_depth):
            remove_files([f"{path}/{name}" for name in level])
    elif os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    elif os.path.lexists(path):
        os.remove(path)


def copy(source: str, target: str) -> None:
    """Copy a file, or a folder with all that is in it."""
    if is_folder(source):
        copy_files({f"{source}/{name}": f"{target}/{name}" for name in files_under(source)})
    else:
        copy_files({source: target})


def copy_files(targets: dict[str, str]) -> None:
    """By each file's path, where it goes. Within S3, the server does the copying."""

    def copy_one(source: str) -> None:
        if not (is_local(source) or is_local(targets[source])):
            return filesystem(source).cp_file(source, targets[source])
        with open_file(targets[source], "wb") as writer:
            for content in read_chunks(source):
                writer.write(content)

    if targets:
        map_requests(copy_one, list(targets), next(iter(targets)))


def move(source: str, target: str, last: str = "") -> None:
    """Rename a file or a folder. On S3 that is a copy, in which the name `last` appears after all others."""
    if is_local(source):
        os.makedirs(os.path.dirname(target), exist_ok=True)
        os.replace(source, target)
        return
    names = list(files_under(source))
    for group in ([name for name in names if name != last], [name for name in names if name == last]):
        copy_files({f"{source}/{name}": f"{target}/{name}" for name in group})
    if not names:
        copy_files({source: target})
    remove(source)


@contextmanager
def write_whole(path: str, staging: str | None = None) -> Iterator[IO[bytes]]:
    """Write a file that appears complete or not at all. Until then it is hidden, here or in `staging`."""
    if not is_local(path):
        with open_file(path, "wb") as file:
            yield file
        return
    folder, name = path.rsplit("/", 1)
    with temporary_file(staging or folder, name) as partial:
        with open_file(partial, "wb") as file:
            yield file
        flush_to_disk(partial)
        move(partial, path)


def read_bytes(path: str, start: int | None = None, end: int | None = None) -> bytes:
    return filesystem(path).cat_file(path, start=start, end=end)


def read_chunks(path: str, size: int | None = None) -> Iterator[bytes]:
    """A file of any size from start to end. A remote one is fetched ahead, by several requests."""
    if is_local(path):
        with open_file(path) as file:
            yield from iter(lambda: file.read(RANGE_BYTES), b"")
    else:
        starts = range(0, size_of(path) if size is None else size, RANGE_BYTES)
        yield from map_in_threads(lambda at: read_bytes(path, at, at + RANGE_BYTES), starts, RANGES_AHEAD)


def write_bytes(path: str, content: bytes) -> None:
    with write_whole(path) as file:
        file.write(content)


def read_json(path: str) -> Any:
    return json.loads(read_bytes(path))


def write_json(path: str, content: Any) -> None:
    write_bytes(path, json.dumps(content, indent=2, allow_nan=False).encode() + b"\n")


def flush_to_disk(path: str) -> None:
    """Make local files outlast a loss of power. S3 has done so by the time that a write returns."""
    if is_local(path):
        for entry in (Path(path), Path(path).parent, *Path(path).rglob("*")):
            with suppress(FileNotFoundError):  # Another worker's file may have just got its final name.
                handle = os.open(entry, os.O_RDONLY)
                try:
                    os.fsync(handle)
                finally:
                    os.close(handle)


def _kind(path: str) -> str | None:
    with suppress(FileNotFoundError, NotADirectoryError):
        return filesystem(path).info(os.path.realpath(path) if is_local(path) else path)["type"]
    return None


def _depth(path: str) -> int:
    return path.count("/")
