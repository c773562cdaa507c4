"""The first look at a run's files: cutting them into pieces, checking their labels, and finding the split."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from distrec.config import Config
from distrec.data.files import File
from distrec.data.passes import PartPiece, check_piece, rank_piece
from distrec.data.reading import cut_into_pieces, stage_text
from distrec.data.records import TAIL
from distrec.data.scan import Scan
from distrec.data.shards import task_rows
from distrec.data.sources import input_columns, target_columns, time_columns
from distrec.data.split import LEARNT_SOURCES, HighestRanks, Split
from distrec.data.tasks import TaskMap, run_stage
from distrec.errors import InputError
from distrec.progress import Progress
from distrec.threads import Item, Result, usable_cores

PIECES_PER_CPU, FEWEST_PIECES = 3, 16


@dataclass
class Survey:
    """What all later passes start from. They keep their temporary files in `scratch`."""

    config: Config
    files: dict[str, list[File]]
    folder: str
    task_map: TaskMap
    progress: Progress
    cpus: int = field(default_factory=usable_cores)
    """That the task map has."""

    def __post_init__(self) -> None:
        self.scratch = f"{self.folder}/scratch"
        self.files = self._with_text_staged()
        self.rows = {part: sum(sum(file.row_groups) for file in files) for part, files in self.files.items()}
        self.pieces: list[PartPiece] = []
        for part, files in self.files.items():
            if not self.rows[part]:
                raise InputError(f"There are no rows in {files[0].path}{' or beside it' * (len(files) > 1)}.")
            rows_each = task_rows(self.rows[part], len(input_columns(self.config)) + TAIL)
            # A task's result is as large as the vocabularies, so their number must not follow the rows.
            rows_each = max(rows_each, self.rows[part] // max(PIECES_PER_CPU * self.cpus, FEWEST_PIECES))
            self.pieces += [(part, piece) for piece in cut_into_pieces(files, rows_each)]
            self._note_absent_columns(part)
        self.scans = self._scan()
        self.split, self.cut_rows = self._find_split()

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

    def _scan(self) -> dict[str, Scan]:
        scans = {part: Scan(self.config, part, rows) for part, rows in self.rows.items()}
        for found in self.run("Checking labels", partial(check_piece, self.config, self.rows), self.pieces):
            scans[found.part].merge(found)
        for part, scan in scans.items():
            scan.faults.raise_any(partial(_place_of_row, self.files[part]))
        return scans

    def _find_split(self) -> tuple[Split, int]:
        """And the rows of each cut part."""
        if not (scan := self.scans.get("train")):
            return Split(self.config, {}), 0
        highest, copies, sample = HighestRanks(self.config.data, scan.rows), scan.copies(), scan.ranks
        if len(sample) == scan.rows and not copies:
            highest.add(sample)
        # Tasks send only the ranks above a floor. Should that be too high after all, they send them all.
        for floor in (highest.floor(sample, scan.rows), complex(-np.inf)) if highest.parts else ():
            if not highest.complete:
                highest = HighestRanks(self.config.data, scan.rows)
                ranking = partial(rank_piece, self.config, scan.rows, copies, floor)
                for found in self.run("Finding the cut", ranking, self.uncut(self.folder).pieces):
                    highest.merge(found)
        return highest.split(self.config, copies), highest.rows_each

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
