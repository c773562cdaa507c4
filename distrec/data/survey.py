"""The first look at a run's files: cutting them into pieces, checking their labels, and finding the split."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from distrec.config import Config
from distrec.data.files import File
from distrec.data.fingerprints import Sketch
from distrec.data.labels import Labels
from distrec.data.learnt import Sketches
from distrec.data.passes import PartPiece, check_piece, rank_piece
from distrec.data.reading import cut_into_pieces, stage_text
from distrec.data.records import TAIL
from distrec.data.shards import task_rows
from distrec.data.sources import input_columns, target_columns, time_columns
from distrec.data.split import LEARNT_SOURCES, Copies, HighestRanks, Split
from distrec.data.targets import Faults
from distrec.data.tasks import Item, Result, TaskMap, run_stage
from distrec.errors import InputError
from distrec.progress import Progress


@dataclass
class Survey:
    """What all later passes start from. They keep their temporary files in `scratch`."""

    config: Config
    files: dict[str, list[File]]
    folder: str
    task_map: TaskMap
    progress: Progress

    def __post_init__(self) -> None:
        self.scratch = f"{self.folder}/scratch"
        self.files = self._with_text_staged()
        self.rows = {part: sum(sum(file.row_groups) for file in files) for part, files in self.files.items()}
        self.pieces: list[PartPiece] = []
        for part, files in self.files.items():
            if not self.rows[part]:
                raise InputError(f"There are no rows in {files[0].path}{' or beside it' * (len(files) > 1)}.")
            rows_each = task_rows(self.rows[part], len(input_columns(self.config)) + TAIL)
            self.pieces += [(part, piece) for piece in cut_into_pieces(files, rows_each)]
            self._note_absent_columns(part)
        self.labels: dict[str, Labels] = {}
        self.sketches: dict[str, Sketches] = {}
        self.split, self.cut_rows = self._find_split(*self._check())

    @property
    def learnt_pieces(self) -> list[PartPiece]:
        return [it for it in self.pieces if it[0] in LEARNT_SOURCES]

    @property
    def learnt_rows(self) -> int:
        """With those that will be cut from them."""
        return sum(self.rows.get(source, 0) for source in LEARNT_SOURCES)

    def run(self, stage: str, task: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
        return run_stage(stage, task, items, self.task_map, self.progress)

    def uncut(self, folder: str) -> "Survey":
        """Of `data.train` alone, with no part cut from it, to be prepared in this folder."""
        survey = copy.copy(self)
        survey.folder, survey.split = folder, Split(self.config, {})
        survey.pieces = [piece for piece in self.pieces if piece[0] == "train"]
        return survey

    def _check(self) -> tuple[HighestRanks, np.ndarray]:
        """Gives the highest ranks of the training rows, and the fingerprints of a sample of them."""
        faults: dict[str, Faults] = defaultdict(Faults)
        sketches: dict[tuple[str, str], list[Sketch]] = defaultdict(list)
        highest, sample = HighestRanks(self.config.data, self.rows.get("train", 0)), [np.empty(0, np.uint64)]
        results = self.run("Checking labels", partial(check_piece, self.config, self.rows), self.pieces)
        for (part, _), found in zip(self.pieces, results, strict=True):
            faults[part].merge(found.faults)
            highest.merge(found.highest)
            self.labels[part] = self.labels.get(part, Labels()) + found.labels
            sample += found.sample
            for kind, batches in found.sketches.items():
                if batches:
                    sketches[part, kind] = [Sketch.joined(sketches[part, kind] + batches)]
        for part, wrong in faults.items():
            wrong.raise_any(partial(_place_of_row, self.files[part]))
        for (part, kind), (sketch,) in sketches.items():
            self.sketches.setdefault(part, {})[kind] = sketch
        return highest, np.concatenate(sample)

    def _find_split(self, highest: HighestRanks, sample: np.ndarray) -> tuple[Split, int]:
        """And the rows of each cut part."""
        config, copies = self.config, None
        if highest.parts and config.data.holdout == "rows":
            copies = Copies.find(
                config, self.sketches["train"]["timed" if config.data.time else "untimed"], sample
            )
        if copies:
            highest = HighestRanks(config.data, self.rows["train"])
            ranking = partial(rank_piece, config, self.rows["train"], copies)
            for found in self.run("Keeping copies together", ranking, self.uncut(self.folder).pieces):
                highest.merge(found)
        return highest.split(config, copies), highest.rows_each

    def _with_text_staged(self) -> dict[str, list[File]]:
        texts = {file.path: file for files in self.files.values() for file in files if file.parquet is None}
        if not texts:
            return self.files
        columns = input_columns(self.config) + target_columns(self.config) + time_columns(self.config)
        copies = [(file, f"{self.scratch}/text-{index}.parquet") for index, file in enumerate(texts.values())]
        staged = {
            it.path: it for it in self.run("Reading text", partial(stage_text, self.config, columns), copies)
        }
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
