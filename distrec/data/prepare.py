"""Preparing: check the files, fit the encoder on training rows, and write shuffled shards."""

from collections import defaultdict
from dataclasses import dataclass
from functools import partial

import numpy as np

from distrec import storage
from distrec.config import Config
from distrec.data.files import File
from distrec.data.passes import PartPiece, check_piece, encode_piece, fit_piece
from distrec.data.prepared import Labels, Prepared
from distrec.data.reading import cut_into_pieces, stage_text
from distrec.data.records import TAIL
from distrec.data.shards import Block, Dealing, Spill, task_rows, write_shard
from distrec.data.sources import Sources, input_columns, load_side_tables, target_columns
from distrec.data.split import HighestRanks, Split
from distrec.data.targets import Faults
from distrec.data.tasks import TaskMap, run_stage
from distrec.errors import InputError
from distrec.features.encoder import Encoder
from distrec.features.fitting import Statistics
from distrec.features.values import SideTable
from distrec.progress import Progress


def prepare(config: Config, sources: Sources, folder: str, task_map: TaskMap, progress: Progress) -> Prepared:
    side_tables = load_side_tables(config, sources)
    work = _Preparation(config, sources.parts, folder, task_map, progress)
    split = work.check()
    encoder = work.fit(side_tables, split)
    prepared, occurrences = work.encode(encoder, split)
    _check_learnable(config, prepared.labels)
    encoder.save(prepared.encoder_folder)
    prepared.finish(occurrences)
    return prepared


def prepare_for_evaluation(
    encoder: Encoder, files: list[File], folder: str, task_map: TaskMap, progress: Progress
) -> list[Block]:
    """Shards of labelled rows, encoded by an encoder that was fitted before."""
    work = _Preparation(encoder.config, {"test": files}, folder, task_map, progress)
    return work.encode(encoder, work.check())[0].parts["test"]


@dataclass
class _Preparation:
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

    def check(self) -> Split:
        train_rows = self.rows.get("train", 0)
        faults: dict[str, Faults] = defaultdict(Faults)
        highest = HighestRanks(self.config.data, train_rows)
        task = partial(check_piece, self.config, train_rows)
        results = run_stage("Checking labels", task, self.pieces, self.task_map, self.progress)
        for (part, _), (piece_faults, piece_highest) in zip(self.pieces, results, strict=True):
            faults[part].merge(piece_faults)
            highest.merge(piece_highest)
        for part, found in faults.items():
            found.raise_any(partial(_place_of_row, self.files[part]))
        self.cut_rows = highest.rows_each
        return highest.split()

    def fit(self, side_tables: dict[str, SideTable], split: Split) -> Encoder:
        statistics = Statistics(self.config)
        pieces = [piece for part, piece in self.pieces if part == "train"]
        task = partial(fit_piece, self.config, side_tables, split)
        for result in run_stage("Fitting features", task, pieces, self.task_map, self.progress):
            statistics.merge(result)
        return statistics.encoder(side_tables)

    def encode(self, encoder: Encoder, split: Split) -> tuple[Prepared, dict[int, np.ndarray]]:
        width = encoder.layout.width + TAIL
        rows = self.rows | {part: self.cut_rows for part, _ in split.lowest_ranks}
        dealings = {part: Dealing.plan(count, width, by_user=part != "train") for part, count in rows.items()}
        spills: dict[str, list[Spill]] = defaultdict(list)
        occurrences = {field.index: np.zeros(field.size) for field in encoder.layout.fields if field.large}
        labels = Labels()
        task = partial(encode_piece, encoder, split, dealings, self.scratch)
        for encoded in run_stage("Encoding", task, self.pieces, self.task_map, self.progress):
            labels += encoded.labels
            for part, spill in encoded.spills:
                spills[part].append(spill)
            for index, table_rows, counts in encoded.occurrences:
                occurrences[index][table_rows] += counts

        shards = [(part, shard) for part in spills for shard in range(dealings[part].shards)]
        shuffle = partial(_write_shard, self.folder, dict(spills), dealings, width)
        parts: dict[str, list[Block]] = {part: [] for part in spills}
        written = run_stage("Shuffling", shuffle, shards, self.task_map, self.progress)
        for (part, _), blocks in zip(shards, written, strict=True):
            parts[part] += blocks
        storage.remove(self.scratch)
        return Prepared(self.folder, encoder.layout, parts, labels), occurrences

    def _with_text_staged(self) -> dict[str, list[File]]:
        data = self.config.data
        texts = {file.path: file for files in self.files.values() for file in files if file.parquet is None}
        if not texts:
            return self.files
        columns = input_columns(self.config) + target_columns(self.config) + [data.time or data.label]
        copies = [(file, f"{self.scratch}/text-{index}.parquet") for index, file in enumerate(texts.values())]
        task = partial(stage_text, data, columns)
        staged = {it.path: it for it in run_stage("Reading text", task, copies, self.task_map, self.progress)}
        return {part: [staged.get(file.path, file) for file in files] for part, files in self.files.items()}

    def _note_absent_columns(self, part: str) -> None:
        files = [file for file in self.files[part] if sum(file.row_groups)]
        for name in self.config.features:
            lacking = sum(name not in file.columns and name not in file.partitions for file in files)
            if 0 < lacking < len(files):
                self.progress.note(f"{name!r} is missing from {lacking} of {len(files)} {part} files.")


def _write_shard(
    folder: str,
    spills: dict[str, list[Spill]],
    dealings: dict[str, Dealing],
    width: int,
    item: tuple[str, int],
) -> list[Block]:
    part, shard = item
    return write_shard(f"{folder}/{part}/{shard:05}.parquet", shard, spills[part], dealings[part], width)


def _place_of_row(files: list[File], row: int) -> str:
    for file in files:
        if row < sum(file.row_groups):
            break
        row -= sum(file.row_groups)
    return f"row {row + 1:,} of {file.path}"


def _check_learnable(config: Config, labels: Labels) -> None:
    if labels.weight == 0:
        raise InputError(f"Every training row has a weight of zero in {config.data.weight!r}.")
    if config.task == "click" and labels.mean in (0, 1):
        raise InputError(
            f"The label {config.data.label!r} is {labels.mean:g} in every training row. "
            "A click model needs both clicked and unclicked rows."
        )
