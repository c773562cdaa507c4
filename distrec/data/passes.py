"""What one task does with one piece of the files, in each pass that preparing makes over them."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa

from distrec.config import Config
from distrec.data.prepared import Labels
from distrec.data.reading import Piece, map_piece
from distrec.data.records import Records
from distrec.data.shards import Dealing, spill_records
from distrec.data.sources import id_columns, input_columns, target_columns, time_columns
from distrec.data.spills import SPILL_BYTES, Spill
from distrec.data.split import HighestRanks, Split, rank_columns, ranks
from distrec.data.tallies import FoldSums, RecordPlan, Tally
from distrec.data.targets import Faults, read_labels, read_times, read_weights
from distrec.features.encoder import Encoder
from distrec.features.fitting import Statistics
from distrec.features.layout import UNKNOWN
from distrec.features.values import SideTable, read_values
from distrec.hashing import random_bits, random_shares

SAMPLE_ROWS = 100_000

PartPiece = tuple[str, Piece]
"""A piece, with the part whose files it is from."""


def check_piece(config: Config, train_rows: int, item: PartPiece) -> tuple[Faults, HighestRanks]:
    """First pass: find wrong labels, weights and times, and the rows that the split will cut."""
    part, piece = item
    faults, highest = Faults(), HighestRanks(config.data, train_rows)

    def check(rows: pa.Table, numbers: np.ndarray) -> None:
        faults.check_targets(config, rows, numbers)
        if part == "train" and config.data.time:
            faults.check_times(config, rows, numbers)
        if part == "train" and highest.parts:
            highest.add(ranks(config, rows, numbers))

    columns = target_columns(config) or [config.user.id]  # With no column at all, no rows would come.
    columns += time_columns(config) + rank_columns(config) if part == "train" else []
    list(map_piece(check, piece, columns, config))
    return faults, highest


@dataclass
class RowSample:
    """Random training rows, on which derived fields are chosen."""

    values: dict[str, np.ndarray]
    labels: np.ndarray
    times: np.ndarray
    """All zero if there is no time column."""

    @classmethod
    def joined(cls, parts: list["RowSample"]) -> "RowSample":
        values = {name: np.concatenate([part.values[name] for part in parts]) for name in parts[0].values}
        return cls(
            values, np.concatenate([it.labels for it in parts]), np.concatenate([it.times for it in parts])
        )


def fit_piece(
    side_tables: dict[str, SideTable], split: Split, train_rows: int, piece: Piece
) -> tuple[Statistics, RowSample]:
    """Second pass: gather the encoder's statistics, from training rows alone."""
    config, statistics = split.config, Statistics(split.config)
    candidates = config.features if config.crosses == "auto" else config.context.features
    sampled = id_columns(config) + [
        name for name, it in candidates.items() if it.kind in ("category", "number")
    ]
    share = SAMPLE_ROWS / train_rows

    def fit(rows: pa.Table, numbers: np.ndarray) -> RowSample:
        rows, numbers = _training_rows(split, rows, numbers)
        values = read_values(config, side_tables, rows)
        statistics.add(values, random_bits(numbers, "sample"))
        chosen = np.flatnonzero(random_shares(numbers, "choice") < share)
        times = read_times(config, rows)[chosen] if config.data.time else np.zeros(len(chosen))
        return RowSample(
            {name: values[name][chosen] for name in sampled}, read_labels(config, rows)[chosen], times
        )

    columns = input_columns(config) + target_columns(config) + time_columns(config) + split.columns
    return statistics, RowSample.joined(list(map_piece(fit, piece, columns, config)))


def tally_piece(plan: RecordPlan, split: Split, piece: Piece) -> list[Tally]:
    """Third pass, for track records: add up the training labels. It reads only a few columns."""
    config = split.config
    columns = plan.columns + target_columns(config) + time_columns(config) + split.columns
    return list(
        map_piece(lambda *batch: plan.tally(_training_rows(split, *batch)[0]), piece, columns, config)
    )


@dataclass
class Encoded:
    spills: list[tuple[str, Spill]] = field(default_factory=list)
    """Each with the part that its rows belong to."""
    labels: Labels = field(default_factory=Labels)
    occurrences: list[tuple[int, np.ndarray, np.ndarray]] = field(default_factory=list)
    """A large field's index, rows of its table, and how many training rows use each."""


@dataclass(frozen=True)
class Encoding:
    """Last pass: encode the rows, and spill them in the order of the shards that they go to."""

    encoder: Encoder
    fold_sums: FoldSums | None
    split: Split
    dealings: dict[str, Dealing]
    folder: str

    def __call__(self, item: PartPiece) -> Encoded:
        source, piece = item
        config, result = self.encoder.config, Encoded()
        waiting: dict[str, list[Records]] = {}

        def spill(part: str) -> None:
            path = f"{self.folder}/{source}-{piece.first_row}-{len(result.spills)}"
            result.spills.append((part, spill_records(path, waiting.pop(part), self.dealings[part])))

        columns = input_columns(config) + target_columns(config)
        columns += time_columns(config) + self.split.columns if source == "train" else []
        for parts in map_piece(partial(self._encode, source), piece, columns, config):
            for part, records in parts.items():
                if part == "train":
                    self._count(records, result)
                waiting.setdefault(part, []).append(records)
                # One row group can be far larger than a task's share.
                held = sum(batch.matrix.nbytes for batch in waiting[part])
                if held > max(SPILL_BYTES, self.dealings[part].shards << 19):
                    spill(part)
        for part in list(waiting):
            spill(part)
        return result

    def _encode(self, source: str, rows: pa.Table, numbers: np.ndarray) -> dict[str, Records]:
        config, values = self.encoder.config, self.encoder.read(rows)
        parts = (
            self.split.parts_of(rows, numbers) if source == "train" else {source: np.ones(len(numbers), bool)}
        )
        training = parts.get("train", np.zeros(len(numbers), bool))
        left_out = (
            self.fold_sums.left_out(rows, values, training) if self.fold_sums and source == "train" else None
        )
        labels, weights = read_labels(config, rows), read_weights(config, rows)
        # In held-out rows of a down-sampled log, each negative stands for those that were dropped too.
        weights = np.where(
            training | (labels != 0), weights, weights / config.data.logged_negatives.get(source, 1)
        )
        if source == "train" and config.data.keep_negatives < 1:
            # Dropped only now, these rows still count in the vocabularies and the track records.
            parts["train"] = training & (
                (labels == 1) | (random_shares(numbers, "negatives") < config.data.keep_negatives)
            )
        lots = random_bits(numbers, "shuffle") >> np.uint64(32)
        records = Records.pack(
            self.encoder.encode(values, left_out), labels, weights, lots, values[config.user.id]
        )
        return {
            part: records if own.all() else records[np.flatnonzero(own)]
            for part, own in parts.items()
            if own.any()
        }

    def _count(self, records: Records, result: Encoded) -> None:
        result.labels += Labels.of(records.labels, records.weights)
        for large in self.encoder.layout.fields:
            if large.large:
                codes = records.codes[:, large.slots]
                result.occurrences.append(
                    (large.index, *np.unique(codes[codes > UNKNOWN], return_counts=True))
                )


def _training_rows(split: Split, rows: pa.Table, numbers: np.ndarray) -> tuple[pa.Table, np.ndarray]:
    training = split.parts_of(rows, numbers)["train"]
    return (rows, numbers) if training.all() else (rows.filter(training), numbers[training])
