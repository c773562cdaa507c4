"""Adding up the training labels behind the track records, fold by fold."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from distrec.config import Config
from distrec.data.labels import Labels
from distrec.data.sources import id_columns
from distrec.data.sums import KeyedSums
from distrec.data.targets import read_labels, read_times, read_weights
from distrec.features import track_records
from distrec.features.crosses import MOST_COMBINATIONS, cross_codes, cross_size
from distrec.features.encoder import Encoder, LeftOut
from distrec.features.growth import cross_origins
from distrec.features.layout import Layout
from distrec.features.selection import most_telling
from distrec.features.track_records import FOLDS, TrackRecord
from distrec.features.values import Values, read_values
from distrec.hashing import random_bits

# Records with more keys than this are added up in single precision, which halves their memory.
MOST_DOUBLE_KEYS = 1 << 20


@dataclass(frozen=True)
class Folding:
    """Folds are stretches of time or else pairs of user and item, so a burst or a repeat stays in one."""

    config: Config
    time_edges: np.ndarray | None

    @classmethod
    def of(cls, config: Config, times: np.ndarray) -> "Folding":
        edges = np.quantile(times, np.arange(1, FOLDS) / FOLDS, method="lower")
        return cls(config, edges if len(np.unique(edges)) >= FOLDS // 2 else None)

    def folds(self, rows: pa.Table, values: dict[str, Values]) -> np.ndarray:
        if self.time_edges is not None:
            return np.searchsorted(self.time_edges, read_times(self.config, rows))
        users, items = (values[name] for name in self.config.id_fields.values())
        pairs = random_bits(users, "fold") + items.view(np.uint64)
        return (random_bits(pairs, "fold") % np.uint64(FOLDS)).astype(np.int64)


class Tally:
    """One task's part in the records."""

    def __init__(self) -> None:
        self.rows, self.labels = 0, Labels()
        self.cells: dict[str, KeyedSums] = {}
        """For each record, the sums of the cells (key, fold) that its rows touch."""


@dataclass(frozen=True)
class FoldSums:
    folding: Folding
    sums: dict[str, np.ndarray]
    """For each record, [keys, folds, 2]."""

    def left_out(self, rows: pa.Table, values: dict[str, Values], training: np.ndarray) -> LeftOut:
        folds = self.folding.folds(rows, values)
        return lambda field, keys: self.sums[field.name][keys, folds] * training[:, None]


@dataclass(frozen=True)
class RecordPlan:
    """A record for each user and item, and one for each in the context that tells most about the label."""

    keys: Encoder
    """Encodes the few columns that the records are kept by."""
    records: dict[str, tuple[int, list[str]]]
    """Each record's number of keys, and its columns."""
    folding: Folding

    @classmethod
    def of(
        cls,
        encoder: Encoder,
        rows: int,
        sample: dict[str, np.ndarray],
        labels: np.ndarray,
        folding: Folding,
        earlier: Encoder | None,
    ) -> "RecordPlan":
        contexts = {field.name: field for field in encoder.layout.given("context") if field.name in sample}
        kept = {it.name: it for it in earlier.layout.fields if it.kind == "record"} if earlier else {}
        if earlier:
            best = next((earlier.layout.parents(it)[1].name for it in kept.values() if it.parents[1:]), None)
        else:
            best = most_telling(
                {name: encoder.codings[name].codes(sample[name]) for name in contexts}, labels
            )
        layout, records = Layout(()), {}
        ids = [field for field in encoder.layout.ids if field.name in id_columns(encoder.config)]
        for field in ids + ([contexts[best]] if best else []):
            layout = layout.plus(field.name, field.side, field.kind, field.size)
        for own in layout.ids:
            records[f"record of {own.name}"] = (own.size, [own.name])
            name = f"record of {own.name} x {best}"
            if best and (name in kept if earlier else own.size <= MOST_COMBINATIONS // 4):
                before = (
                    (len(earlier.codings[name].totals), earlier.layout.parents(kept[name]))
                    if earlier
                    else None
                )
                records[name] = (cross_size([own, contexts[best]], rows, before), [own.name, best])
        return cls(replace(encoder, layout=layout, side_tables={}), records, folding)

    @property
    def columns(self) -> list[str]:
        return [field.name for field in self.keys.layout.fields]

    def tally(self, rows: pa.Table, tally: Tally) -> None:
        """Add some training rows."""
        config, by_name = self.keys.config, {field.name: field for field in self.keys.layout.fields}
        values = read_values(config, {}, rows, self.columns)
        codes, folds = self.keys.encode(values), self.folding.folds(rows, values)
        labels, weights = read_labels(config, rows), read_weights(config, rows)
        tally.rows, tally.labels = tally.rows + rows.num_rows, tally.labels + Labels.of(labels, weights)
        for name, (size, columns) in self.records.items():
            parents = [by_name[column] for column in columns]
            keys = cross_codes(size, parents, codes, self.keys.codings)[:, 0].astype(np.int64)
            distinct, inverse = np.unique(keys * FOLDS + folds, return_inverse=True)
            sums = np.stack([np.bincount(inverse, it) for it in (weights, weights * labels)], 1)
            tally.cells.setdefault(name, KeyedSums()).add(distinct, sums)

    def add_up(
        self, encoder: Encoder, tallies: Iterable[Tally], earlier: Encoder | None
    ) -> tuple[Encoder, FoldSums]:
        """The encoder with the records added, and what training rows must take out of them again."""
        rows, labels = 0, Labels()
        sums: dict[str, np.ndarray] = {
            name: np.zeros((size * FOLDS, 2), np.float64 if size <= MOST_DOUBLE_KEYS else np.float32)
            for name, (size, _) in self.records.items()
        }
        for tally in tallies:
            rows, labels = rows + tally.rows, labels + tally.labels
            for name, cells in tally.cells.items():
                cells.add_to(sums[name])
        if not earlier:
            labels.check_learnable(encoder.config)

        layout, codings = encoder.layout, dict(encoder.codings)
        by_name = {field.name: field for field in layout.fields}
        for name, (size, columns) in self.records.items():
            parents, clicks = [by_name[column] for column in columns], encoder.config.task == "click"
            if earlier:  # Its mean stays, so that the totals add up.
                record, made_of = earlier.codings[name], tuple(parent.index for parent in parents)
                origins = cross_origins(earlier, encoder, made_of, size, record.totals[:, 0] > 0)
                record = replace(record, totals=record.totals[origins.clip(min=0)] * (origins > 0)[:, None])
            else:
                record = TrackRecord(
                    np.zeros((1, 2), np.float32), labels.mean, labels.deviation or 1.0, clicks
                )
            for some in np.array_split(sums[name], 1 + size // MOST_DOUBLE_KEYS):
                some[:, 1] -= record.mean * some[:, 0]
            sums[name] *= rows / (labels.weight or 1)
            sums[name] = sums[name].astype(np.float32, copy=False).reshape(size, FOLDS, 2)
            totals = sums[name].sum(1)
            codings[name] = replace(record, totals=np.add(totals, record.totals, out=totals))
            layout = layout.plus(name, parents[0].side, "record", 2, track_records.WIDTH, parents)
        return replace(encoder, layout=layout, codings=codings), FoldSums(self.folding, sums)
