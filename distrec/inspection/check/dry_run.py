"""The samples, split and read as training would."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from distrec.config import Config
from distrec.features.keys import MISSING
from distrec.features.values import SideTable, Values, read_values
from distrec.inspection.sample import Sample
from distrec.prepare.scan import PartStats
from distrec.prepare.split import LEARNT_SOURCES, Copies, HighestRanks, ranks
from distrec.readers.targets import read_labels, read_times, read_weights


@dataclass(frozen=True)
class SampledPart:
    total: int
    """The rows of the whole part, of which the rest is a sample."""
    values: dict[str, Values]
    labels: np.ndarray
    weights: np.ndarray
    times: np.ndarray | None

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: np.ndarray, total: int) -> "SampledPart":
        values = {name: column.take(rows) for name, column in self.values.items()}
        times = None if self.times is None else self.times[rows]
        return SampledPart(total, values, self.labels[rows], self.weights[rows], times)

    def thinned(self, share: float) -> "SampledPart":
        count = min(max(round(share * self.total), 1), len(self))
        return self.take(np.arange(count) * len(self) // count, self.total)

    def interactions(self, config: Config) -> "SampledPart":
        """The rows that ranking learns from."""
        whole = (self.values[config.user.id] != MISSING) & (self.values[config.item.id] != MISSING)
        rows = np.flatnonzero(whole & (self.labels > 0) & (self.weights > 0))
        return self.take(rows, round(self.total * len(rows) / len(self)))


def part_stats(config: Config, part: str, sample: Sample) -> PartStats:
    stats = PartStats(config, part, len(sample))
    for slice_, numbers in zip(sample.slices, _row_numbers(sample), strict=True):
        stats.add(slice_.rows, numbers)
    return stats


def dry_run(
    config: Config, samples: dict[str, Sample], side_tables: dict[str, SideTable], copies: Copies | None
) -> tuple[dict[str, SampledPart], SampledPart]:
    """The parts, and all the rows that a refit ends with."""
    parts = {name: _read(config, samples[name], side_tables, name in LEARNT_SOURCES) for name in samples}
    whole, sample = parts["train"], samples["train"]
    cut_rows = HighestRanks(config.data, whole.total).rows_each
    scaled = {"holdout_max_rows": max(round(cut_rows * len(whole) / whole.total), 1)}
    highest = HighestRanks(config.data.model_copy(update=scaled), len(whole))
    slices = list(zip(sample.slices, _row_numbers(sample), strict=True))
    for slice_, numbers in slices if highest.parts else ():
        highest.add(ranks(config, slice_.rows, numbers, copies))
    split = highest.split(config, copies)
    masks = [split.parts_of(slice_.rows, numbers) for slice_, numbers in slices]
    for name in masks[0]:
        rows = np.flatnonzero(np.concatenate([mask[name] for mask in masks]))
        total = whole.total - cut_rows * len(highest.parts) if name == "train" else cut_rows
        parts[name] = whole.take(rows, len(rows) if sample.is_whole else total)
    if "carried" in parts and len(parts["train"]):
        parts["train"], whole = (_together([rows, parts["carried"]]) for rows in (parts["train"], whole))
    return {name: parts[name] for name in ("train", "valid", "test") if name in parts}, whole


def _together(parts: list[SampledPart]) -> SampledPart:
    """Each is thinned to the same share of its rows, so that together they are a fair sample."""
    share = min(len(part) / part.total for part in parts)
    parts = [part.thinned(share) for part in parts]
    return SampledPart(
        sum(part.total for part in parts),
        {name: _joined([part.values[name] for part in parts]) for name in parts[0].values},
        _joined([part.labels for part in parts]),
        _joined([part.weights for part in parts]),
        None if parts[0].times is None else _joined([part.times for part in parts]),
    )


def _row_numbers(sample: Sample) -> list[np.ndarray]:
    """Where the sample is all the rows, these are training's own numbers, so the split is the same."""
    if not sample.is_whole:
        return [slice_.numbers for slice_ in sample.slices]
    return np.split(np.arange(len(sample)), np.cumsum([len(slice_.numbers) for slice_ in sample.slices])[:-1])


def _read(config: Config, sample: Sample, side_tables: dict[str, SideTable], timed: bool) -> SampledPart:
    tables = [slice_.rows for slice_ in sample.slices]
    read = [read_values(config, side_tables, rows) for rows in tables]
    values = {name: _joined([columns[name] for columns in read]) for name in read[0]}
    labels = _joined([read_labels(config, rows) for rows in tables])
    weights = _joined([read_weights(config, rows) for rows in tables])
    times = _joined([read_times(config, rows) for rows in tables]) if timed and config.data.time else None
    return SampledPart(sample.total, values, labels, weights, times)


def _joined(parts: list[Values]) -> Values:
    return np.concatenate(parts) if isinstance(parts[0], np.ndarray) else pa.concat_arrays(parts)
