"""Checksums of all the files in a folder, which tell a damaged or partly copied one from a whole one."""

import base64
import json
import mmap
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

import numpy as np
from xxhash import xxh3_64

from distrec.errors import InputError
from distrec.storage.files import (
    copy,
    copy_files,
    exists,
    files_under,
    map_requests,
    open_file,
    read_chunks,
    read_json,
    remove,
    write_json,
)

CHECKSUMS = "distrec-checksums.json"
PENDING = ".checksum"
"""Added to a file's name for its checksum, until its folder is sealed."""
# A table is mapped and verified where it is used, so its blocks are as small as what one page fault reads.
TABLE_BLOCK, OTHER_BLOCK = 1 << 16, 1 << 24
# A mapped file of up to this size is verified when it is opened, which takes a few milliseconds.
MAX_VERIFIED_ON_OPENING = 1 << 24
# Past this many bytes, sharing out the reading is worth a cluster's time to start its tasks.
SHARED_OUT_FROM = 1 << 30
_THREADS = 8

Map = Callable[[Callable, Iterable], Iterator]


class Damaged(InputError):
    def __init__(self, folder: str, fault: str) -> None:
        super().__init__(folder, fault)
        self.fault = fault

    def __str__(self) -> str:
        return (
            f"{self.args[0]} is damaged or partly copied: {self.fault}. Copy it again, or train its run "
            "again with --overwrite."
        )


@dataclass(frozen=True)
class Checksum:
    size: int
    block: int
    digests: bytes
    """Eight bytes of XXH3 for each block."""

    def to_json(self) -> list:
        return [self.size, self.block, base64.b64encode(self.digests).decode()]

    @classmethod
    def from_json(cls, saved: list) -> Self:
        return cls(saved[0], saved[1], base64.b64decode(saved[2], validate=True))


class Summing:
    """Takes a file's bytes in chunks of any size, and passes them on."""

    def __init__(self, path: str, pass_on: Callable[[memoryview], object] = len) -> None:
        self._block = TABLE_BLOCK if path.endswith(".npy") else OTHER_BLOCK
        self._pass_on, self._digests, self._last = pass_on, bytearray(), xxh3_64()
        self.size = 0

    def write(self, content: bytes | memoryview) -> None:
        self._pass_on(rest := memoryview(content))
        while rest:
            taken = min(self._block - self.size % self._block, len(rest))
            self._last.update(rest[:taken])
            self.size, rest = self.size + taken, rest[taken:]
            if self.size % self._block == 0:
                self._digests += self._last.digest()
                self._last.reset()

    def checksum(self) -> Checksum:
        unfinished = self._last.digest() if self.size % self._block else b""
        return Checksum(self.size, self._block, bytes(self._digests + unfinished))


@contextmanager
def write_summed(path: str) -> Iterator[Summing]:
    """Write a large file such that `seal`, in whichever process, need not read it back."""
    with open_file(path, "wb") as file:
        yield (summing := Summing(path, file.write))
    with open_file(path + PENDING, "wb") as file:
        file.write(json.dumps(summing.checksum().to_json()).encode())


def checksums_of(sizes: dict[str, int], map_fn: Map | None = None) -> list[Checksum]:
    """Read whole files, which are given with their sizes."""
    if map_fn and sum(sizes.values()) > SHARED_OUT_FROM:
        return list(map_fn(_read_checksum, sizes.items()))
    with ThreadPoolExecutor(_THREADS) as threads:
        return list(threads.map(_read_checksum, sizes.items()))


def seal(folder: str, map_fn: Map | None = None, but: Collection[str] = ()) -> None:
    """Write the checksums of the files that are now in the folder, at any depth."""
    sizes = {name: size for name, size in files_under(folder).items() if name not in (CHECKSUMS, *but)}

    def take_pending(name: str) -> Checksum:
        checksum = Checksum.from_json(read_json(f"{folder}/{name}{PENDING}"))
        remove(f"{folder}/{name}{PENDING}")
        return checksum

    summed = [name for name in sizes if name + PENDING in sizes]
    checksums = dict(zip(summed, map_requests(take_pending, summed, folder), strict=True))
    others = [name for name in sizes if name.removesuffix(PENDING) not in checksums]
    read = checksums_of({f"{folder}/{name}": sizes[name] for name in others}, map_fn)
    checksums |= dict(zip(others, read, strict=True))
    write_json(f"{folder}/{CHECKSUMS}", {name: checksums[name].to_json() for name in sorted(checksums)})


