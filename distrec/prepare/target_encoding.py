"""The pass that fits the target encodings, from sums of the training labels by fold."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from distrec.config import Config
from distrec.config.schema import id_columns
from distrec.features.crosses import MAX_COMBINATIONS, cross_codes, cross_size, most_telling
from distrec.features.encoder import Encoder, LeftOut
from distrec.features.labels import LabelStats
from distrec.features.layout import Field, Layout
from distrec.features.remap import cross_origins
from distrec.features.target_encoding import FOLDS, WIDTH, TargetEncoding
from distrec.features.values import Values, read_values
from distrec.hashing import random_bits
from distrec.readers.targets import read_labels, read_times, read_weights

# Encodings with more keys than this are added up in single precision, which halves their memory.
MAX_DOUBLE_KEYS = 1 << 20


def scoring_contexts(encoder: Encoder, sample: dict[str, np.ndarray]) -> dict[str, Field]:
    """The context features of one value each that rows to score will have."""
    features, fields = encoder.config.features, encoder.layout.given("context")
    sampled = (field for field in fields if field.name in sample and field.kind in ("category", "number"))
    return {field.name: field for field in sampled if not features[field.name].training_only}


@dataclass(frozen=True)
class KFold:
    """Folds are periods of time or else pairs of user and item, so a burst or a repeat stays in one."""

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
    """One task's sums of the training labels."""

    def __init__(self) -> None:
        self.rows, self.labels = 0, LabelStats()
        self.cells: dict[str, KeyedSums] = {}
        """For each encoding, the sums of the cells (key, fold) that its rows touch."""


@dataclass(frozen=True)
class FoldSums:
    k_fold: KFold
    sums: dict[str, np.ndarray]
    """For each encoding, [keys, folds, 2]."""

    def left_out(self, rows: pa.Table, values: dict[str, Values], training: np.ndarray) -> LeftOut:
        folds = self.k_fold.folds(rows, values)
        return lambda field, keys: self.sums[field.name][keys, folds] * training[:, None]


