"""Fitting the encoder: statistics of training rows that merge, and the encoder they give."""

import math
from typing import Self

import numpy as np

from distrec.config import Config
from distrec.errors import InputError
from distrec.features import crosses
from distrec.features.buckets import Sample
from distrec.features.encoder import Coding, Encoder
from distrec.features.layout import Field, Layout
from distrec.features.sets import members
from distrec.features.values import SideTable, Values
from distrec.features.vocabulary import Counts

# Folding a table costs as much as a batch of its size would, so only smaller ones are folded.
LARGEST_SMALL_TABLE = 2048
MAX_CROSS_SIZE = 1 << 24
MAX_CROSS_WIDTH = 1024


class Statistics:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.rows = 0
        counted = {entity.id: entity for entity in config.entities.values()} | config.features
        self.samples = {name: Sample() for name, it in config.features.items() if it.kind == "number"}
        self.counts = {
            name: Counts(it.min_count, it.max_size)
            for name, it in counted.items()
            if name not in self.samples
        }
        self.longest = {name: 1 for name, it in config.features.items() if it.kind == "set"}

    def add(self, values: dict[str, Values], lots: np.ndarray) -> None:
        """Take in some training rows. `lots` is a random number for each, the same in any process."""
        self.rows += len(lots)
        for name, sample in self.samples.items():
            sample.add(values[name], lots)
        for name, counts in self.counts.items():
            keys = values[name]
            if name in self.longest:
                rows, keys = members(keys, self.config.features[name].max_length)
                self.longest[name] = int(np.bincount(rows).max(initial=self.longest[name]))
            counts.add(keys)

    def merge(self, other: Self) -> None:
        self.rows += other.rows
        for name, sample in self.samples.items():
            sample.merge(other.samples[name])
        for name, counts in self.counts.items():
            counts.merge(other.counts[name])
        self.longest = {name: max(length, other.longest[name]) for name, length in self.longest.items()}

    def encoder(self, side_tables: dict[str, SideTable]) -> Encoder:
        config = self.config
        codings: dict[str, Coding] = {name: counts.vocabulary() for name, counts in self.counts.items()}
        codings |= {name: it.buckets(config.features[name].buckets) for name, it in self.samples.items()}
        fields: dict[str, Field] = {}

        def place(name: str, side: str, kind: str, size: int, width: int, *parents: Field) -> None:
            start = sum(field.width for field in fields.values())
            large = kind == "id" or size > LARGEST_SMALL_TABLE
            made_of = tuple(parent.index for parent in parents)
            fields[name] = Field(name, side, kind, size, large, len(fields), start, width, made_of)

        for side, entity in config.entities.items():
            place(entity.id, side, "id", codings[entity.id].size, 1)
        for side in ("user", "item", "context"):
            for name, feature in getattr(config, side).features.items():
                place(name, side, feature.kind, codings[name].size, self.longest.get(name, 1))
        for names in config.crosses:
            name, parents = " x ".join(names), [fields[parent] for parent in names]
            width = math.prod(parent.width for parent in parents)
            if width > MAX_CROSS_WIDTH:
                raise InputError(
                    f"The cross {name} has up to {width} members in a row, and the limit is "
                    f"{MAX_CROSS_WIDTH}. Lower its sets' max_length."
                )
            room = min(MAX_CROSS_SIZE, max(4 * self.rows * width, LARGEST_SMALL_TABLE))
            place(name, "cross", "cross", 1 + min(crosses.combinations(parents), room), width, *parents)
        return Encoder(config, Layout(tuple(fields.values())), codings, side_tables)
