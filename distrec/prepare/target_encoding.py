"""The pass that fits the target encodings, from sums of the training labels by fold."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from distrec.config import Config
from distrec.config.schema import id_columns
from distrec.features import target_encoding as track_records
from distrec.features.crosses import MAX_COMBINATIONS, cross_codes, cross_size, most_telling
from distrec.features.encoder import Encoder, LeftOut
from distrec.features.labels import LabelStats
from distrec.features.layout import Layout
from distrec.features.remap import cross_origins
from distrec.features.target_encoding import FOLDS, TargetEncoding
from distrec.features.values import Values, read_values
from distrec.hashing import random_bits
from distrec.readers.targets import read_labels, read_times, read_weights

# Records with more keys than this are added up in single precision, which halves their memory.
MAX_DOUBLE_KEYS = 1 << 20


@dataclass(frozen=True)
class KFold:
    """Folds are stretches of time or else pairs of user and item, so a burst or a repeat stays in one."""

    config: Config
    time_edges: np.ndarray | None

    @classmethod
    def of(cls, config: Config, times: np.ndarray) -> "KFold":
        edges = np.quantile(times, np.arange(1, FOLDS) / FOLDS, method="lower")
        return cls(config, edges if len(np.unique(edges)) >= FOLDS // 2 else None)

    def folds(self, rows: pa.Table, values: dict[str, Values]) -> np.ndarray:
        if self.time_edges is not None:
            return np.searchsorted(self.time_edges, read_times(self.config, rows))
        users, items = (values[name] for name in self.config.id_fields.values())
        pairs = random_bits(users, "fold") + items.view(np.uint64)
        return (random_bits(pairs, "fold") % np.uint64(FOLDS)).astype(np.int64)


class FoldTally:
    """One task's part in the records."""

    def __init__(self) -> None:
        self.rows, self.labels = 0, LabelStats()
        self.cells: dict[str, KeyedSums] = {}
        """For each record, the sums of the cells (key, fold) that its rows touch."""


@dataclass(frozen=True)
class FoldSums:
    folding: KFold
    sums: dict[str, np.ndarray]
    """For each record, [keys, folds, 2]."""

    def left_out(self, rows: pa.Table, values: dict[str, Values], training: np.ndarray) -> LeftOut:
        folds = self.folding.folds(rows, values)
        return lambda field, keys: self.sums[field.name][keys, folds] * training[:, None]


