"""Fitting the encoder: statistics of training rows that merge, and the encoder they give."""

import math
from collections import Counter
from dataclasses import replace
from itertools import zip_longest
from typing import Any, Self

import numpy as np

from distrec.config import Config
from distrec.errors import InputError
from distrec.features.crosses import choose_crosses, cross_size
from distrec.features.encoder import Encoder
from distrec.features.keys import MISSING
from distrec.features.layout import Layout, NewField
from distrec.features.lists import LIST_KINDS, Fillers, ListSample, members
from distrec.features.numeric import Moments, NumberSample
from distrec.features.parsing.columns import naming
from distrec.features.values import SideTable, Values
from distrec.features.vocabulary import Counts, Vocabulary

MAX_CROSS_WIDTH = 1024


class Statistics:
    def __init__(self, config: Config, fillers: Fillers | None = None) -> None:
        self.config, self.fillers = config, fillers or {}
        self.rows = 0
        self.missing = Counter[str]()
        features = config.features
        self.samples = {name: NumberSample() for name in features if features[name].kind == "number"}
        self.moments = {name: Moments() for name in features if features[name].kind == "vector"}
        self.longest = {name: 1 for name in features if features[name].kind in LIST_KINDS}
        self.lists = {name: ListSample() for name in self.longest}
        ids = {name: config.entities[side] for side, name in config.id_fields.items()}
        self.counts = {
            name: Counts(spec.min_count, spec.max_size)
            for name, spec in (ids | features).items()
            if name not in self.samples and name not in self.moments
        }

    def add(self, values: dict[str, Values], random_keys: np.ndarray) -> None:
        """Take in some training rows. `random_keys` is a random number for each, the same in any process."""
        self.rows += len(random_keys)
        features = self.config.features
        for name, column in values.items():
            self.missing[name] += _count_missing(column)
            if name in self.samples:
                self.samples[name].add(column, random_keys)
            elif name in self.moments:
                with naming(f"column {name!r}"):
                    self.moments[name].add(column)
            elif name in self.longest:
                rows, keys = members(column, features[name], self.fillers.get(name, ()))
                self.lists[name].add(column, random_keys)
                self.longest[name] = int(np.bincount(rows).max(initial=self.longest[name]))
                self.counts[name].add(keys)
            else:
                self.counts[name].add(column)

    def merge(self, other: Self) -> None:
        self.rows += other.rows
        self.missing.update(other.missing)
        others: dict[str, Any] = {**other.samples, **other.moments, **other.counts}
        for group in (self.samples, self.moments, self.counts):
            for name, statistic in group.items():
                with naming(f"Column {name!r}"):
                    statistic.merge(others[name])
        self.longest = {name: max(length, other.longest[name]) for name, length in self.longest.items()}
        for name, sample in self.lists.items():
            sample.merge(other.lists[name])

    def encoder(
        self,
        side_tables: dict[str, SideTable],
        vocabularies: dict[str, Vocabulary] | None = None,
        earlier: Encoder | None = None,
    ) -> Encoder:
        """An encoder of the IDs and the features, to which derived fields can be added."""
        config, features, widths = self.config, self.config.features, dict(self.longest)
        vocabularies = vocabularies or {name: counts.vocabulary()[0] for name, counts in self.counts.items()}
        transforms: dict[str, Any] = dict(vocabularies)
        for name in self.longest:
            transforms[name] = replace(transforms[name], fillers=self.fillers.get(name, []))
        transforms |= {name: sample.buckets(features[name].buckets) for name, sample in self.samples.items()}
        transforms |= {name: moments.standardiser() for name, moments in self.moments.items()}
        if earlier:  # What the model has learnt to read stays as it is.
            before = earlier.transforms
            for name in self.samples:
                if len(before[name].edges) or (before[name].seen and not len(transforms[name].edges)):
                    transforms[name] = before[name]
            transforms |= {name: before[name] for name in self.moments if len(before[name].means)}
            widths = {name: max(width, earlier.layout.named(name).width) for name, width in widths.items()}
        widths |= {name: 1 + len(transforms[name].means) for name in self.moments}
        ids = config.id_fields
        fields = [NewField(name, side, "id", transforms[name].size) for side, name in ids.items()]
        fields += [
            NewField(name, side, feature.kind, transforms[name].size, widths.get(name, 1))
            for side in ("user", "item", "context")
            for name, feature in getattr(config, side).features.items()
        ]
        return Encoder(config, Layout(()).extended(fields), transforms, side_tables)


def all_fillers(parts: list[Statistics], earlier: Encoder | None = None) -> Fillers:
    """The fillers that these were counted without, and any more. With more, the rows need counting again.

    What the parent run's model has learnt as a member stays one.
    """
    fillers = dict(parts[0].fillers)
    for name in parts[0].lists:
        keys = np.array([key for part in parts for key in part.lists[name].fillers()], np.int64)
        if earlier:
            keys = keys[earlier.transforms[name].index.find(keys) < 0]
        if len(keys):
            fillers[name] = sorted({*fillers.get(name, ()), *keys.tolist()})
    return fillers


def with_crosses(
    encoder: Encoder,
    rows: int,
    sample: dict[str, np.ndarray],
    labels: np.ndarray,
    earlier: Encoder | None = None,
) -> Encoder:
    """Add the config's crosses, or those that a sample of the training rows' values suggests."""
    layout, crosses = encoder.layout, encoder.config.crosses
    before = []
    if earlier:
        before = [(cross.size, earlier.layout.parents(cross)) for cross in earlier.layout.features("cross")]
        crosses = [[parent.name for parent in parents] for _, parents in before]
    elif crosses == "auto":
        single = [name for name in sample if layout.named(name).kind not in LIST_KINDS]
        codes = {name: encoder.transforms[name].codes(sample[name]) for name in single}
        crosses = choose_crosses(codes, labels)
    for names, old_cross in zip_longest(crosses, before):
        name, parents = " x ".join(names), list(map(layout.named, names))
        width = math.prod(parent.width for parent in parents)
        if width > MAX_CROSS_WIDTH:
            raise InputError(
                f"The cross {name} has up to {width} members in a row, and the limit is "
                f"{MAX_CROSS_WIDTH}. Lower its lists' max_length."
            )
        layout = layout.plus(name, "cross", "cross", cross_size(parents, rows, old_cross), width, parents)
    return replace(encoder, layout=layout)


def _count_missing(values: Values) -> int:
    if not isinstance(values, np.ndarray):
        return values.null_count
    return int(np.count_nonzero(values == MISSING if values.dtype == np.int64 else ~np.isfinite(values)))
