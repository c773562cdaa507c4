"""Hashes of rows, which show that rows are copies of each other, in whatever files and order they come."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import bdtr

from distrec.config import Config
from distrec.features.values import Values, read_values
from distrec.hashing import GOLDEN, scramble

SKETCH_ROWS = 1 << 15
_HIGHEST = 2**64 - 1
# Sketches are compared only on this many shared rows, or on this many that chance would have left out.
_MIN_SHARED, _MIN_EXPECTED = 3, 20
# Labels are the same within this share of a deviation. Copies' differ at most this share as often as others'.
_ROUNDING, _DIFFERING_COPIES = 0.02, 1 / 3


def fingerprint_columns(config: Config, timed: bool) -> list[str]:
    """What tells one row from another, beside its time. An entity's features follow from its ID."""
    ids = [entity.id for entity in config.entities.values() if entity.id]
    if len(ids) == 2:  # Longer values would add little to these, and are slow to read.
        context = () if timed else config.context.features.items()
        return ids + sorted(name for name, feature in context if feature.kind in ("category", "number"))
    anonymous = [name for entity in config.entities.values() if not entity.id for name in entity.features]
    return ids + sorted([*anonymous, *config.context.features])


def fingerprints(config: Config, rows: pa.Table, times: np.ndarray | None) -> np.ndarray:
    """A uint64 for each row. The label is left out, since it can be corrected later."""
    names = fingerprint_columns(config, times is not None)
    values, hashes = read_values(config, {}, rows, names), np.zeros(rows.num_rows, np.uint64)
    for name in names:
        hashes = scramble(hashes * GOLDEN + _bits(values[name]))
    if times is not None:
        hashes = scramble(hashes * GOLDEN + np.ascontiguousarray(times, np.float64).view(np.uint64))
    return hashes


@dataclass(frozen=True)
class Sketch:
    """The rows whose fingerprints are up to a limit. So two sketches keep the same of the rows they share."""

    limit: int = _HIGHEST
    hashes: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))
    """Distinct, and in order."""
    sums: np.ndarray = field(default_factory=lambda: np.empty((3, 0)))
    """[3, hashes]: the rows, their labels and their squared labels."""

    @classmethod
    def of(cls, hashes: np.ndarray, labels: np.ndarray, total_rows: int) -> "Sketch":
        """The sketch of a batch from among `total_rows` rows."""
        limit = min(_HIGHEST * SKETCH_ROWS // total_rows, _HIGHEST)
        labels = labels[kept := hashes <= limit]
        return cls.joined([cls(limit, hashes[kept], np.stack([np.ones(len(labels)), labels, labels**2]))])

    @classmethod
    def joined(cls, parts: list["Sketch"]) -> "Sketch":
        hashes, places = np.unique(np.concatenate([part.hashes for part in parts]), return_inverse=True)
        sums = np.concatenate([part.sums for part in parts], axis=1)
        return cls(parts[0].limit, hashes, np.stack([np.bincount(places, row, len(hashes)) for row in sums]))

    @property
    def counts(self) -> np.ndarray:
        return self.sums[0]

    def up_to(self, limit: int) -> "Sketch":
        end = np.searchsorted(self.hashes, np.uint64(limit), side="right")
        return Sketch(min(limit, self.limit), self.hashes[:end], self.sums[:, :end])

    def has_copies(self, most_variance: float) -> bool:
        """Whether rows with one fingerprint vary in their labels by under this share of what all rows do.

        Copies have the same label, and rows that are alike by chance do not.
        """
        rows, labels, squares = self.sums
        if (repeats := rows.sum() - len(rows)) == 0:
            return False
        return bool((squares - labels**2 / rows).sum() / repeats < most_variance * self._variance)

    def overlaps(self, other: "Sketch", tolerated: float) -> bool:
        """Whether the two share more rows than chance explains, by over the `tolerated` share of either."""
        first, second = self.up_to(other.limit), other.up_to(self.limit)
        shared, in_first, in_second = np.intersect1d(first.hashes, second.hashes, True, return_indices=True)
        return len(shared) >= _MIN_SHARED and (
            first._is_hit_too_often(second, in_second, tolerated)
            or second._is_hit_too_often(first, in_first, tolerated)
            or first._lies_within(second)
        )

    def agrees_with(self, other: "Sketch") -> bool:
        """Whether the rows that the two share have the same labels far more often than any two rows."""
        _, here, there = np.intersect1d(self.hashes, other.hashes, True, return_indices=True)
        first, second = self.sums[1, here] / self.counts[here], other.sums[1, there] / other.counts[there]
        counts = other.counts[there]
        if (unchanged := self.counts[here] == counts).any():
            first, second, counts = first[unchanged], second[unchanged], counts[unchanged]
            # New labels can be close to the earlier ones, or nearly all zero. Only copies are the same.
            rounding = _ROUNDING * self._variance**0.5 + 1e-9
            differing = np.count_nonzero(np.abs(first - second) > rounding)
            by_chance = np.count_nonzero(np.abs(first - np.roll(second, 1)) > rounding)
            if differing > _DIFFERING_COPIES * by_chance:
                return False
        return bool(len(counts) and ((first - second) ** 2 * counts).mean() <= self._variance / 2 + 1e-12)

    @property
    def _variance(self) -> float:
        rows, labels, squares = self.sums.sum(axis=1)
        return max(squares / rows - (labels / rows) ** 2, 0.0)

    def _is_hit_too_often(self, other: "Sketch", shared: np.ndarray, tolerated: float) -> bool:
        # Good and Turing: a new row is like an earlier one as often as the earlier ones are like each other.
        chance = 1 - np.count_nonzero(self.counts == 1) / self.counts.sum()
        hit_rate = other.counts[shared].sum() / other.counts.sum()
        size = min(len(self.hashes), len(other.hashes))
        noise = 4 * (chance * (1 - chance) / size) ** 0.5 + 2 / size
        return bool(chance < 0.5 and hit_rate > chance + tolerated * (1 - chance) + noise)

    def _lies_within(self, other: "Sketch") -> bool:
        """Where most rows are like others, a copy still shows: it never has fewer of any of them."""
        both = Sketch.joined([self, other])
        counts = np.zeros(len(both.hashes))
        counts[np.searchsorted(both.hashes, self.hashes)] = self.counts
        others_share = other.counts.sum() / both.counts.sum()
        expected = bdtr((both.counts - 1) // 2, both.counts.astype(np.int64), others_share).sum()
        fewer = np.count_nonzero(2 * counts > both.counts)
        return bool(expected >= _MIN_EXPECTED and fewer < min(expected, len(self.hashes)) / 20)


def _bits(values: Values) -> np.ndarray:
    if not isinstance(values, np.ndarray):
        lengths = pc.list_value_length(values).fill_null(0).to_numpy()
        members = scramble(_bits(values.flatten().to_numpy(zero_copy_only=False)))
        sums, ends = np.concatenate([np.zeros(1, np.uint64), np.cumsum(members)]), np.cumsum(lengths)
        return sums[ends] - sums[ends - lengths]
    if values.dtype == np.int64:
        return values.view(np.uint64)
    # In single precision, a number is the same as text and in either type of float.
    numbers = np.nan_to_num(values, nan=-3e38).clip(-3e38, 3e38).astype(np.float32) + np.float32(0)
    return numbers.view(np.uint32).astype(np.uint64)
