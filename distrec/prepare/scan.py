"""The first pass: cut the files into chunks, check their labels, and find the split."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Self

import numpy as np
import pyarrow as pa

from distrec.artifacts.paths import PreparedPaths
from distrec.config import Config
from distrec.config.schema import id_columns, input_columns, target_columns, time_columns
from distrec.errors import InputError
from distrec.features.labels import LabelStats
from distrec.hashing import random_shares
from distrec.parallel import Item, MapFn, Result, usable_cores
from distrec.prepare.split import LEARNT_SOURCES, Copies, HighestRanks, Split, rank_columns, ranks
from distrec.prepare.trained_rows import Sketches
from distrec.progress import Progress
from distrec.readers.chunks import Chunk, cut_into_chunks, map_chunk, stage_text
from distrec.readers.files import File
from distrec.readers.fingerprints import Sketch, fingerprint_columns, fingerprints
from distrec.readers.targets import LARGEST_FLOAT32, TargetErrors, read_labels, read_times, read_weights
from distrec.shards.rows import TAIL, task_rows

SAMPLE_ROWS = 100_000
CHUNKS_PER_CPU, MIN_CHUNKS = 3, 16

PartChunk = tuple[str, Chunk]
"""A chunk, with the part whose files it is from."""


class PartStats:
    """What the first pass finds in one part's rows. The chunks' statistics merge into the part's."""

    def __init__(self, config: Config, part: str, rows: int) -> None:
        """`rows` is how many the whole part has."""
        self.config, self.part, self.rows = config, part, rows
        self.errors, self.labels = TargetErrors(), LabelStats()
        self._cuts = part == "train" and bool(HighestRanks(config.data, rows).parts)
        self._sketches: dict[str, list[Sketch]] = {}
        self._sample: list[np.ndarray] = []
        self._ranks: list[np.ndarray] = []
        """The fingerprints and the ranks of random rows, if any are to be cut."""

    def add(self, rows: pa.Table, numbers: np.ndarray) -> None:
        config = self.config
        # Carried rows have passed among all their run's rows, and alone a large one may stand out.
        if self.part != "carried":
            self.errors.check_targets(config, rows, numbers)
        if self.part == "train" and config.data.time:
            self.errors.check_times(config, rows, numbers)
        # Wrong ones are reported once all rows have been seen.
        labels = np.nan_to_num(read_labels(config, rows)).clip(-LARGEST_FLOAT32, LARGEST_FLOAT32)
        weights = np.nan_to_num(read_weights(config, rows)).clip(0, LARGEST_FLOAT32)
        self.labels += LabelStats.of(labels, weights)

        hashes = {"untimed": fingerprints(config, rows, None)}
        if config.data.time in rows.column_names:
            with suppress(InputError):  # Held-out files need have no times.
                hashes["timed"] = fingerprints(config, rows, read_times(config, rows))
        for kind in hashes:
            self._sketches.setdefault(kind, []).append(Sketch.of(hashes[kind], labels, self.rows))
        if self._cuts:
            chosen = random_shares(numbers, "choice") < SAMPLE_ROWS / self.rows
            self._ranks.append(ranks(config, rows, numbers)[chosen])
            self._sample.append(hashes["timed" if config.data.time else "untimed"][chosen])

    def merge(self, later: Self) -> None:
        self.errors.merge(later.errors)
        self._ranks += later._ranks
        self.labels += later.labels
        self._sample += later._sample
        for kind, batches in later._sketches.items():
            self._sketches[kind] = [Sketch.joined(self._sketches.get(kind, []) + batches)]

    def compact(self) -> Self:
        self._sketches = {kind: [sketch] for kind, sketch in self.sketches.items()}
        return self

    @property
    def ranks(self) -> np.ndarray:
        """Of a random sample, which is all the rows if they are few."""
        return np.concatenate([np.empty(0, complex), *self._ranks])

    @property
    def sketches(self) -> Sketches:
        return {kind: Sketch.joined(batches) for kind, batches in self._sketches.items()}

    def copies(self) -> Copies | None:
        """If there are any, and they could be cut apart."""
        if not (self._sample and self.config.data.holdout == "rows"):
            return None
        sketch = self.sketches["timed" if self.config.data.time else "untimed"]
        return Copies.find(self.config, sketch, np.concatenate(self._sample))


@dataclass
class RowSample:
    """Random training rows, on which derived fields are chosen."""

    values: dict[str, np.ndarray]
    """A set is there by its first member."""
    labels: np.ndarray
    weights: np.ndarray
    times: np.ndarray
    """All zero if there is no time column."""

    @classmethod
    def joined(cls, parts: list["RowSample"]) -> "RowSample":
        values = {name: np.concatenate([part.values[name] for part in parts]) for name in parts[0].values}
        columns = zip(*((part.labels, part.weights, part.times) for part in parts), strict=True)
        return cls(values, *map(np.concatenate, columns))


