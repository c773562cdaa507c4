"""Telling which files and rows earlier runs have learnt from, so that none is learnt twice."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import safetensors.numpy

from distrec import storage
from distrec.data.files import File, reading
from distrec.errors import InputError
from distrec.hashing import GOLDEN, scramble, seed_of

MARKS_PER_RUN, MOST_RUNS_MARKED = 2048, 400
MOST_REPEATED = 0.05  # Logs do send a few rows twice.
_BYTES_AT_EACH_END = 1 << 16
_FILE = "learnt.safetensors"


def row_marks(users: np.ndarray, items: np.ndarray, times: np.ndarray) -> np.ndarray:
    """The lowest hashes of who met what when. Any two sets of rows keep the same ones of those they share."""
    marks = np.zeros(len(users), np.uint64)
    for column in (users, items, np.ascontiguousarray(times, np.float64)):
        marks = scramble(marks * GOLDEN + column.view(np.uint64))
    return lowest_marks(marks)


def lowest_marks(marks: np.ndarray) -> np.ndarray:
    some = np.partition(marks, MARKS_PER_RUN)[:MARKS_PER_RUN] if len(marks) > MARKS_PER_RUN else marks
    return np.unique(some)


@dataclass(frozen=True)
class Learnt:
    files: np.ndarray = field(default_factory=lambda: np.empty((0, 3), np.uint64))
    """[files, 3]: a hash of the path and version, one of the content, and the run that learnt it."""
    marks: tuple[np.ndarray, ...] = ()
    """Of each of the latest runs' rows."""

    def runs_of(self, files: list[File]) -> np.ndarray:
        """The run that learnt each file, under any name; or zero."""
        by_name, by_content = (dict(self.files[:, [key, 2]].tolist()) for key in (0, 1))
        runs = np.array([by_name.get(_name(file), 0) for file in files])
        others = np.flatnonzero(runs == 0)
        runs[others] = [by_content.get(it, 0) for it in _contents([files[place] for place in others])]
        return runs

    def plus(self, files: list[File], marks: np.ndarray, run: int) -> "Learnt":
        added = [(_name(file), content, run) for file, content in zip(files, _contents(files), strict=True)]
        joined = np.concatenate([self.files, np.array(added, np.uint64)])
        return Learnt(joined, (*self.marks, marks)[-MOST_RUNS_MARKED:])

    def refuse_repeats(self, marks: np.ndarray, earlier: str) -> None:
        """Files that were written again, or added to, hold the same rows in other bytes."""
        for known in self.marks:
            if len(marks) and len(known):
                limit = min(marks[-1], known[-1])
                compared = min((marks <= limit).sum(), (known <= limit).sum())
                if len(np.intersect1d(marks, known, assume_unique=True)) > max(compared * MOST_REPEATED, 2):
                    raise InputError(
                        f"data.train repeats rows that {earlier} has learnt from other files: the same "
                        "users, items and times. Give only new rows, or go on from the run before those."
                    )

    def save(self, folder: str) -> None:
        arrays = {"files": self.files} | {f"marks.{place:05}": it for place, it in enumerate(self.marks)}
        storage.write_bytes(f"{folder}/{_FILE}", safetensors.numpy.save(arrays))

    @classmethod
    def load(cls, folder: str) -> Self:
        arrays = safetensors.numpy.load(storage.read_bytes(f"{folder}/{_FILE}"))
        return cls(arrays.pop("files"), tuple(arrays[name] for name in sorted(arrays)))


def _name(file: File) -> int:
    return seed_of(file.path, file.version)


def _contents(files: list[File]) -> list[int]:
    with ThreadPoolExecutor(16) as threads:
        return list(threads.map(_content, files))


def _content(file: File) -> int:
    """The size and both ends stand for the whole. A Parquet file ends in a summary of all its rows."""
    with reading(file.path), storage.open_file(file.path, block_size=_BYTES_AT_EACH_END) as opened:
        digest = hashlib.blake2b(opened.read(_BYTES_AT_EACH_END))
        size = opened.seek(0, 2)
        opened.seek(max(size - _BYTES_AT_EACH_END, min(size, _BYTES_AT_EACH_END)))
        digest.update(opened.read())
    return seed_of(digest.hexdigest(), size, repr(sorted(file.partitions.items())))
