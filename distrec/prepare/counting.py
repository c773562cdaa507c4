"""The passes that give each row its counters, as they stood at its time.

Every row is spilled as an event, and as a query for each view of it. A task takes a range of keys through
time, a slice at a time, so that a key with half the rows needs no more memory than another. It spills its
answers by row, where encoding finds them.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial, reduce
from itertools import accumulate

import numpy as np
import pyarrow as pa

from distrec import storage
from distrec.artifacts.counters import CounterFiles, save_totals
from distrec.artifacts.paths import CounterPaths, Folder
from distrec.features.counters import (
    DAY,
    GROUP_SHIFT,
    HOUR,
    LEAD_SHIFT,
    MAX_AGE,
    NUMBERS,
    CounterEncoder,
    StoredCounters,
)
from distrec.features.decayed_sums import NO_KEY, CounterTable, Events, Timeline, no_sums
from distrec.features.keys import KeyIndex
from distrec.features.parsing.times import EARLIEST, LATEST
from distrec.hashing import random_shares
from distrec.prepare.scan import SAMPLE_ROWS, InputScan, PartChunk
from distrec.prepare.split import HISTORY, LEARNT_SOURCES, Split
from distrec.readers.chunks import map_chunk
from distrec.readers.targets import event_columns, read_events, read_requests
from distrec.shards.spills import SPILL_BYTES, Spill, read_spills, write_spill

# The views of a row. That of a training row sees the training rows before it, and that of a held-out one sees
# them all. PARENT sees only the parent run's. From LIVE on, they see held-out rows too, ever older ones.
TRAINING, AS_IS, PARENT, LIVE = range(4)
AGES = (600, HOUR, 6 * HOUR, DAY)
AGED_VIEWS = dict(enumerate((0, *AGES), LIVE))
_LEARNT_EVENT, _OTHER_EVENT, _TAG_BITS = 14, 15, 4
# Most users score with no history at first, and a stream can stall. So this share of the training rows see
# counters from between STALE_FROM and MAX_AGE before.
STALE_SHARE, STALE_FROM = 0.4, 600
AGED_ROWS = 20_000
"""About this many held-out rows are also seen at each of the AGES."""
NEWEST_ROWS = 200_000
MIN_SLICE_ROWS, MAX_SLICE_ROWS, _QUERIES_PER_BATCH = 1 << 17, 1 << 20, 1 << 13
# The columns of a spilled entry, before its keys: when it happens or what it sees up to; a query's time or an
# event's weight and surplus; and a row's number or fingerprint, with the view or the kind of event.
_AT, _PAYLOAD, _TAG, _KEYS = range(4)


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
                    places = index.find(rows[start:stop] << _TAG_BITS | view)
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


def is_aged(share: float, requests: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """Which rows are seen at every age. A request's rows go together."""
    return random_shares(np.where(requests, requests, numbers), "aged") < share


