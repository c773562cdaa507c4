"""Reading and writing by path, on a local disk or on S3."""

import fcntl
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import fsspec
from fsspec import AbstractFileSystem

from distrec.errors import InputError

PathLike = str | os.PathLike[str]


def is_local(path: str) -> bool:
    return "://" not in path


def absolute(path: PathLike) -> str:
    """The path in a form that means the same in every process of a run."""
    text = os.fspath(path).removeprefix("file://")
    return os.path.abspath(os.path.expanduser(text)) if is_local(text) else text.rstrip("/")


def filesystem(path: str) -> AbstractFileSystem:
    if is_local(path):
        return fsspec.filesystem("file", auto_mkdir=True)
    if not path.startswith("s3://"):
        raise InputError(f"{path} is neither a local path nor an s3:// one.")
    # Other processes write to the same folders, so a remembered listing would be stale.
    return fsspec.filesystem("s3", use_listings_cache=False)


def exists(path: str) -> bool:
    return filesystem(path).exists(path)


def open_file(path: str, mode: str = "rb") -> IO[bytes]:
    return filesystem(path).open(path, mode)


def names_in(folder: str) -> list[str]:
    """The names directly inside a folder; none if it does not exist."""
    if not filesystem(folder).isdir(folder):
        return []
    return sorted(path.rsplit("/", 1)[-1] for path in filesystem(folder).ls(folder, detail=False))


def remove(path: str) -> None:
    if exists(path):
        filesystem(path).rm(path, recursive=True)


def copy(source: str, target: str) -> None:
    """Copy a file, or a folder with all that is in it."""
    if filesystem(source).isdir(source):
        for name in names_in(source):
            copy(f"{source}/{name}", f"{target}/{name}")
    else:
        with open_file(source) as reader, open_file(target, "wb") as writer:
            shutil.copyfileobj(reader, writer, 1 << 22)


def move(source: str, target: str) -> None:
    """Rename a file or a folder. On S3 that is a copy, in which each file appears whole."""
    if is_local(source):
        os.makedirs(os.path.dirname(target), exist_ok=True)
        os.replace(source, target)
    elif filesystem(source).isdir(source):
        for name in names_in(source):
            move(f"{source}/{name}", f"{target}/{name}")
    else:
        filesystem(source).cp_file(source, target)
        filesystem(source).rm_file(source)


@contextmanager
def write_whole(path: str, staging: str | None = None) -> Iterator[IO[bytes]]:
    """Write a file that appears complete or not at all. Until then it is hidden, here or in `staging`."""
    folder, name = path.rsplit("/", 1)
    partial = f"{staging or folder}/.{name}.{uuid.uuid4().hex}"
    try:
        with open_file(partial, "wb") as file:
            yield file
        move(partial, path)
    finally:
        remove(partial)


@contextmanager
def exclusive(folder: str) -> Iterator[None]:
    """Keep other processes out of a local folder. The lock ends with the process, however that ends."""
    if not is_local(folder):
        yield
        return
    new = not os.path.exists(folder)
    try:
        os.makedirs(folder, exist_ok=True)
        handle = os.open(folder, os.O_RDONLY)
    except OSError as error:
        raise InputError(f"Cannot use {folder} as a folder: {error.strerror}.") from None
    try:
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            new = False
            raise InputError(f"Another run is using {folder}. Wait for it, or give another output.") from None
        except OSError:  # Some network filesystems have no locks.
            pass
        yield
    finally:
        if new and not names_in(folder):
            os.rmdir(folder)
        os.close(handle)


def read_bytes(path: str, start: int | None = None, end: int | None = None) -> bytes:
    return filesystem(path).cat_file(path, start=start, end=end)


def write_bytes(path: str, content: bytes) -> None:
    with write_whole(path) as file:
        file.write(content)


def read_json(path: str) -> Any:
    return json.loads(read_bytes(path))


def write_json(path: str, content: Any) -> None:
    write_bytes(path, json.dumps(content, indent=2, allow_nan=False).encode() + b"\n")
