"""Counters: what the recent rows of an ID, or of a combination of values, say at the moment of a row.

Keys are made from raw values, not codes, so an item that training never saw has counters within
minutes. One more counter has all rows. It tells the model how busy the log is, and how old its newest row.
"""

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numba
import numpy as np
import pyarrow as pa

from distrec.features.decayed_sums import (
    FIRST,
    LAST,
    LAST_GOOD,
    LIVES,
    NO_KEY,
    CounterTable,
    Events,
    Timeline,
    no_sums,
)
from distrec.features.encoder import Encoder
from distrec.features.keys import MISSING, KeyIndex
from distrec.features.layout import UNKNOWN, Field
from distrec.features.lists import LIST_KINDS, first_members
from distrec.features.values import Values, read_values
from distrec.hashing import GOLDEN, scramble

HOUR, DAY = 3600, 86_400
MAX_AGE = 7 * DAY
"""Training shows counters up to this old, so older ones are scored as if they were."""
# A counter's slots are a code for whether it is known, and then these numbers as float16 bits.
NUMBERS = 2 * LIVES + 4
WIDTH = 1 + NUMBERS // 2
SINCE_THE_START = [LIVES, 2 * LIVES, 1 + FIRST]
"""The numbers that do not decay: the count, the label and the age of the first row."""
# A key is its group, a hash of its leading column and a hash of all its columns, from the high bits down.
GROUP_SHIFT, LEAD_SHIFT = 59, 30
CALENDAR = {"hour": (HOUR, 24), "weekday": (DAY, 7)}
"""The seconds of one value, and how many values there are."""
_LONGEST_WAIT = 1000 * DAY


@dataclass(frozen=True)
class CounterScale:
    """Of the first run's training rows. It stays, so that the sums of later runs add up."""

    mean: float
    deviation: float
    clicks: bool
    usual_weight: float
    context: str
    """The feature that says what label to expect of a row, such as its position; or empty."""
    context_values: np.ndarray
    context_means: np.ndarray
    size: int = 2


class CounterEncoder:
    """Fills in the fields that follow from a row's time. Those are its counters and its calendar."""

    def __init__(self, encoder: Encoder) -> None:
        layout, self._encoder = encoder.layout, encoder
        self.config, self.delay = encoder.config, encoder.config.counters.delay
        self.fields = [field for field in layout.fields if field.kind == "counter"]
        self.scale: CounterScale = encoder.transforms[self.fields[0].name]
        self._calendar = [field for field in layout.fields if field.kind == "calendar"]
        indexes = list(dict.fromkeys(index for field in self.fields for index in field.parents))
        self.columns = [layout.fields[index] for index in indexes]
        self.event_features = [*(field.name for field in self.columns), *filter(None, [self.scale.context])]
        self._places = [list(map(indexes.index, field.parents)) for field in self.fields]
        leads = dict.fromkeys(field.parents[:1] for field in self.fields)
        self.groups = [
            [place for place, field in enumerate(self.fields) if field.parents[:1] == lead] for lead in leads
        ]
        """The counters that begin with the same column. One pass by that column serves them all."""

    @classmethod
    def of(cls, encoder: Encoder) -> Self | None:
        return cls(encoder) if any(field.kind == "counter" for field in encoder.layout.fields) else None

    def read(self, rows: pa.Table) -> dict[str, Values]:
        return read_values(self.config, self._encoder.side_tables, rows, self.event_features)

    def expected_labels(self, values: Mapping[str, Values]) -> np.ndarray | float:
        """Counters sum what labels exceed these by, so that a good place does not pass for a good item."""
        if not (scale := self.scale).context:
            return scale.mean
        keys = key_values(self._encoder, self._encoder.layout.named(scale.context), values[scale.context])
        return np.append(scale.context_means, scale.mean)[KeyIndex(scale.context_values).find(keys)]

    def values(self, values: Mapping[str, Values]) -> np.ndarray:
        """[rows, columns], as int64 keys, from what the encoder has read."""
        columns = [key_values(self._encoder, field, values[field.name]) for field in self.columns]
        return np.stack(columns, axis=1)

    def keys(self, values: np.ndarray) -> np.ndarray:
        """[rows, counters]. A counter with a missing value has NO_KEY."""
        keys = np.empty((len(values), len(self.fields)), np.int64)
        for number, group in enumerate(self.groups):
            for place in group:
                _hash_keys(keys[:, place], values, np.array(self._places[place], np.int64), number, place)
        return keys

    def numbers(self, sums: np.ndarray, keys: np.ndarray) -> np.ndarray:
        """Float16 [rows, counters, NUMBERS]. All are zero where there is no key."""
        numbers = _powers(sums, keys, self.scale.mean, self.scale.deviation, self.scale.clicks)
        np.log(numbers, out=numbers)
        return _float16_bits(numbers.reshape(-1)).view(np.float16).reshape(numbers.shape)

    def fill(self, codes: np.ndarray, numbers: np.ndarray, times: np.ndarray) -> None:
        """A time that is NaN leaves the calendar Unknown."""
        slots = np.empty((len(codes), len(self.fields), WIDTH), np.int32)
        slots[:, :, 0], slots[:, :, 1:] = numbers[:, :, 0].view(np.int16) != 0, numbers.view(np.int32)
        codes[:, self.fields[0].start : self.fields[-1].slots.stop] = slots.reshape(
            len(codes), len(self.fields) * WIDTH
        )
        for field in self._calendar:
            seconds, count = CALENDAR[field.name.partition(" ")[0]]
            codes[:, field.start] = np.nan_to_num(np.floor(times / seconds) % count + 1, nan=UNKNOWN)

    def scoring_times(
        self, times: np.ndarray, stored_until: np.ndarray | float, newest: np.ndarray | float
    ) -> np.ndarray:
        """Stored totals cannot be unwound, so a row from before their end is scored as if just after it."""
        return np.clip(times, stored_until + self.delay, newest + max(MAX_AGE, self.delay))