@dataclass
class InputScan:
    """What all later passes start from. They keep their temporary files in `scratch`."""

    config: Config
    files: dict[str, list[File]]
    folder: PreparedPaths
    map_fn: MapFn
    progress: Progress
    cpus: int = field(default_factory=usable_cores)
    """The cores that `map_fn` has."""
    more_columns: Sequence[str] = ()
    """To be read beside those that the config names."""

    def __post_init__(self) -> None:
        self.scratch = self.folder.scratch
        self.files = self._with_text_staged()
        self.rows = {part: sum(sum(file.row_groups) for file in files) for part, files in self.files.items()}
        self.chunks: list[PartChunk] = []
        for part, files in self.files.items():
            if not self.rows[part]:
                others = " or beside it" if len(files) > 1 else ""
                raise InputError(f"There are no rows in {files[0].path}{others}.")
            rows_each = task_rows(self.rows[part], len(input_columns(self.config)) + TAIL)
            # A task's result is as large as the vocabularies, so their number must not follow the rows.
            rows_each = max(rows_each, self.rows[part] // max(CHUNKS_PER_CPU * self.cpus, MIN_CHUNKS))
            self.chunks += [(part, chunk) for chunk in cut_into_chunks(files, rows_each)]
            self._note_absent_columns(part)
        self.stats_by_part = self._gather_stats()
        self.split, self.cut_rows = self._find_split()

    @property
    def learnt_chunks(self) -> list[PartChunk]:
        return [(part, chunk) for part, chunk in self.chunks if part in LEARNT_SOURCES]

    @property
    def learnt_rows(self) -> int:
        """With those that will be cut from them."""
        return sum(self.rows.get(source, 0) for source in LEARNT_SOURCES)

    def run(self, stage: str, task: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
        self.progress.stage(stage, len(items))
        for done, result in enumerate(self.map_fn(task, items), 1):
            self.progress.reached(done)
            yield result

    def uncut(self, folder: PreparedPaths) -> "InputScan":
        """Of `data.train` alone, with no part cut from it, to be prepared in this folder."""
        scan = copy.copy(self)
        scan.folder, scan.split = folder, Split(self.config, {})
        scan.chunks = [chunk for chunk in self.chunks if chunk[0] == "train"]
        return scan

    def _gather_stats(self) -> dict[str, PartStats]:
        stats_by_part = {part: PartStats(self.config, part, rows) for part, rows in self.rows.items()}
        for stats in self.run("Checking labels", partial(_check_chunk, self.config, self.rows), self.chunks):
            stats_by_part[stats.part].merge(stats)
        for part, stats in stats_by_part.items():
            stats.errors.raise_any(partial(_place_of_row, self.files[part]))
        return stats_by_part

    def _find_split(self) -> tuple[Split, int]:
        """The split, and how many rows each cut part has."""
        if not (stats := self.stats_by_part.get("train")):
            return Split(self.config, {}), 0
        highest, copies, sample = HighestRanks(self.config.data, stats.rows), stats.copies(), stats.ranks
        if len(sample) == stats.rows and not copies:
            highest.add(sample)
        # Tasks send only the ranks above a floor. Should that be too high after all, they send them all.
        for floor in (highest.floor(sample, stats.rows), complex(-np.inf)) if highest.parts else ():
            if not highest.complete:
                highest = HighestRanks(self.config.data, stats.rows)
                ranking = partial(_rank_chunk, self.config, stats.rows, copies, floor)
                for chunk_ranks in self.run("Finding the cut", ranking, self.uncut(self.folder).chunks):
                    highest.merge(chunk_ranks)
        return highest.split(self.config, copies), highest.rows_each

    def _with_text_staged(self) -> dict[str, list[File]]:
        texts = {file.path: file for files in self.files.values() for file in files if file.parquet is None}
        if not texts:
            return self.files
        columns = input_columns(self.config) + target_columns(self.config) + time_columns(self.config)
        columns += self.more_columns
        copies = [
            (file, self.scratch.entry(f"text-{index}.parquet")) for index, file in enumerate(texts.values())
        ]
        staging = partial(stage_text, self.config, columns)
        staged = {file.path: file for file in self.run("Reading text", staging, copies)}
        return {part: [staged.get(file.path, file) for file in files] for part, files in self.files.items()}

    def _note_absent_columns(self, part: str) -> None:
        files = self.files[part]
        for name in self.config.features:
            lacking = sum(not file.has(name) for file in files)
            if 0 < lacking < len(files):
                self.progress.note(f"{name!r} is missing from {lacking} of {len(files)} {part} files.")


def _place_of_row(files: list[File], row: int) -> str:
    for file in files:
        if row < sum(file.row_groups):
            break
        row -= sum(file.row_groups)
    return f"row {row + 1:,} of {file.path}"


def _check_chunk(config: Config, rows_by_part: dict[str, int], item: PartChunk) -> PartStats:
    """First pass: find wrong labels, weights and times, the rows' sketches, and those that will be cut."""
    stats = PartStats(config, item[0], rows_by_part[item[0]])
    columns = target_columns(config) + time_columns(config) + fingerprint_columns(config, timed=False)
    list(map_chunk(stats.add, item[1], columns, config))
    return stats.compact()


def _rank_chunk(
    config: Config, train_rows: int, copies: Copies | None, floor: complex, item: PartChunk
) -> HighestRanks:
    """Find the rows that will be cut. None of them ranks below `floor`."""
    highest = HighestRanks(config.data, train_rows)
    columns = rank_columns(config, copies) or target_columns(config) or id_columns(config)
    for row_ranks in map_chunk(partial(ranks, config, copies=copies), item[1], columns, config):
        highest.add(row_ranks[row_ranks >= floor])
    return highest
