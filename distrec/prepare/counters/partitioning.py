"""Dealing entries to shards by key and by time, as a sample of them suggests, and spilling them."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce

import numpy as np

from distrec.artifacts.paths import Folder
from distrec.features.counters import (
    DAY,
    GROUP_SHIFT,
    LEAD_SHIFT,
)
from distrec.features.decayed_sums import NO_KEY
from distrec.features.parsing.times import EARLIEST, LATEST
from distrec.hashing import random_shares
from distrec.prepare.counters.entries import (
    AS_IS,
    AT,
    KEYS,
    LEARNT_EVENT,
    PAYLOAD,
    STALE_SHARE,
    TAG,
    TAG_BITS,
    EntryReader,
    kinds_of,
)
from distrec.prepare.scan import SAMPLE_ROWS, InputScan, PartChunk
from distrec.shards.spills import SPILL_BYTES, Spill, write_spill

NEWEST_ROWS = 200_000
"""So many learnt rows are remembered, so that history can repeat them."""


@dataclass(frozen=True)
class Partitioning:
    """How one group's entries are dealt to shards: by a range of keys, and a busy range also by time."""

    group: int
    counters: list[int]
    partitions: int
    edges: dict[int, np.ndarray] = field(default_factory=dict)

    @cached_property
    def first_shards(self) -> np.ndarray:
        return np.cumsum([0, *(1 + len(self.edges.get(number, ())) for number in range(self.partitions))])

    def keys(self, number: int) -> range:
        leads = (-(-(edge << GROUP_SHIFT - LEAD_SHIFT) // self.partitions) for edge in (number, number + 1))
        return range(*((self.group << GROUP_SHIFT) + (lead << LEAD_SHIFT) for lead in leads))

    def deal(self, entries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The entries that have a key of this group, with only those keys; and the partition of each."""
        entries = entries.take([*range(KEYS), *(KEYS + counter for counter in self.counters)], axis=1)
        keys = reduce(np.maximum, entries[:, KEYS:].T)
        if (keys == NO_KEY).any():
            entries, keys = entries[keys != NO_KEY], keys[keys != NO_KEY]
        return entries, (
            (keys & (1 << GROUP_SHIFT) - 1) >> LEAD_SHIFT
        ) * self.partitions >> GROUP_SHIFT - LEAD_SHIFT

    def shards(self, entries: np.ndarray, partitions: np.ndarray) -> np.ndarray:
        shards = self.first_shards[partitions]
        for number, edges in self.edges.items():
            busy = np.flatnonzero(partitions == number)
            shards[busy] += np.searchsorted(edges, entries[busy, AT].view(np.float64))
        return shards


def partition(
    scan: InputScan, reading: EntryReader, parent_end: float, slice_rows: int
) -> tuple[EntryReader, list[Partitioning]]:
    """From a sample: which times are believed, and how the entries are dealt."""
    total = sum(scan.rows.values())
    share = min(SAMPLE_ROWS / total, 1)
    sample = np.concatenate(
        list(scan.run("Planning counters", partial(_sample_chunk, reading, share), scan.chunks))
    )
    moments, kinds = sample[:, AT].view(np.float64), kinds_of(sample)
    times, horizon, newest_from = np.sort(moments[kinds == LEARNT_EVENT]), parent_end, -np.inf
    if not reading.known:
        first, last = np.quantile(times, [0.01, 0.99], method="lower") if len(times) else (EARLIEST, LATEST)
        horizon = max(last + max(last - first, 30 * DAY), parent_end)
        newest_from = times[-kept] if (kept := math.ceil(NEWEST_ROWS * share)) < len(times) else -np.inf
    as_is = kinds == AS_IS
    moments[as_is] = (
        np.maximum(sample[as_is, PAYLOAD].view(np.float64), horizon)
        + 1
        + random_shares(sample[as_is, TAG], "choice") / STALE_SHARE
    )
    plans = []
    for group, counters in enumerate(reading.counters.groups):
        keyed = reading.counters.fields[counters[0]].parents
        plan = Partitioning(group, counters, -(-total // slice_rows) if keyed else 1)
        entries, partitions = plan.deal(sample)
        slices = np.bincount(partitions) / share // (4 * slice_rows)  # A row has two entries or more.
        for number in np.flatnonzero(slices):
            busy = entries[partitions == number, AT].view(np.float64)
            plan.edges[int(number)] = np.unique(
                np.quantile(busy, np.linspace(0, 1, int(slices[number]) + 2)[1:-1], method="lower")
            )
        plans.append(plan)
    return replace(reading, horizon=horizon, newest_from=newest_from), plans


def _sample_chunk(reading: EntryReader, share: float, item: PartChunk) -> np.ndarray:
    return np.concatenate(list(reading.chunk(item, share)))


@dataclass
class NewestRows:
    """Up to NEWEST_ROWS learnt rows: all those after a time."""

    since: float
    fingerprints: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    times: np.ndarray = field(default_factory=lambda: np.empty(0))

    def add(self, fingerprints: np.ndarray, times: np.ndarray, since: float = -np.inf) -> None:
        fingerprints, times = np.append(self.fingerprints, fingerprints), np.append(self.times, times)
        surplus = len(times) - NEWEST_ROWS
        self.since = float(
            max(self.since, since, np.partition(times, surplus - 1)[surplus - 1] if surplus > 0 else -np.inf)
        )
        self.fingerprints, self.times = fingerprints[times > self.since], times[times > self.since]


@dataclass
class _Spilled:
    newest: NewestRows
    spills: list[tuple[int, Spill]] = field(default_factory=list)
    """Each with its group."""
    end: float = -np.inf


def spill_chunk(
    reading: EntryReader, plans: list[Partitioning], scratch: Folder, item: PartChunk
) -> _Spilled:
    result, waiting = _Spilled(NewestRows(reading.newest_from)), list[np.ndarray]()

    def spill() -> None:
        for plan in plans:
            dealt = list(map(plan.deal, waiting))
            path = scratch.entry(f"entries-{item[0]}-{item[1].first_row}-{len(result.spills)}")
            batches, shards = [entries for entries, _ in dealt], [plan.shards(*pair) for pair in dealt]
            result.spills.append((plan.group, write_spill(path, batches, shards, int(plan.first_shards[-1]))))
        waiting.clear()

    for entries in reading.chunk(item):
        learnt = kinds_of(entries) == LEARNT_EVENT
        times = entries[:, AT].view(np.float64)[learnt]
        result.newest.add(entries[:, TAG][learnt] >> TAG_BITS, times)
        result.end = max(result.end, float(times.max(initial=-np.inf)))
        waiting.append(entries)
        if sum(batch.nbytes for batch in waiting) > 2 * SPILL_BYTES:
            spill()
    if waiting:
        spill()
    return result
