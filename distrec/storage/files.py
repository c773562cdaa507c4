"""Files and folders. Unlike fsspec's helpers, these never take a failure to mean that nothing is there."""

import json
import os
import re
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import fsspec
from fsspec import AbstractFileSystem

from distrec.errors import InputError
from distrec.storage.temporary import temporary_file

PathLike = str | os.PathLike[str]


def is_local(path: str) -> bool:
    return "://" not in path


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
    if not path.startswith("s3://"):
        raise InputError(f"{path.split('?')[0]} is neither a local path nor an s3:// one.")
    from distrec.storage.s3 import connect

    return connect()


def exists(path: str) -> bool:
    return _kind(path) is not None


def is_file(path: str) -> bool:
    return _kind(path) == "file"


def is_folder(path: str) -> bool:
    return _kind(path) == "directory"


def _kind(path: str) -> str | None:
    with suppress(FileNotFoundError, NotADirectoryError):
        return filesystem(path).info(os.path.realpath(path) if is_local(path) else path)["type"]
    return None


@contextmanager
def open_file(path: str, mode: str = "rb", **options: Any) -> Iterator[IO[bytes]]:
    try:
        with filesystem(path).open(path, mode, **options) as file:
            yield file
    except OSError as error:
        if error.errno and not error.filename:  # A failed write does not say where.
            error.filename = path
        raise


def names_in(folder: str) -> list[str]:
    """The names directly inside a folder; none if it does not exist."""
    with suppress(FileNotFoundError, NotADirectoryError):
        if is_local(folder):
            return sorted(os.listdir(folder))
        inside = folder.removeprefix("s3://") + "/"
        paths = filesystem(folder).ls(folder, detail=False)
        return sorted(
            {path.removeprefix(inside).rstrip("/") for path in paths if path.startswith(inside)} - {""}
        )
    return []


def files_under(folder: str) -> dict[str, int]:
    """The size of each file at any depth, by its path within the folder. A link counts as a file."""
    if not is_local(folder):
        inside = folder.removeprefix("s3://") + "/"
        found = filesystem(folder).find(folder, detail=True).items()
        return {
            path.removeprefix(inside): info["size"]
            for path, info in found
            if path.startswith(inside) and not path.endswith("/")
        }
    sizes: dict[str, int] = {}
    for name in names_in(folder):
        if os.path.isdir(path := f"{folder}/{name}") and not os.path.islink(path):
            sizes |= {f"{name}/{inner}": size for inner, size in files_under(path).items()}
        else:
            sizes[name] = os.path.getsize(path) if os.path.exists(path) else 0
    return sizes


def remove_files(paths: list[str]) -> None:
    if paths and not is_local(paths[0]):
        with ThreadPoolExecutor(16) as threads:
            list(threads.map(filesystem(paths[0]).rm_file, paths))
    else:
        for path in paths:
            remove(path)


def remove(path: str) -> None:
    disk = filesystem(path)
    if not is_local(path):  # One by one, because `rm` would read brackets and stars in a name as a pattern.
        found = disk.find(path, withdirs=True, detail=True)
        remove_files([f"s3://{name}" for name in found if found[name]["type"] == "file"])
        folders = [name for name in found if found[name]["type"] != "file"] if found else [path]
        for name in sorted(folders, reverse=True):  # Some servers keep a folder that has become empty.
            disk.rm_file(f"{name.rstrip('/')}/")
    elif os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    elif os.path.lexists(path):
        os.remove(path)


def copy(source: str, target: str) -> None:
    """Copy a file, or a folder with all that is in it."""
    if is_folder(source):
        for name in names_in(source):
            copy(f"{source}/{name}", f"{target}/{name}")
    elif not (is_local(source) or is_local(target)):
        filesystem(source).cp_file(source, target)
    else:
        with open_file(source) as reader, open_file(target, "wb") as writer:
            shutil.copyfileobj(reader, writer, 1 << 22)


def move(source: str, target: str, last: str = "") -> None:
    """Rename a file or a folder. On S3 that is a copy, in which the name `last` appears after all others."""
    if is_local(source):
        os.makedirs(os.path.dirname(target), exist_ok=True)
        os.replace(source, target)
        return
    for name in sorted(names_in(source), key=last.__eq__) or [""]:
        copy(f"{source}/{name}".rstrip("/"), f"{target}/{name}".rstrip("/"))
    remove(source)


@contextmanager
def write_whole(path: str, staging: str | None = None) -> Iterator[IO[bytes]]:
    """Write a file that appears complete or not at all. Until then it is hidden, here or in `staging`."""
    if not is_local(path):
        upload = filesystem(path).open(path, "wb", autocommit=False)
        try:
            with upload:
                yield upload
            upload.commit()
        except BaseException:
            with suppress(OSError):
                upload.discard()
            raise
        return
    folder, name = path.rsplit("/", 1)
    with temporary_file(staging or folder, name) as partial:
        with open_file(partial, "wb") as file:
            yield file
        flush_to_disk(partial)
        move(partial, path)


def read_bytes(path: str, start: int | None = None, end: int | None = None) -> bytes:
    return filesystem(path).cat_file(path, start=start, end=end)


def write_bytes(path: str, content: bytes) -> None:
    if is_local(path):
        with write_whole(path) as file:
            file.write(content)
    else:
        filesystem(path).pipe_file(path, content)


def read_json(path: str) -> Any:
    return json.loads(read_bytes(path))


def write_json(path: str, content: Any) -> None:
    write_bytes(path, json.dumps(content, indent=2, allow_nan=False).encode() + b"\n")


def flush_to_disk(path: str) -> None:
    """Make local files outlast a loss of power. S3 has done so by the time that a write returns."""
    if is_local(path):
        for each in (Path(path), Path(path).parent, *Path(path).rglob("*")):
            with suppress(FileNotFoundError):  # Another worker's file may have just got its final name.
                handle = os.open(each, os.O_RDONLY)
                try:
                    os.fsync(handle)
                finally:
                    os.close(handle)
