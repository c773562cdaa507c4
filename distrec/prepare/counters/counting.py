"""Taking a range of keys through time, and reading its answers back by row."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from distrec.artifacts.counters import CounterFiles, save_totals
from distrec.artifacts.paths import CounterPaths, Folder
from distrec.features.counters import (
    NUMBERS,
    CounterEncoder,
)
from distrec.features.decayed_sums import NO_KEY, CounterTable, Events, Timeline, no_sums
from distrec.features.keys import KeyIndex
from distrec.prepare.counters.entries import (
    AS_IS,
    AT,
    KEYS,
    LEARNT_EVENT,
    LIVE,
    OTHER_EVENT,
    PARENT,
    PAYLOAD,
    TAG,
    TAG_BITS,
    kinds_of,
)
from distrec.prepare.counters.partitioning import Partitioning
from distrec.shards.spills import Spill, read_spills, write_spill

_QUERIES_PER_BATCH = 1 << 13


@dataclass(frozen=True)
class RangeCounter:
    """Takes one range of keys through time."""

    counters: CounterEncoder
    plans: list[Partitioning]
    spills: list[list[Spill]]
    parent: CounterFiles | None
    end: float
    """The time of the newest learnt row."""
    scratch: Folder
    folder: CounterPaths | None
    range_rows: int
    ranges: int
    is_new_run: bool
    """A refit is not."""
    forget_after: int | None

    def __call__(self, task: tuple[int, int]) -> list[Spill]:
        (group, number), answers = task, []
        plan, keys = self.plans[group], self.plans[group].keys(number)
        tables = {LEARNT_EVENT: self._inherited(keys), OTHER_EVENT: CounterTable([])}
        shards = range(*plan.first_shards[number : number + 2])
        for shard in shards:
            content = next(read_spills(self.spills[group], range(shard, shard + 1)))
            entries = np.frombuffer(content, np.int64).reshape(-1, KEYS + len(plan.counters))
            kinds = kinds_of(entries)
            timelines = {kind: Timeline(_events(entries[kinds == kind])) for kind in tables}
            queries = entries[kinds < LEARNT_EVENT]
            batches = [
                self._answer(batch, tables, timelines)
                for batch in np.array_split(queries, 1 + len(queries) // _QUERIES_PER_BATCH)
            ]
            ranges = [(batch[:, 0] >> TAG_BITS) // self.range_rows for batch in batches]
            answers.append(
                write_spill(
                    self.scratch.entry(f"answers-{group}-{shard}"),
                    [np.concatenate(batches)],
                    [np.concatenate(ranges)],
                    self.ranges,
                )
            )
            if shard != shards[-1]:
                tables = {
                    kind: table.plus(timelines[kind], max(table.end, timelines[kind].end))
                    for kind, table in tables.items()
                }
        if self.folder:
            (totals,) = tables[LEARNT_EVENT].plus(timelines[LEARNT_EVENT], self.end).parts
            save_totals(
                self.folder,
                keys.start,
                totals[totals["idle_runs"] < self.forget_after] if self.forget_after else totals,
            )
        return answers

    def _inherited(self, keys: range) -> CounterTable:
        table = self.parent.table(keys) if self.parent else CounterTable([])
        if self.folder and self.is_new_run:
            table = replace(table, parts=[part.copy() for part in table.parts])
            for part in table.parts:
                part["idle_runs"] += 1
        return table

    def _answer(
        self, queries: np.ndarray, tables: dict[int, CounterTable], timelines: dict[int, Timeline]
    ) -> np.ndarray:
        """Each query's tag, and then its numbers."""
        keys, views = np.ascontiguousarray(queries[:, KEYS:]), kinds_of(queries)
        cutoffs, times = (queries[:, column].view(np.float64) for column in (AT, PAYLOAD))
        inherited_until = self.parent.end if self.parent else -np.inf
        until = np.where(views == AS_IS, self.end, inherited_until)
        times = self.counters.scoring_times(
            times, until, np.where((views == AS_IS) | (views == PARENT), until, np.inf)
        )
        sums, live = no_sums(keys), views >= LIVE
        tables[LEARNT_EVENT].add_to(sums, keys, times)
        timelines[LEARNT_EVENT].add_to(sums, keys, times, cutoffs)
        if live.any():
            live_keys = np.where(live[:, None], keys, NO_KEY)
            tables[OTHER_EVENT].add_to(sums, live_keys, times)
            timelines[OTHER_EVENT].add_to(sums, live_keys, times, np.where(live, cutoffs, -np.inf))
        numbers = self.counters.numbers(sums, keys).reshape(len(keys), keys.shape[1] * NUMBERS)
        return np.column_stack([queries[:, TAG], numbers.view(np.int64)])


def _events(entries: np.ndarray) -> Events:
    weights, surpluses = entries[:, PAYLOAD : PAYLOAD + 1].view(np.float32).T
    return Events(
        entries[:, KEYS:], entries[:, AT].view(np.float64), weights, surpluses, entries[:, TAG]
    ).distinct()


@dataclass(frozen=True)
class Answers:
    """The counters of every view of every row."""

    counters: CounterEncoder
    spills: list[list[Spill]]
    """By group."""
    first_rows: dict[str, int]
    """By source, so that a row's number is its own."""
    range_rows: int
    aged_share: float

    def reader(self, source: str) -> Callable[[np.ndarray, int], np.ndarray]:
        """Gives the numbers of some rows in one view. Rows must be asked for in order."""
        read = lru_cache(maxsize=2)(self._read)

        def numbers_of(rows: np.ndarray, view: int) -> np.ndarray:
            rows = rows + self.first_rows[source]
            numbers = np.zeros((len(rows), len(self.counters.fields), NUMBERS), np.float16)
            ranges = rows // self.range_rows
            for number in np.unique(ranges):
                start, stop = np.searchsorted(ranges, [number, number + 1])
                for group, (index, answers) in zip(self.counters.groups, read(number), strict=True):
                    places = index.find(rows[start:stop] << TAG_BITS | view)
                    found = answers.take(places[places >= 0], axis=0)[:, 1:].view(np.float16)
                    numbers[start + np.flatnonzero(places >= 0)[:, None], group] = found.reshape(
                        -1, len(group), NUMBERS
                    )
            return numbers

        return numbers_of

    def _read(self, number: int) -> list[tuple[KeyIndex, np.ndarray]]:
        contents = (next(read_spills(spills, range(number, number + 1))) for spills in self.spills)
        widths = (1 + len(group) * NUMBERS // 4 for group in self.counters.groups)
        matrices = [
            np.frombuffer(content, np.int64).reshape(-1, width)
            for content, width in zip(contents, widths, strict=True)
        ]
        return [(KeyIndex(matrix[:, 0]), matrix) for matrix in matrices]