def count_rows(
    scan: InputScan, counters: CounterEncoder, parent: CounterPaths | None, learns: bool
) -> Answers:
    """If the run `learns`, its training rows join the `parent` totals, and are stored in its folder."""
    files, total = CounterFiles.open(parent) if parent else None, sum(scan.rows.values())
    first_rows = dict(zip(scan.rows, accumulate(scan.rows.values(), initial=0), strict=False))
    held_out = max(scan.cut_rows, *(scan.rows.get(part, 1) for part in ("valid", "test")))
    known = files.stored(CounterTable([], files.end)) if files and not learns else None
    reading = _Reading(
        counters, scan.split, first_rows, AGED_ROWS / held_out * learns, known, bool(files and learns)
    )
    slice_rows = int(np.clip(total // 256, MIN_SLICE_ROWS, MAX_SLICE_ROWS))
    reading, plans = _plan(scan, reading, files.end if files else -np.inf, slice_rows)

    spills: list[list[Spill]] = [[] for _ in plans]
    newest, end = _NewestRows(reading.newest_from), files.end if files else -np.inf
    if files and learns:
        newest.add(*files.newest_rows(), files.learnt_until)
    for spilled in scan.run(
        "Gathering counters", partial(_spill_chunk, reading, plans, scan.scratch), scan.chunks
    ):
        for group, spill in spilled.spills:
            spills[group].append(spill)
        newest.add(spilled.newest.fingerprints, spilled.newest.times, spilled.newest.since)
        end = max(end, spilled.end)

    folder, forget_after = scan.folder.counters if learns else None, scan.config.train.forget_after
    ranges = -(-total // slice_rows)
    counting = _Counting(
        counters,
        plans,
        spills,
        files,
        end,
        scan.scratch,
        folder,
        slice_rows,
        ranges,
        "train" in scan.rows,
        forget_after,
    )
    tasks = [(group, number) for group, plan in enumerate(plans) for number in range(plan.partitions)]
    tasks.sort(key=lambda task: -len(plans[task[0]].edges.get(task[1], ())))  # The longest go first.
    answers: list[list[Spill]] = [[] for _ in plans]
    for (group, _), spilled_answers in zip(tasks, scan.run("Counting", counting, tasks), strict=True):
        answers[group] += spilled_answers
    if folder:
        first_keys = sorted(plans[group].keys(number).start for group, number in tasks)
        CounterFiles(folder, first_keys, end, newest.since).save(newest.fingerprints, newest.times)
    storage.remove_files([spill.path for group in spills for spill in group])
    return Answers(counters, answers, first_rows, slice_rows, reading.aged_share)


@dataclass(frozen=True)
class _Reading:
    """Turns rows into entries: int64 [entries, 3 + counters]."""

    counters: CounterEncoder
    split: Split
    first_rows: dict[str, int]
    aged_share: float
    known: StoredCounters | None
    """Given if no row is to be learnt, and some may have been."""
    with_parent_view: bool
    horizon: float = np.inf
    """A training row after this is dated wrongly. In the totals, it would decay all the others."""
    newest_from: float = -np.inf

    def chunk(self, item: PartChunk, share: float = 1) -> Iterator[np.ndarray]:
        source, chunk = item

        def read(rows: pa.Table, numbers: np.ndarray) -> np.ndarray:
            if share < 1:
                chosen = np.flatnonzero(random_shares(numbers, "choice") < share)
                rows, numbers = rows.take(chosen), numbers[chosen]
            return self._entries(source, rows, numbers)

        columns = event_columns(self.counters) + self.split.columns_from(source)
        return map_chunk(read, chunk, columns, self.counters.config)

    def _entries(self, source: str, rows: pa.Table, numbers: np.ndarray) -> np.ndarray:
        config, delay, values = self.counters.config, self.counters.delay, self.counters.read(rows)
        negatives = config.data.logged_negatives.get("train" if source in LEARNT_SOURCES else source, 1)
        events, parts = (
            read_events(self.counters, rows, values, negatives),
            self.split.parts_from(source, rows, numbers),
        )
        nobody = np.zeros(len(events), bool)
        training, times = parts.get("train", nobody), np.nan_to_num(events.times, nan=LATEST)
        learnt = nobody if self.known else training & (times <= self.horizon)
        counted = ~np.isnan(events.times) & ~(self.known.has(events) if self.known else training & ~learnt)
        amounts = np.stack([events.weights, events.surpluses], axis=1).view(np.float64)[:, 0]
        blocks = [
            (
                counted,
                times,
                amounts,
                events.fingerprints << _TAG_BITS | np.where(learnt, _LEARNT_EVENT, _OTHER_EVENT),
            )
        ]

        # One user's rows of one moment are a request, and go stale together.
        draws = (
            random_shares(times.view(np.int64) ^ values[config.id_fields["user"]], "staleness") / STALE_SHARE
        )
        ages = np.maximum(
            np.where(draws < 1, STALE_FROM * (MAX_AGE / STALE_FROM) ** draws.clip(max=1), 0), delay
        )
        aged, scored = (
            ~training & is_aged(self.aged_share, read_requests(config, rows), numbers),
            ~training & (source != HISTORY),
        )
        # Any moment past the horizon sees all training rows. Spreading them out keeps the slices even.
        views = [
            (TRAINING, training, times - ages),
            (AS_IS, scored, np.maximum(times, self.horizon) + 1 + draws),
        ]
        views.append(
            (PARENT, parts.get("test", nobody) & self.with_parent_view, np.full(len(times), -np.inf))
        )
        views += [
            (view, aged if age else scored, times - max(age, delay)) for view, age in AGED_VIEWS.items()
        ]
        tags = numbers + self.first_rows[source] << _TAG_BITS
        blocks += [(chosen, cutoffs, times, tags | view) for view, chosen, cutoffs in views if chosen.any()]
        return np.concatenate(
            [
                np.column_stack([at.view(np.int64), payload.view(np.int64), tag, events.keys])[chosen]
                for chosen, at, payload, tag in blocks
            ]
        )


@dataclass(frozen=True)
class _Plan:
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
        entries = entries.take([*range(_KEYS), *(_KEYS + counter for counter in self.counters)], axis=1)
        keys = reduce(np.maximum, entries[:, _KEYS:].T)
        if (keys == NO_KEY).any():
            entries, keys = entries[keys != NO_KEY], keys[keys != NO_KEY]
        return entries, (
            (keys & (1 << GROUP_SHIFT) - 1) >> LEAD_SHIFT
        ) * self.partitions >> GROUP_SHIFT - LEAD_SHIFT

    def shards(self, entries: np.ndarray, partitions: np.ndarray) -> np.ndarray:
        shards = self.first_shards[partitions]
        for number, edges in self.edges.items():
            busy = np.flatnonzero(partitions == number)
            shards[busy] += np.searchsorted(edges, entries[busy, _AT].view(np.float64))
        return shards


def _plan(
    scan: InputScan, reading: _Reading, parent_end: float, slice_rows: int
) -> tuple[_Reading, list[_Plan]]:
    """From a sample: which times are believed, and how the entries are dealt."""
    total = sum(scan.rows.values())
    share = min(SAMPLE_ROWS / total, 1)
    sample = np.concatenate(
        list(scan.run("Planning counters", partial(_sample_chunk, reading, share), scan.chunks))
    )
    moments, kinds = sample[:, _AT].view(np.float64), sample[:, _TAG] & (1 << _TAG_BITS) - 1
    times, horizon, newest_from = np.sort(moments[kinds == _LEARNT_EVENT]), parent_end, -np.inf
    if not reading.known:
        first, last = np.quantile(times, [0.01, 0.99], method="lower") if len(times) else (EARLIEST, LATEST)
        horizon = max(last + max(last - first, 30 * DAY), parent_end)
        newest_from = times[-kept] if (kept := math.ceil(NEWEST_ROWS * share)) < len(times) else -np.inf
    as_is = kinds == AS_IS
    moments[as_is] = (
        np.maximum(sample[as_is, _PAYLOAD].view(np.float64), horizon)
        + 1
        + random_shares(sample[as_is, _TAG], "choice") / STALE_SHARE
    )
    plans = []
    for group, counters in enumerate(reading.counters.groups):
        keyed = reading.counters.fields[counters[0]].parents
        plan = _Plan(group, counters, -(-total // slice_rows) if keyed else 1)
        entries, partitions = plan.deal(sample)
        slices = np.bincount(partitions) / share // (4 * slice_rows)  # A row has two entries or more.
        for number in np.flatnonzero(slices):
            busy = entries[partitions == number, _AT].view(np.float64)
            plan.edges[int(number)] = np.unique(
                np.quantile(busy, np.linspace(0, 1, int(slices[number]) + 2)[1:-1], method="lower")
            )
        plans.append(plan)
    return replace(reading, horizon=horizon, newest_from=newest_from), plans


def _sample_chunk(reading: _Reading, share: float, item: PartChunk) -> np.ndarray:
    return np.concatenate(list(reading.chunk(item, share)))


@dataclass
class _NewestRows:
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
    newest: _NewestRows
    spills: list[tuple[int, Spill]] = field(default_factory=list)
    """Each with its group."""
    end: float = -np.inf


def _spill_chunk(reading: _Reading, plans: list[_Plan], scratch: Folder, item: PartChunk) -> _Spilled:
    result, waiting = _Spilled(_NewestRows(reading.newest_from)), list[np.ndarray]()

    def spill() -> None:
        for plan in plans:
            dealt = list(map(plan.deal, waiting))
            path = scratch.entry(f"entries-{item[0]}-{item[1].first_row}-{len(result.spills)}")
            batches, shards = [entries for entries, _ in dealt], [plan.shards(*pair) for pair in dealt]
            result.spills.append((plan.group, write_spill(path, batches, shards, int(plan.first_shards[-1]))))
        waiting.clear()

    for entries in reading.chunk(item):
        learnt = entries[:, _TAG] & (1 << _TAG_BITS) - 1 == _LEARNT_EVENT
        times = entries[:, _AT].view(np.float64)[learnt]
        result.newest.add(entries[:, _TAG][learnt] >> _TAG_BITS, times)
        result.end = max(result.end, float(times.max(initial=-np.inf)))
        waiting.append(entries)
        if sum(batch.nbytes for batch in waiting) > 2 * SPILL_BYTES:
            spill()
    if waiting:
        spill()
    return result


@dataclass(frozen=True)
class _Counting:
    """Takes one range of keys through time."""

    counters: CounterEncoder
    plans: list[_Plan]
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
        tables = {_LEARNT_EVENT: self._inherited(keys), _OTHER_EVENT: CounterTable([])}
        shards = range(*plan.first_shards[number : number + 2])
        for shard in shards:
            content = next(read_spills(self.spills[group], range(shard, shard + 1)))
            entries = np.frombuffer(content, np.int64).reshape(-1, _KEYS + len(plan.counters))
            kinds = entries[:, _TAG] & (1 << _TAG_BITS) - 1
            timelines = {kind: Timeline(_events(entries[kinds == kind])) for kind in tables}
            queries = entries[kinds < _LEARNT_EVENT]
            batches = [
                self._answer(batch, tables, timelines)
                for batch in np.array_split(queries, 1 + len(queries) // _QUERIES_PER_BATCH)
            ]
            ranges = [(batch[:, 0] >> _TAG_BITS) // self.range_rows for batch in batches]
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
            (totals,) = tables[_LEARNT_EVENT].plus(timelines[_LEARNT_EVENT], self.end).parts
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
        keys, views = np.ascontiguousarray(queries[:, _KEYS:]), queries[:, _TAG] & (1 << _TAG_BITS) - 1
        cutoffs, times = (queries[:, column].view(np.float64) for column in (_AT, _PAYLOAD))
        inherited_until = self.parent.end if self.parent else -np.inf
        until = np.where(views == AS_IS, self.end, inherited_until)
        times = self.counters.scoring_times(
            times, until, np.where((views == AS_IS) | (views == PARENT), until, np.inf)
        )
        sums, live = no_sums(keys), views >= LIVE
        tables[_LEARNT_EVENT].add_to(sums, keys, times)
        timelines[_LEARNT_EVENT].add_to(sums, keys, times, cutoffs)
        if live.any():
            live_keys = np.where(live[:, None], keys, NO_KEY)
            tables[_OTHER_EVENT].add_to(sums, live_keys, times)
            timelines[_OTHER_EVENT].add_to(sums, live_keys, times, np.where(live, cutoffs, -np.inf))
        numbers = self.counters.numbers(sums, keys).reshape(len(keys), keys.shape[1] * NUMBERS)
        return np.column_stack([queries[:, _TAG], numbers.view(np.int64)])


def _events(entries: np.ndarray) -> Events:
    weights, surpluses = entries[:, _PAYLOAD : _PAYLOAD + 1].view(np.float32).T
    return Events(
        entries[:, _KEYS:], entries[:, _AT].view(np.float64), weights, surpluses, entries[:, _TAG]
    ).distinct()
