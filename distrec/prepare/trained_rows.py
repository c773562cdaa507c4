"""Which files and rows a model has learnt from, so that none is learnt twice, or evaluated on."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import safetensors.numpy

from distrec import storage
from distrec.artifacts.paths import BundlePaths, RunPaths
from distrec.artifacts.warm_start import read_arrays
from distrec.config import Config
from distrec.hashing import seed_of
from distrec.readers.files import File, reading
from distrec.readers.fingerprints import Sketch

# The latest runs keep their whole sketches. Older ones keep a few rows each, and the oldest none.
RECENT_RUNS, ROWS_OF_OLDER_RUNS, MAX_RUNS = 4, 2048, 400
# Logs do send a few rows twice.
TOLERATED_WITH_TIMES = 0.05
_BYTES_AT_EACH_END = 1 << 16

Sketches = dict[str, Sketch]
"""Of one set of rows: `untimed`, and `timed` if they have their times."""


def repeats(config: Config, learnt: Sketches, other: Sketches) -> bool:
    """Whether the other rows are, in good part, the learnt ones."""
    if "timed" in learnt and "timed" in other:
        first, second = learnt["timed"], other["timed"]
        # With an ID missing, two visitors' rows can be alike on a day. Their labels tell them apart.
        both_ids = all(entity.id for entity in config.entities.values())
        return first.overlaps(second, TOLERATED_WITH_TIMES) and (both_ids or first.agrees_with(second))
    if "untimed" not in learnt:
        return False
    first, second = learnt["untimed"], other["untimed"]
    return first.overlaps(second, config.rules.tolerated_repeats) and first.agrees_with(second)


@dataclass(frozen=True)
class TrainedRows:
    files: np.ndarray = field(default_factory=lambda: np.empty((0, 3), np.uint64))
    """[files, 3]: a hash of the path and version, one of the content, and the run that learnt it."""
    runs: tuple[Sketches, ...] = ()

    def runs_of(self, files: list[File]) -> np.ndarray:
        """The run that learnt each file, under any name; or zero."""
        by_name, by_content = (dict(self.files[:, [key, 2]].tolist()) for key in (0, 1))
        runs = np.array([by_name.get(_name(file), 0) for file in files])
        others = np.flatnonzero(runs == 0)
        runs[others] = [by_content.get(key, 0) for key in _contents([files[place] for place in others])]
        return runs

    def has_rows(self, config: Config, rows: Sketches) -> bool:
        """Files that were written again, or added to, hold the same rows in other bytes."""
        return any(repeats(config, run, rows) for run in self.runs)

    def plus(self, files: list[File], rows: Sketches, run: int) -> "TrainedRows":
        added = [(_name(file), content, run) for file, content in zip(files, _contents(files), strict=True)]
        runs = (*self.runs, rows)[-MAX_RUNS:]
        older = [{kind: _thinned(sketch) for kind, sketch in run.items()} for run in runs[:-RECENT_RUNS]]
        all_files = np.concatenate([self.files, np.array(added, np.uint64)])
        return TrainedRows(all_files, (*older, *runs[-RECENT_RUNS:]))

    def save(self, path: str) -> None:
        arrays = {"files": self.files}
        for place, run in enumerate(self.runs):
            for kind, sketch in run.items():
                arrays[f"{kind}.{place:05}"] = np.append(sketch.hashes, np.uint64(sketch.limit))
                arrays[f"{kind}.{place:05}.sums"] = np.ascontiguousarray(sketch.sums)
        storage.write_bytes(path, safetensors.numpy.save(arrays))

    @classmethod
    def load(cls, model: BundlePaths) -> Self:
        """From a model's folder. Format 1 kept it in the handover beside that, with timed rows alone."""
        paths = (model.trained_rows, RunPaths(model.rpartition("/")[0]).handover.trained_rows)
        if not (path := next(filter(storage.exists, paths), None)):
            return cls()
        arrays = read_arrays(path)
        runs: dict[str, Sketches] = {}
        for name in [name for name in arrays if name.count(".") == 1 and len(arrays[name])]:
            (kind, place), hashes = name.split("."), arrays[name]
            if kind == "marks":
                kind, sketch = "timed", Sketch.of(hashes, np.zeros(len(hashes)), 1).up_to(int(hashes[-1]))
            else:
                sketch = Sketch(int(hashes[-1]), hashes[:-1], arrays[f"{name}.sums"])
            runs.setdefault(place, {})[kind] = sketch
        return cls(arrays["files"], tuple(runs[place] for place in sorted(runs)))


def _thinned(sketch: Sketch) -> Sketch:
    few = len(sketch.hashes) <= ROWS_OF_OLDER_RUNS
    return sketch if few else sketch.up_to(int(sketch.hashes[ROWS_OF_OLDER_RUNS - 1]))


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
