"""What one task does with one piece of the files, in the passes that come before encoding."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from distrec.config import Config
from distrec.data.reading import Piece, map_piece
from distrec.data.sources import id_columns, input_columns, target_columns, time_columns
from distrec.data.split import HighestRanks, Split, rank_columns, ranks
from distrec.data.tallies import RecordPlan, Tally
from distrec.data.targets import Faults, read_labels, read_times
from distrec.features.fitting import Statistics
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
    side_tables: dict[str, SideTable], split: Split, train_rows: int, item: PartPiece
) -> tuple[Statistics, Statistics, RowSample]:
    """Second pass: gather the encoder's statistics, from training rows alone.

    Those of the cut rows only say what is not to be forgotten.
    """
    (source, piece), config, statistics = item, split.config, Statistics(split.config)
    cut = Statistics(config)
    candidates = config.features if config.crosses == "auto" else config.context.features
    sampled = id_columns(config) + [
        name for name, it in candidates.items() if it.kind in ("category", "number")
    ]
    share = SAMPLE_ROWS / train_rows

    def fit(rows: pa.Table, numbers: np.ndarray) -> RowSample:
        if config.train.forget_after:
            held_out = ~split.parts_from(source, rows, numbers)["train"]
            cut.add(
                read_values(config, side_tables, rows.filter(held_out)), numbers[held_out].view(np.uint64)
            )
        rows, numbers = _training_rows(split, source, rows, numbers)
        values = read_values(config, side_tables, rows)
        statistics.add(values, random_bits(numbers, "sample"))
        chosen = np.flatnonzero(random_shares(numbers, "choice") < share)
        times = read_times(config, rows)[chosen] if config.data.time else np.zeros(len(chosen))
        return RowSample(
            {name: values[name][chosen] for name in sampled}, read_labels(config, rows)[chosen], times
        )

    columns = input_columns(config) + target_columns(config) + split.columns_from(source)
    return statistics, cut, RowSample.joined(list(map_piece(fit, piece, columns, config)))


def tally_piece(plan: RecordPlan, split: Split, item: PartPiece) -> list[Tally]:
    """Third pass, for track records: add up the training labels. It reads only a few columns."""
    (source, piece), config = item, split.config
    columns = plan.columns + target_columns(config) + split.columns_from(source)
    return list(
        map_piece(lambda *batch: plan.tally(_training_rows(split, source, *batch)[0]), piece, columns, config)
    )


def _training_rows(
    split: Split, source: str, rows: pa.Table, numbers: np.ndarray
) -> tuple[pa.Table, np.ndarray]:
    training = split.parts_from(source, rows, numbers)["train"]
    return (rows, numbers) if training.all() else (rows.filter(training), numbers[training])