@dataclass(frozen=True)
class TargetEncodingPlan:
    """An encoding of each ID, and one of its cross with the context that tells most about the label."""

    keys: Encoder
    """Encodes the few columns that the target encodings are keyed by."""
    encodings: dict[str, tuple[int, list[str]]]
    """Each encoding's number of keys, and its columns."""
    k_fold: KFold

    @classmethod
    def of(
        cls,
        encoder: Encoder,
        rows: int,
        sample: dict[str, np.ndarray],
        labels: np.ndarray,
        k_fold: KFold,
        earlier: Encoder | None,
    ) -> "TargetEncodingPlan":
        contexts = scoring_contexts(encoder, sample)
        before = {}  # The parent run's encodings: their numbers of keys, and their parents.
        if earlier:
            for old in earlier.layout.fields:
                if old.kind == "record":
                    before[old.name] = len(earlier.transforms[old.name].totals), earlier.layout.parents(old)
            best = next((parents[1].name for _, parents in before.values() if parents[1:]), None)
        else:
            codes = {name: encoder.transforms[name].codes(sample[name]) for name in contexts}
            best = most_telling(codes, labels)
        layout, encodings = Layout(()), {}
        ids = [field for field in encoder.layout.ids if field.name in id_columns(encoder.config)]
        for field in ids + ([contexts[best]] if best else []):
            layout = layout.plus(field.name, field.side, field.kind, field.size)
        for field in layout.ids:
            encodings[f"record of {field.name}"] = (field.size, [field.name])
            name = f"record of {field.name} x {best}"
            if best and (name in before if earlier else field.size <= MAX_COMBINATIONS // 4):
                size = cross_size([field, contexts[best]], rows, before.get(name))
                encodings[name] = (size, [field.name, best])
        return cls(replace(encoder, layout=layout, side_tables={}), encodings, k_fold)

    @property
    def columns(self) -> list[str]:
        return [field.name for field in self.keys.layout.fields]

    def tally(self, rows: pa.Table, tally: FoldTally) -> None:
        """Add some training rows."""
        config = self.keys.config
        values = read_values(config, {}, rows, self.columns)
        codes, folds = self.keys.encode(values), self.k_fold.folds(rows, values)
        labels, weights = read_labels(config, rows), read_weights(config, rows)
        tally.rows, tally.labels = tally.rows + rows.num_rows, tally.labels + LabelStats.of(labels, weights)
        for name, (size, columns) in self.encodings.items():
            parents = list(map(self.keys.layout.named, columns))
            keys = cross_codes(size, parents, codes, self.keys.transforms)[:, 0].astype(np.int64)
            distinct, inverse = np.unique(keys * FOLDS + folds, return_inverse=True)
            sums = np.stack([np.bincount(inverse, terms) for terms in (weights, weights * labels)], 1)
            tally.cells.setdefault(name, KeyedSums()).add(distinct, sums)

    def merge_tallies(
        self, encoder: Encoder, tallies: Iterable[FoldTally], earlier: Encoder | None
    ) -> tuple[Encoder, FoldSums]:
        """The encoder with the target encodings added, and what training rows must take out of them again."""
        rows, labels = 0, LabelStats()
        sums: dict[str, np.ndarray] = {
            name: np.zeros((size * FOLDS, 2), np.float64 if size <= MAX_DOUBLE_KEYS else np.float32)
            for name, (size, _) in self.encodings.items()
        }
        for tally in tallies:
            rows, labels = rows + tally.rows, labels + tally.labels
            for name, cells in tally.cells.items():
                cells.add_to(sums[name])
        if not earlier:
            labels.check_learnable(encoder.config)

        layout, transforms = encoder.layout, dict(encoder.transforms)
        for name, (size, columns) in self.encodings.items():
            parents, clicks = list(map(layout.named, columns)), encoder.config.rules.binary_labels
            if earlier:  # Its mean stays, so that the totals add up.
                encoding, made_of = earlier.transforms[name], tuple(parent.index for parent in parents)
                origins = cross_origins(earlier, encoder, made_of, size, encoding.totals[:, 0] > 0)
                totals = encoding.totals[origins.clip(min=0)] * (origins > 0)[:, None]
                encoding = replace(encoding, totals=totals)
            else:
                totals = np.zeros((1, 2), np.float32)
                encoding = TargetEncoding(totals, labels.mean, labels.deviation or 1.0, clicks)
            for batch in np.array_split(sums[name], 1 + size // MAX_DOUBLE_KEYS):
                batch[:, 1] -= encoding.mean * batch[:, 0]
            sums[name] *= rows / (labels.weight or 1)
            sums[name] = sums[name].astype(np.float32, copy=False).reshape(size, FOLDS, 2)
            totals = sums[name].sum(1)
            transforms[name] = replace(encoding, totals=np.add(totals, encoding.totals, out=totals))
            layout = layout.plus(name, parents[0].side, "record", 2, WIDTH, parents)
        return replace(encoder, layout=layout, transforms=transforms), FoldSums(self.k_fold, sums)


class KeyedSums:
    """Sums by key, which add up over batches and tasks. Memory follows the distinct keys, not the rows."""

    def __init__(self) -> None:
        self._parts: list[tuple[np.ndarray, np.ndarray]] = []

    def add(self, keys: np.ndarray, sums: np.ndarray) -> None:
        """Distinct keys, and their sums [keys, columns]."""
        self._parts.append((keys, sums))
        # Waiting until the new parts outweigh the old keeps the total work near linear.
        if sum(len(keys) for keys, _ in self._parts[1:]) > max(2 * len(self._parts[0][0]), 1 << 20):
            self.compact()

    def compact(self) -> None:
        if len(self._parts) > 1:
            keys, sums = map(np.concatenate, zip(*self._parts, strict=True))
            if len(keys) and keys.max() < 4 * len(keys):  # Far faster than sorting.
                used = np.bincount(keys) > 0
                distinct, places = np.flatnonzero(used).astype(keys.dtype), (np.cumsum(used) - 1)[keys]
            else:
                distinct, places = np.unique(keys, return_inverse=True)
            totals = [np.bincount(places, column, len(distinct)) for column in sums.T]
            self._parts = [(distinct, np.stack(totals, axis=1))]

    def add_to(self, totals: np.ndarray) -> None:
        """`totals` has a row for every key."""
        for keys, sums in self._parts:
            totals[keys] += sums
