"""Temporary files and folders on a local disk, which a later process clears away if theirs was killed.

Each is locked for as long as it is in use, and the operating system ends a lock with its process.
"""

import fcntl
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

TEMPORARY_NAME = r"[^/]*\.[0-9a-f]{32}\.distrec-partial"


@contextmanager
def temporary_file(folder: str, name: str) -> Iterator[str]:
    """An empty hidden file, which is deleted unless it has been renamed."""
    os.makedirs(folder, exist_ok=True)
    with _held(f"{folder}/.{name[:48]}", is_folder=False) as path:
        yield path


@contextmanager
def temporary_folder() -> Iterator[str]:
    """A private folder in the system's temporary one."""
    clear_abandoned(tempfile.gettempdir())
    with _held(f"{tempfile.gettempdir()}/scratch", is_folder=True) as path:
        yield path


def clear_abandoned(folder: str) -> None:
    """Delete the temporary files and folders in it that no process holds. S3 has none."""
    with suppress(OSError):
        for name in filter(re.compile(TEMPORARY_NAME).fullmatch, os.listdir(folder)):
            with suppress(OSError), _opened(path := f"{folder}/{name}") as handle:
                fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
                _delete(path)


@contextmanager
def _held(prefix: str, is_folder: bool) -> Iterator[str]:
    while True:  # Until it is locked, another process may take it for abandoned.
        path = f"{prefix}.{uuid.uuid4().hex}.distrec-partial"
        if is_folder:
            os.mkdir(path, 0o700)
        else:
            open(path, "x").close()
        try:
            handle = _open(path)
        except FileNotFoundError:
            continue
        try:
            with suppress(OSError):  # Where there are no locks, nothing is cleared away either.
                fcntl.flock(handle, fcntl.LOCK_EX)
            if os.path.exists(path):
                yield path
                return
        finally:
            os.close(handle)
            with suppress(FileNotFoundError):
                _delete(path)


@contextmanager
def _opened(path: str) -> Iterator[int]:
    handle = _open(path)
    try:
        yield handle
    finally:
        os.close(handle)


def _open(path: str) -> int:
    """NFS locks a file only if it is open for writing."""
    return os.open(path, os.O_NOFOLLOW | (os.O_RDONLY if os.path.isdir(path) else os.O_RDWR))


def _delete(path: str) -> None:
    if os.path.isdir(path):
        shutil.rmtree(path, ignore_errors=True)
    else:
        os.remove(path)