def key_values(encoder: Encoder, field: Field, values: Values) -> np.ndarray:
    """A number counts by its bucket, and a list by its first member."""
    if field.kind == "number":
        codes = encoder.transforms[field.name].codes(values)
        return np.where(codes == UNKNOWN, MISSING, codes.astype(np.int64))
    return (
        first_members(values, encoder.config.features[field.name], encoder.fillers.get(field.name, ()))
        if field.kind in LIST_KINDS
        else values
    )


@dataclass(frozen=True)
class StoredCounters:
    """The totals of all the rows that a model has learnt."""

    table: CounterTable
    newest_rows: np.ndarray
    """The fingerprints of those after `learnt_until`, which tell a late row from one that is sent again."""
    learnt_until: float = -np.inf
    """Any row up to this time is taken to be among them."""

    @cached_property
    def _index(self) -> KeyIndex:
        return KeyIndex(self.newest_rows)

    def has(self, events: Events) -> np.ndarray:
        return (events.times <= self.learnt_until) | (self._index.find(events.fingerprints) >= 0)


@dataclass(frozen=True)
class LiveCounters:
    """A model's stored counters, and the history that it has been given since."""

    encoder: CounterEncoder
    stored: StoredCounters
    history: tuple[tuple[Events, KeyIndex, Timeline], ...] = ()
    """Each part with an index of its fingerprints."""

    def plus(self, events: Events) -> "LiveCounters":
        events, history = events[~self.stored.has(events)].distinct(), list(self.history)
        for _, index, _ in history:
            events = events[index.find(events.fingerprints) < 0]
        if not len(events):
            return self
        while history and len(history[-1][0]) <= 2 * len(events):  # Merging like sizes keeps the parts few.
            events = Events.joined([history.pop()[0], events])
        return replace(self, history=(*history, (events, KeyIndex(events.fingerprints), Timeline(events))))

    def fill(self, codes: np.ndarray, values: np.ndarray, times: np.ndarray) -> None:
        """Each row sees the history from over the delay before its time. A time that is NaN is now."""
        table, timelines = self.stored.table, [timeline for _, _, timeline in self.history]
        keys, moments = self.encoder.keys(values), np.nan_to_num(times, nan=time.time())
        newest = max([table.end, *(timeline.end for timeline in timelines)])
        sums, scored_at = no_sums(keys), self.encoder.scoring_times(moments, table.end, newest)
        table.add_to(sums, keys, scored_at)
        for timeline in timelines:
            timeline.add_to(sums, keys, scored_at, moments - self.encoder.delay)
        self.encoder.fill(codes, self.encoder.numbers(sums, keys), times)


@numba.njit(cache=True, nogil=True)
def _hash_keys(keys: np.ndarray, values: np.ndarray, columns: np.ndarray, group: int, counter: int) -> None:
    for row in range(len(keys)):
        lead, whole, known = np.uint64(0), np.uint64(counter), True
        for place, column in enumerate(columns):
            known &= values[row, column] != MISSING
            whole = scramble(whole * GOLDEN + scramble(np.uint64(values[row, column]) + GOLDEN))
            lead = lead if place else scramble(np.uint64(values[row, column]) + GOLDEN)
        lead, whole = lead >> np.uint64(64 - GROUP_SHIFT + LEAD_SHIFT), whole >> np.uint64(64 - LEAD_SHIFT)
        keys[row] = group << GROUP_SHIFT | np.int64(lead) << LEAD_SHIFT | np.int64(whole) if known else NO_KEY


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _powers(sums: np.ndarray, keys: np.ndarray, mean: float, deviation: float, clicks: bool) -> np.ndarray:
    """The exponentials of the numbers, since NumPy takes logs far faster all at once.

    The numbers are a one, by half-life the log count and the shrunk label, and how recent three rows are.
    """
    powers = np.ones((len(keys), keys.shape[1], NUMBERS), np.float32)
    for row in range(len(keys)):
        for counter in range(keys.shape[1]):
            given, made = sums[row, counter], powers[row, counter]
            if keys[row, counter] == NO_KEY:
                continue
            made[0] = np.e
            for life in range(LIVES):
                weight, surplus = given[life], given[LIVES + life]
                if weight > 1e-4:
                    made[1 + life] = 1 + weight
                    if clicks:  # The odds ratio to the mean, with a prior of about one click.
                        evidence = weight * deviation**2
                        good, bad = evidence + surplus * (1 - mean), evidence - surplus * mean
                        made[1 + LIVES + life] = (max(good, 0) + 1) / (max(bad, 0) + 1)
                    else:
                        made[1 + LIVES + life] = np.exp(min(max(surplus / deviation / (weight + 4), -50), 50))
            for column in (FIRST, LAST, LAST_GOOD):
                if 0 <= given[column] < _LONGEST_WAIT:
                    made[1 + column] = (_LONGEST_WAIT + 60) / (given[column] + 60)
    return powers


@numba.njit(cache=True, nogil=True)
def _float16_bits(values: np.ndarray) -> np.ndarray:
    """Of float32s within its range, with the tiniest as zero. NumPy's own cast is ten times slower."""
    bits, halves = values.view(np.int32), np.empty(len(values), np.uint16)
    for at in range(len(bits)):
        size = ((bits[at] & 0x7FFFFFFF) + 0x1000 >> 13) - (127 - 15 << 10)
        halves[at] = size | bits[at] >> 16 & 0x8000 if size >= 1 << 10 else 0
    return halves
