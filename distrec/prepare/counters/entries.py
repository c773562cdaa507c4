"""Rows as entries to spill: one event each, and one query for each view of the row."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from distrec.features.counters import (
    DAY,
    HOUR,
    MAX_AGE,
    CounterEncoder,
    StoredCounters,
)
from distrec.features.parsing.times import LATEST
from distrec.hashing import random_shares
from distrec.prepare.scan import PartChunk
from distrec.prepare.split import HISTORY, LEARNT_SOURCES, Split
from distrec.readers.chunks import map_chunk
from distrec.readers.targets import event_columns, read_events, read_requests

# The views of a row. That of a training row sees the training rows before it, and that of a held-out one sees
# them all. PARENT sees only the parent run's. From LIVE on, they see held-out rows too, ever older ones.
TRAINING, AS_IS, PARENT, LIVE = range(4)
AGES = (600, HOUR, 6 * HOUR, DAY)
AGED_VIEWS = dict(enumerate((0, *AGES), LIVE))
LEARNT_EVENT, OTHER_EVENT, TAG_BITS = 14, 15, 4
# Most users score with no history at first, and a stream can stall. So this share of the training rows see
# counters from between STALE_FROM and MAX_AGE before.
STALE_SHARE, STALE_FROM = 0.4, 600
AGED_ROWS = 20_000
"""About this many held-out rows are also seen at each of the AGES."""
# The columns of a spilled entry, before its keys: when it happens or what it sees up to; a query's time or an
# event's weight and surplus; and a row's number or fingerprint, with the view or the kind of event.
AT, PAYLOAD, TAG, KEYS = range(4)


def kinds_of(entries: np.ndarray) -> np.ndarray:
    """Each one's view, or its kind of event."""
    return entries[:, TAG] & (1 << TAG_BITS) - 1


def is_aged(share: float, requests: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """Which rows are seen at every age. A request's rows go together."""
    return random_shares(np.where(requests, requests, numbers), "aged") < share


@dataclass(frozen=True)
class EntryReader:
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
                events.fingerprints << TAG_BITS | np.where(learnt, LEARNT_EVENT, OTHER_EVENT),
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
        tags = numbers + self.first_rows[source] << TAG_BITS
        blocks += [(chosen, cutoffs, times, tags | view) for view, chosen, cutoffs in views if chosen.any()]
        return np.concatenate(
            [
                np.column_stack([at.view(np.int64), payload.view(np.int64), tag, events.keys])[chosen]
                for chosen, at, payload, tag in blocks
            ]
        )