@dataclass(frozen=True)
class Checksums:
    """What a folder held when it was sealed. Files that were added since are no damage."""

    folder: str
    files: dict[str, Checksum]
    origin: str
    """The folder that messages name, of which this one may be a copy."""

    @classmethod
    def load(cls, folder: str, required: bool = False, origin: str = "") -> Self:
        """Format 1 has no checksums. Unless they are required, such a folder has nothing to verify."""
        origin = origin or folder
        if not exists(f"{folder}/{CHECKSUMS}"):
            if required:
                raise Damaged(origin, f"{CHECKSUMS} is missing")
            return cls(folder, {}, origin)
        try:
            saved = read_json(f"{folder}/{CHECKSUMS}")
            return cls(folder, {name: Checksum.from_json(entry) for name, entry in saved.items()}, origin)
        except (AttributeError, LookupError, TypeError, ValueError):
            raise Damaged(origin, f"{CHECKSUMS} cannot be read") from None

    def verify(self, names: Iterable[str] | None = None, map_fn: Map | None = None) -> None:
        """Read the named files, or all. Every file must be there and have its size."""
        sizes = files_under(self.folder) if self.files else {}
        for name, checksum in self.files.items():
            if name not in sizes:
                raise Damaged(self.origin, f"{name} is missing")
            if sizes[name] < checksum.size:
                raise Damaged(self.origin, f"{name} is cut short")
            if sizes[name] > checksum.size:
                raise self.mismatch(name)
        wanted = list(self.files if names is None else names)
        actual = checksums_of({f"{self.folder}/{name}": sizes[name] for name in wanted}, map_fn)
        for name, checksum in zip(wanted, actual, strict=True):
            if checksum != self.files[name]:
                raise self.mismatch(name)

    def copy(self, name: str, target: str) -> None:
        """Copy a file or a folder from within this one, without what was added after it was sealed."""
        if not self.files:
            return copy(f"{self.folder}/{name}", target)
        inside = [file for file in self.files if f"{file}/".startswith(f"{name}/")]
        copy_files({f"{self.folder}/{file}": target + file.removeprefix(name) for file in inside})

    def mismatch(self, name: str) -> Damaged:
        return Damaged(self.origin, f"{name} does not match its checksum")


class MappedFile:
    """A file of a local folder, each block of which is verified when it is first asked for."""

    def __init__(self, checksums: Checksums, name: str) -> None:
        with open(f"{checksums.folder}/{name}", "rb") as file:
            self.content = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
        self._checksums, self._name = checksums, name
        self._expected = checksums.files.get(name, Checksum(0, TABLE_BLOCK, b""))
        self._unverified = np.ones(len(self._expected.digests) // 8, bool)
        self.verified = not len(self._unverified)
        if len(self.content) <= MAX_VERIFIED_ON_OPENING:
            self.verify()

    def verify(self) -> None:
        if not self.verified:
            self._verify_blocks(np.flatnonzero(self._unverified))

    def verify_ranges(self, starts: np.ndarray, length: int) -> None:
        """The ranges may be as long as a block."""
        if not self.verified:
            blocks = np.concatenate([starts, starts + length - 1]) // self._expected.block
            if len(blocks := blocks[self._unverified[blocks]]):
                self._verify_blocks(np.unique(blocks))

    def _verify_blocks(self, blocks: np.ndarray) -> None:
        size, digests = self._expected.block, self._expected.digests
        for block in blocks.tolist():
            digest = xxh3_64(self.content[block * size : (block + 1) * size]).digest()
            if digest != digests[8 * block : 8 * block + 8]:
                raise self._checksums.mismatch(self._name)
        self._unverified[blocks] = False
        self.verified = not self._unverified.any()


def _read_checksum(path_and_size: tuple[str, int]) -> Checksum:
    summing = Summing(path_and_size[0])
    for content in read_chunks(*path_and_size):
        summing.write(content)
    return summing.checksum()