@dataclass(frozen=True)
class TargetEncodingPlan:
    """A record for each user and item, and one for each in the context that tells most about the label."""

    keys: Encoder
    """Encodes the few columns that the records are kept by."""
    records: dict[str, tuple[int, list[str]]]
    """Each record's number of keys, and its columns."""
    folding: KFold

    @classmethod
    def of(
        cls,
        encoder: Encoder,
        rows: int,
        sample: dict[str, np.ndarray],
        labels: np.ndarray,
        folding: KFold,
        earlier: Encoder | None,
    ) -> "TargetEncodingPlan":
        contexts = {field.name: field for field in encoder.layout.given("context") if field.name in sample}
        kept = {it.name: it for it in earlier.layout.fields if it.kind == "record"} if earlier else {}
        if earlier:
            best = next((earlier.layout.parents(it)[1].name for it in kept.values() if it.parents[1:]), None)
        else:
            best = most_telling(
                {name: encoder.transforms[name].codes(sample[name]) for name in contexts}, labels
            )
        layout, records = Layout(()), {}
        ids = [field for field in encoder.layout.ids if field.name in id_columns(encoder.config)]
        for field in ids + ([contexts[best]] if best else []):
            layout = layout.plus(field.name, field.side, field.kind, field.size)
        for own in layout.ids:
            records[f"record of {own.name}"] = (own.size, [own.name])
            name = f"record of {own.name} x {best}"
            if best and (name in kept if earlier else own.size <= MAX_COMBINATIONS // 4):
                before = (
                    (len(earlier.transforms[name].totals), earlier.layout.parents(kept[name]))
                    if earlier
                    else None
                )
                records[name] = (cross_size([own, contexts[best]], rows, before), [own.name, best])
        return cls(replace(encoder, layout=layout, side_tables={}), records, folding)

    @property
    def columns(self) -> list[str]:
        return [field.name for field in self.keys.layout.fields]

    def tally(self, rows: pa.Table, tally: FoldTally) -> None:
        """Add some training rows."""
        config, by_name = self.keys.config, {field.name: field for field in self.keys.layout.fields}
        values = read_values(config, {}, rows, self.columns)
        codes, folds = self.keys.encode(values), self.folding.folds(rows, values)
        labels, weights = read_labels(config, rows), read_weights(config, rows)
        tally.rows, tally.labels = tally.rows + rows.num_rows, tally.labels + LabelStats.of(labels, weights)
        for name, (size, columns) in self.records.items():
            parents = [by_name[column] for column in columns]
            keys = cross_codes(size, parents, codes, self.keys.transforms)[:, 0].astype(np.int64)
            distinct, inverse = np.unique(keys * FOLDS + folds, return_inverse=True)
            sums = np.stack([np.bincount(inverse, it) for it in (weights, weights * labels)], 1)
            tally.cells.setdefault(name, KeyedSums()).add(distinct, sums)

    def merge_tallies(
        self, encoder: Encoder, tallies: Iterable[FoldTally], earlier: Encoder | None
    ) -> tuple[Encoder, FoldSums]:
        """The encoder with the records added, and what training rows must take out of them again."""
        rows, labels = 0, LabelStats()
        sums: dict[str, np.ndarray] = {
            name: np.zeros((size * FOLDS, 2), np.float64 if size <= MAX_DOUBLE_KEYS else np.float32)
            for name, (size, _) in self.records.items()
        }
        for tally in tallies:
            rows, labels = rows + tally.rows, labels + tally.labels
            for name, cells in tally.cells.items():
                cells.add_to(sums[name])
        if not earlier:
            labels.check_learnable(encoder.config)

        layout, transforms = encoder.layout, dict(encoder.transforms)
        by_name = {field.name: field for field in layout.fields}
        for name, (size, columns) in self.records.items():
            parents, clicks = [by_name[column] for column in columns], encoder.config.rules.binary_labels
            if earlier:  # Its mean stays, so that the totals add up.
                record, made_of = earlier.transforms[name], tuple(parent.index for parent in parents)
                origins = cross_origins(earlier, encoder, made_of, size, record.totals[:, 0] > 0)
                record = replace(record, totals=record.totals[origins.clip(min=0)] * (origins > 0)[:, None])
            else:
                record = TargetEncoding(
                    np.zeros((1, 2), np.float32), labels.mean, labels.deviation or 1.0, clicks
                )
            for some in np.array_split(sums[name], 1 + size // MAX_DOUBLE_KEYS):
                some[:, 1] -= record.mean * some[:, 0]
            sums[name] *= rows / (labels.weight or 1)
            sums[name] = sums[name].astype(np.float32, copy=False).reshape(size, FOLDS, 2)
            totals = sums[name].sum(1)
            transforms[name] = replace(record, totals=np.add(totals, record.totals, out=totals))
            layout = layout.plus(name, parents[0].side, "record", 2, track_records.WIDTH, parents)
        return replace(encoder, layout=layout, transforms=transforms), FoldSums(self.folding, sums)


class KeyedSums:
    """Its size follows the distinct keys, and not the rows."""

    def __init__(self) -> None:
        self._parts: list[tuple[np.ndarray, np.ndarray]] = []

    def add(self, keys: np.ndarray, sums: np.ndarray) -> None:
        """Distinct keys, and their sums [keys, columns]."""
        self._parts.append((keys, sums))
        # Waiting until the new parts outweigh the old keeps the total work near linear.
        if sum(len(keys) for keys, _ in self._parts[1:]) > max(2 * len(self._parts[0][0]), 1 << 20):
            self.compact()

    def compact(self) -> Self:
        if len(self._parts) > 1:
            keys, sums = map(np.concatenate, zip(*self._parts, strict=True))
            if len(keys) and keys.max() < 4 * len(keys):  # Far faster than sorting.
                used = np.bincount(keys) > 0
                distinct, places = np.flatnonzero(used).astype(keys.dtype), (np.cumsum(used) - 1)[keys]
            else:
                distinct, places = np.unique(keys, return_inverse=True)
            totals = [np.bincount(places, column, len(distinct)) for column in sums.T]
            self._parts = [(distinct, np.stack(totals, axis=1))]
        return self

    def add_to(self, totals: np.ndarray) -> None:
        """`totals` has a row for every key."""
        for keys, sums in self._parts:
            totals[keys] += sums
