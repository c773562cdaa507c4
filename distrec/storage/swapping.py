"""Putting one local folder in the place of another, such that a reader always finds one of the two."""

import ctypes
import os
import shutil

from distrec.storage.files import flush_to_disk, move, remove

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def replace_folder(source: str, target: str) -> None:
    """Linux exchanges the two in one step. Where it cannot, as on NFS, the target stands aside meanwhile."""
    aside = standing_aside(target)
    if os.path.lexists(target) and not _exchange(source, target):
        remove(aside)
        move(target, aside)
    if not os.path.lexists(target):
        move(source, target)
    flush_to_disk(target)
    remove(source)
    remove(aside)


def standing_aside(folder: str) -> str:
    """Where a reader finds the folder if it is not in its place."""
    parent, name = folder.rsplit("/", 1)
    return f"{parent}/.earlier-{name}"


def duplicate(source: str, target: str) -> None:
    """Give a local file or symbolic link a second name, or else copy it."""
    os.makedirs(os.path.dirname(target), exist_ok=True)
    try:
        os.link(source, target, follow_symlinks=False)
    except OSError:
        shutil.copy2(source, target, follow_symlinks=False)


def _exchange(one: str, other: str) -> bool:
    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    paths = (_AT_FDCWD, os.fsencode(one), _AT_FDCWD, os.fsencode(other))
    return rename is not None and rename(*paths, _RENAME_EXCHANGE) == 0
