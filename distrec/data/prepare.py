"""Preparing: check the files, fit the encoder on training rows, and write shuffled shards."""

from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from itertools import chain

import numpy as np

from distrec import storage
from distrec.config import Config
from distrec.data.files import File
from distrec.data.passes import Encoding, PartPiece, RowSample, check_piece, fit_piece, tally_piece
from distrec.data.prepared import Labels, Prepared
from distrec.data.pretrained import write_pretrained
from distrec.data.reading import cut_into_pieces, stage_text
from distrec.data.records import TAIL
from distrec.data.shards import Block, Dealing, Spill, task_rows, write_shard
from distrec.data.sources import Sources, input_columns, load_side_tables, target_columns, time_columns
from distrec.data.split import HighestRanks, Split
from distrec.data.tallies import Folding, FoldSums, RecordPlan
from distrec.data.targets import Faults
from distrec.data.tasks import TaskMap, run_stage
from distrec.errors import InputError
from distrec.features.encoder import Encoder
from distrec.features.fitting import Statistics, with_crosses
from distrec.features.values import SideTable
from distrec.progress import Progress


def prepare(config: Config, sources: Sources, folder: str, task_map: TaskMap, progress: Progress) -> Prepared:
    side_tables = load_side_tables(config, sources)
    work = _Preparation(config, sources.parts, folder, task_map, progress)
    split = work.check()
    encoder, fold_sums = work.fit(side_tables, split)
    for side, table in side_tables.items():
        _report_matches(encoder, side, table, progress)
    prepared, occurrences = work.encode(encoder, fold_sums, split)
    prepared.labels.check_learnable(config)
    for side, files in sources.vectors.items():
        found = write_pretrained(encoder, config.entities[side], files, prepared.pretrained_folder(side))
        progress.note(f"{found:,} {side} IDs start from pre-trained vectors.")
    encoder.save(prepared.encoder_folder)
    prepared.finish(occurrences)
    return prepared


def prepare_for_evaluation(
    encoder: Encoder, files: list[File], folder: str, task_map: TaskMap, progress: Progress
) -> list[Block]:
    """Shards of labelled rows, encoded by an encoder that was fitted before."""
    work = _Preparation(encoder.config, {"test": files}, folder, task_map, progress)
    return work.encode(encoder, None, work.check())[0].parts["test"]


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
        return highest.split(self.config)

    def fit(self, side_tables: dict[str, SideTable], split: Split) -> tuple[Encoder, FoldSums | None]:
        statistics, samples = Statistics(self.config), []
        pieces = [piece for part, piece in self.pieces if part == "train"]
        task = partial(fit_piece, side_tables, split, self.rows["train"])
        for own, own_sample in run_stage("Fitting features", task, pieces, self.task_map, self.progress):
            statistics.merge(own)
            samples.append(own_sample)
        sample = RowSample.joined(samples)
        if not len(sample.labels):
            raise InputError(f"No rows are left to train on with data.holdout: {self.config.data.holdout}.")
        encoder = with_crosses(statistics.encoder(side_tables), statistics.rows, sample.values, sample.labels)
        if self.config.crosses == "auto":
            names = [field.name for field in encoder.layout.features("cross")]
            self.progress.note(f"Crosses chosen: {', '.join(names) or 'none'}.")
        if not self.config.model.track_records:
            return encoder, None
        folding = Folding.of(self.config, sample.times)
        plan = RecordPlan.of(encoder, statistics.rows, sample.values, sample.labels, folding)
        tallies = run_stage(
            "Tallying labels", partial(tally_piece, plan, split), pieces, self.task_map, self.progress
        )
        return plan.add_up(encoder, chain.from_iterable(tallies))

    def encode(
        self, encoder: Encoder, fold_sums: FoldSums | None, split: Split
    ) -> tuple[Prepared, dict[int, np.ndarray]]:
        width = encoder.layout.width + TAIL
        rows = self.rows | dict.fromkeys(split.lowest_ranks, self.cut_rows)
        dealings = {part: Dealing.plan(count, width, by_user=part != "train") for part, count in rows.items()}
        spills: dict[str, list[Spill]] = defaultdict(list)
        occurrences = {field.index: np.zeros(field.size) for field in encoder.layout.fields if field.large}
        labels = Labels()
        task = Encoding(encoder, fold_sums, split, dealings, self.scratch)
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
        texts = {file.path: file for files in self.files.values() for file in files if file.parquet is None}
        if not texts:
            return self.files
        columns = input_columns(self.config) + target_columns(self.config) + time_columns(self.config)
        copies = [(file, f"{self.scratch}/text-{index}.parquet") for index, file in enumerate(texts.values())]
        task = partial(stage_text, self.config, columns)
        staged = {it.path: it for it in run_stage("Reading text", task, copies, self.task_map, self.progress)}
        return {part: [staged.get(file.path, file) for file in files] for part, files in self.files.items()}

    def _note_absent_columns(self, part: str) -> None:
        files = self.files[part]
        for name in self.config.features:
            lacking = sum(not file.has(name) for file in files)
            if 0 < lacking < len(files):
                self.progress.note(f"{name!r} is missing from {lacking} of {len(files)} {part} files.")


def _report_matches(encoder: Encoder, side: str, table: SideTable, progress: Progress) -> None:
    name = encoder.config.entities[side].id
    found = table.index.find(encoder.codings[name].keys) >= 0
    if len(found) and not found.any():
        raise InputError(
            f"{side}.table has none of the training rows' {name} values. Are they written alike?"
        )
    if not found.all():
        progress.note(
            f"{side}.table lacks {(~found).sum():,} of the {len(found):,} IDs in the training rows."
        )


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
