"""What one task does with one piece of the files, in the passes that come before encoding."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from distrec.config import Config
from distrec.data.fingerprints import fingerprint_columns
from distrec.data.reading import Piece, map_piece
from distrec.data.scan import SAMPLE_ROWS, Scan
from distrec.data.sources import id_columns, input_columns, target_columns, time_columns
from distrec.data.split import Copies, HighestRanks, Split, rank_columns, ranks
from distrec.data.tallies import RecordPlan, Tally
from distrec.data.targets import read_labels, read_times
from distrec.features.fitting import Statistics
from distrec.features.lists import Fillers
from distrec.features.values import SideTable, read_values
from distrec.hashing import random_bits, random_shares

PartPiece = tuple[str, Piece]
"""A piece, with the part whose files it is from."""


def check_piece(config: Config, rows_by_part: dict[str, int], item: PartPiece) -> Scan:
    """First pass: find wrong labels, weights and times, the rows' sketches, and those that will be cut."""
    scan = Scan(config, item[0], rows_by_part[item[0]])
    columns = target_columns(config) + time_columns(config) + fingerprint_columns(config, timed=False)
    list(map_piece(scan.add, item[1], columns, config))
    return scan.compact()


def rank_piece(
    config: Config, train_rows: int, copies: Copies | None, floor: complex, item: PartPiece
) -> HighestRanks:
    """Find the rows that will be cut. None of them ranks below `floor`."""
    highest, columns = HighestRanks(config.data, train_rows), rank_columns(config, copies)
    for row_ranks in map_piece(
        partial(ranks, config, copies=copies),
        item[1],
        columns or target_columns(config) or id_columns(config),
        config,
    ):
        highest.add(row_ranks[row_ranks >= floor])
    return highest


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
    side_tables: dict[str, SideTable], fillers: Fillers, split: Split, train_rows: int, item: PartPiece
) -> tuple[Statistics, Statistics, RowSample]:
    """Second pass: gather the encoder's statistics, from training rows alone.

    Those of the cut rows only say what is not to be forgotten.
    """
    (source, piece), config, statistics = item, split.config, Statistics(split.config, fillers)
    cut = Statistics(config, fillers)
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


def tally_piece(plan: RecordPlan, split: Split, item: PartPiece) -> Tally:
    """Third pass, for track records: add up the training labels. It reads only a few columns."""
    (source, piece), config = item, split.config
    columns = plan.columns + target_columns(config) + split.columns_from(source)
    tally = Tally()
    for rows, _ in map_piece(partial(_training_rows, split, source), piece, columns, config):
        plan.tally(rows, tally)
    for cells in tally.cells.values():
        cells.compact()
    return tally


def _training_rows(
    split: Split, source: str, rows: pa.Table, numbers: np.ndarray
) -> tuple[pa.Table, np.ndarray]:
    training = split.parts_from(source, rows, numbers)["train"]
    return (rows, numbers) if training.all() else (rows.filter(training), numbers[training])
