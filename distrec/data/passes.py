"""What one task does with one piece of the files, in each pass that preparing makes over them."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from distrec.config import Config
from distrec.data.prepared import Labels
from distrec.data.reading import Piece, map_piece
from distrec.data.records import Records
from distrec.data.shards import Dealing, Spill, write_spill
from distrec.data.sources import input_columns, target_columns
from distrec.data.split import HighestRanks, Split, ranks
from distrec.data.targets import Faults, read_labels, read_times, read_weights
from distrec.features.encoder import Encoder
from distrec.features.fitting import Statistics
from distrec.features.layout import UNKNOWN
from distrec.features.values import SideTable, read_values
from distrec.hashing import random_bits

SPILL_BYTES = 1 << 26

PartPiece = tuple[str, Piece]
"""A piece, with the part whose files it is from."""


def check_piece(config: Config, train_rows: int, item: PartPiece) -> tuple[Faults, HighestRanks]:
    """First pass: find wrong labels, weights and times, and the rows that the split will cut."""
    part, piece = item
    faults, highest = Faults(), HighestRanks(config.data, train_rows)
    cutting = part == "train" and bool(highest.parts)

    def check(rows: pa.Table, numbers: np.ndarray) -> None:
        faults.check_targets(config, rows, numbers)
        if cutting:
            times = read_times(config, rows) if config.data.time else None
            if times is not None:
                faults.check(
                    f"The time {config.data.time!r} must be given", times, np.isfinite(times), numbers
                )
            highest.add(ranks(times, numbers))

    list(map_piece(check, piece, target_columns(config) + _time_column(config, cutting), config.data))
    return faults, highest


def fit_piece(config: Config, side_tables: dict[str, SideTable], split: Split, piece: Piece) -> Statistics:
    """Second pass: gather the encoder's statistics, from training rows alone."""
    statistics = Statistics(config)

    def fit(rows: pa.Table, numbers: np.ndarray) -> None:
        if split.lowest_ranks:
            training = _parts_of(config, split, rows, numbers)["train"]
            rows, numbers = rows.filter(training), numbers[training]
        statistics.add(read_values(config, side_tables, rows), random_bits(numbers, "sample"))

    columns = input_columns(config) + _time_column(config, bool(split.lowest_ranks))
    list(map_piece(fit, piece, columns, config.data))
    return statistics


@dataclass
class Encoded:
    spills: list[tuple[str, Spill]] = field(default_factory=list)
    """Each with the part that its rows belong to."""
    labels: Labels = field(default_factory=Labels)
    occurrences: list[tuple[int, np.ndarray, np.ndarray]] = field(default_factory=list)
    """A large field's index, rows of its table, and how many training rows use each."""


def encode_piece(
    encoder: Encoder, split: Split, dealings: dict[str, Dealing], folder: str, item: PartPiece
) -> Encoded:
    """Third pass: encode the rows, and spill them in the order of the shards that they go to."""
    source, piece = item
    config, result = encoder.config, Encoded()
    cutting = source == "train" and bool(split.lowest_ranks)
    waiting: dict[str, list[Records]] = {}

    def encode(rows: pa.Table, numbers: np.ndarray) -> dict[str, Records]:
        values = encoder.read(rows)
        labels, weights = read_labels(config, rows), read_weights(config, rows)
        lots = random_bits(numbers, "shuffle") >> np.uint64(32)
        records = Records.pack(encoder.encode(values), labels, weights, lots, values[config.user.id])
        if not cutting:
            return {source: records}
        parts = _parts_of(config, split, rows, numbers)
        return {part: records[np.flatnonzero(within)] for part, within in parts.items() if within.any()}

    def spill(part: str) -> None:
        path = f"{folder}/{source}-{piece.first_row}-{len(result.spills)}"
        result.spills.append((part, write_spill(path, waiting.pop(part), dealings[part])))

    columns = input_columns(config) + target_columns(config) + _time_column(config, cutting)
    for parts in map_piece(encode, piece, columns, config.data):
        for part, records in parts.items():
            if part == "train":
                _count(encoder, records, result)
            waiting.setdefault(part, []).append(records)
            # One row group can be far larger than a task's share.
            if sum(batch.matrix.nbytes for batch in waiting[part]) > max(
                SPILL_BYTES, dealings[part].shards << 19
            ):
                spill(part)
    for part in list(waiting):
        spill(part)
    return result


def _count(encoder: Encoder, records: Records, result: Encoded) -> None:
    result.labels += Labels.of(records.labels, records.weights)
    for large in encoder.layout.fields:
        if large.large:
            codes = records.codes[:, large.slots]
            result.occurrences.append((large.index, *np.unique(codes[codes > UNKNOWN], return_counts=True)))


def _time_column(config: Config, cutting: bool) -> list[str]:
    return [config.data.time] if cutting and config.data.time else []


def _parts_of(config: Config, split: Split, rows: pa.Table, numbers: np.ndarray) -> dict[str, np.ndarray]:
    return split.parts_of(ranks(read_times(config, rows) if config.data.time else None, numbers))
