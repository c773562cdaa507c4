"""Noticing that a file is no longer the one that was listed, on any node."""

import socket
import zlib
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

from distrec import storage
from distrec.data.walking import Info, info_of
from distrec.errors import InputError


def version_of(info: Info) -> str:
    return f"{info['size']}:{info.get('ETag') or info.get('etag') or info.get('mtime')}"


def stamp_of(info: Info) -> str:
    return f"{version_of(info)}:{info.get('ino')}:{info.get('created')}"


@dataclass(frozen=True)
class Snapshot:
    """A file's state when it was listed."""

    version: str
    stamp: str
    host: str
    access: tuple[int | None, ...]
    """Its mode, owners and number of links. A change of these alters the stamp, and not the rows."""
    checksum: int | None
    """Of a small file, for which it settles any doubt."""

    @classmethod
    def take(cls, path: str, info: Info, most_bytes_summed: int) -> Self:
        small = storage.is_local(path) and info["size"] <= most_bytes_summed
        checksum = checksum_of(path) if small else None
        return cls(version_of(info), stamp_of(info), socket.gethostname(), _access(info), checksum)

    def confirm(self, path: str) -> None:
        try:
            changed = self._differs(path, info_of(path))
        except (FileNotFoundError, NotADirectoryError):
            changed = True
        if changed:
            raise InputError(
                f"{path} was changed or removed while it was being read. Run the command again once "
                "nothing is writing to it."
            ) from None

    def _differs(self, path: str, info: Info) -> bool:
        if stamp_of(info) == self.stamp:
            return False
        if self.checksum is not None and info["type"] == "file":
            return _checksum_at(path, stamp_of(info)) != self.checksum
        if version_of(info) != self.version or not storage.is_local(path):
            return version_of(info) != self.version
        # Another node may number the inodes of a shared disk differently.
        return socket.gethostname() == self.host and _access(info) == self.access


def checksum_of(path: str) -> int:
    checksum = 0
    with storage.open_file(path) as file:
        while block := file.read(1 << 20):
            checksum = zlib.crc32(block, checksum)
    return checksum


@lru_cache(maxsize=4096)
def _checksum_at(path: str, stamp: str) -> int:
    """The stamp is part of the cache's key."""
    return checksum_of(path)


def _access(info: Info) -> tuple[int | None, ...]:
    return tuple(info.get(key) for key in ("mode", "uid", "gid", "nlink"))
