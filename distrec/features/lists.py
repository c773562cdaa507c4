"""Laying sets, words and sequences into a fixed number of slots, and finding the filler that padded them."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distrec.config import Feature
from distrec.features.keys import MISSING
from distrec.features.layout import EMPTY, UNKNOWN
from distrec.features.vocabulary import Vocabulary

LIST_KINDS = ("set", "text", "sequence")
# No list is taken to hold the same new member so many times, and nothing else.
_LONG_RUN = 8
SAMPLE_ROWS = 1024
# A filler pads at least this many lists, and this share of them.
_MIN_LISTS, _MIN_SHARE = 3, 0.01
# It is this many times as common at its end as anywhere else, where only an ID that equals it can be.
_AT_THE_END = 50
# Its runs are this many times as long as those of the other members.
_LONGER_RUNS = 1.25

Fillers = dict[str, list[int]]
"""By feature, the keys that its lists are padded with."""


def members(
    lists: pa.LargeListArray, feature: Feature, fillers: Sequence[int] = ()
) -> tuple[np.ndarray, np.ndarray]:
    """The row and the key of each row's first members; of a sequence, the last, from the latest back."""
    return _truncated(*_all_members(lists, fillers), feature)


def first_members(lists: pa.LargeListArray, feature: Feature, fillers: Sequence[int] = ()) -> np.ndarray:
    """A key for each row, which is MISSING where its list is empty."""
    (rows, keys), firsts = members(lists, feature, fillers), np.full(len(lists), MISSING)
    starts = np.flatnonzero(np.diff(rows, prepend=-1))
    firsts[rows[starts]] = keys[starts]
    return firsts


def list_codes(lists: pa.LargeListArray, feature: Feature, vocabulary: Vocabulary, width: int) -> np.ndarray:
    """Codes [rows, width]. New members are left out, and a list with none but those is Unknown."""
    rows, keys = _all_members(lists, vocabulary.fillers or ())
    if vocabulary.fillers is None:  # In format 1, new members count towards max_length.
        rows, keys = _truncated(rows, keys, feature)
    codes = vocabulary.codes(keys)
    given, known = np.bincount(rows, minlength=len(lists)) > 0, codes != UNKNOWN
    if not known.all():
        if vocabulary.fillers is not None:  # A filler that training did not see is a new member.
            given &= ~_only_padding(rows, keys, len(lists), width)
        rows, codes = rows[known], codes[known]
    if vocabulary.fillers is not None:
        rows, codes = _truncated(rows, codes, feature)
    lengths = np.bincount(rows, minlength=len(lists))
    slots = np.full((len(lists), max(width, lengths.max(initial=0))), EMPTY, np.int32)
    slots[np.arange(slots.shape[1]) < lengths[:, None]] = codes
    if feature.kind != "sequence":  # Neither order nor repetition counts. Without a sign, EMPTY sorts last.
        slots.view(np.uint32).sort()
        slots[:, 1:][slots[:, 1:] == slots[:, :-1]] = EMPTY
        slots.view(np.uint32).sort()
    slots[(given & (lengths == 0)) | lists.is_null().to_numpy(zero_copy_only=False), 0] = UNKNOWN
    return slots[:, :width]


def count_codes(slots: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows of a table of `size` that the slots use, in order and without Unknown, and how often."""
    if size > 4 * slots.size:
        return np.unique(slots[slots > UNKNOWN], return_counts=True)
    counts = np.bincount(np.maximum(slots, UNKNOWN, dtype=np.intp).reshape(-1), minlength=1)
    used = 1 + np.flatnonzero(counts[1:])
    return used.astype(np.int32), counts[used]


class ListSample:
    """The lists of the rows with the lowest random keys, however the rows were divided up."""

    def __init__(self) -> None:
        self._lists = pa.array([], pa.large_list(pa.int64()))
        self._random_keys = np.empty(0, np.uint64)

    def add(self, lists: pa.LargeListArray, random_keys: np.ndarray) -> None:
        wanted = lists.value_lengths().fill_null(0).to_numpy() > 0
        if len(self._random_keys) == SAMPLE_ROWS:
            wanted &= random_keys < self._random_keys[-1]
        rows = np.flatnonzero(wanted)
        rows = rows[np.argsort(random_keys[rows])[:SAMPLE_ROWS]]
        random_keys = np.concatenate([self._random_keys, random_keys[rows]])
        lowest = np.argsort(random_keys)[:SAMPLE_ROWS]
        self._lists = pa.concat_arrays([self._lists, lists.take(rows)]).take(lowest)
        self._random_keys = random_keys[lowest]

    def merge(self, other: Self) -> None:
        self.add(other._lists, other._random_keys)

    def fillers(self) -> list[int]:
        """The keys that pad the lists, at their end or their start. Files padded differently give several."""
        rows, keys = _all_members(self._lists)
        if not len(keys):
            return []
        return sorted({*_end_fillers(rows, keys), *_end_fillers(rows[::-1], keys[::-1])})


def _all_members(lists: pa.LargeListArray, fillers: Sequence[int] = ()) -> tuple[np.ndarray, np.ndarray]:
    """The row and the key of each member that is neither null nor a filler."""
    rows = np.repeat(np.arange(len(lists)), pc.list_value_length(lists).fill_null(0))
    keys = lists.flatten().to_numpy()
    given = keys != MISSING
    for filler in fillers:
        given &= keys != filler
    return (rows, keys) if given.all() else (rows[given], keys[given])


def _truncated(rows: np.ndarray, values: np.ndarray, feature: Feature) -> tuple[np.ndarray, np.ndarray]:
    lengths = np.bincount(rows)
    ends = np.cumsum(lengths)
    if feature.kind == "sequence":
        values = values[np.repeat(2 * ends - lengths - 1, lengths) - np.arange(len(values))]
    if lengths.max(initial=0) <= feature.max_length:
        return rows, values
    wanted = np.arange(len(values)) < np.repeat(ends - lengths + feature.max_length, lengths)
    return rows[wanted], values[wanted]


def _only_padding(rows: np.ndarray, keys: np.ndarray, count: int, width: int) -> np.ndarray:
    """Which lists are one value over and over, as an empty one is once it has been padded."""
    repeats = np.bincount(rows[1:][(keys[1:] == keys[:-1]) & (rows[1:] == rows[:-1])], minlength=count)
    lengths = np.bincount(rows, minlength=count)
    return (lengths == repeats + 1) & (lengths >= np.clip(width, 2, _LONG_RUN))


def _end_fillers(rows: np.ndarray, keys: np.ndarray) -> list[int]:
    """The keys that come in runs, only at the end of lists, and make those lists alike in length."""
    run_starts = np.flatnonzero(np.append(True, (keys[1:] != keys[:-1]) | (rows[1:] != rows[:-1])))
    run_rows, run_keys, runs = rows[run_starts], keys[run_starts], np.diff(run_starts, append=len(keys))
    last, lengths = np.append(run_rows[1:] != run_rows[:-1], True), np.bincount(rows)[run_rows]
    candidates, counts = np.unique(run_keys[last], return_counts=True)
    fillers = []
    for key in candidates[counts >= max(_MIN_LISTS, _MIN_SHARE * last.sum())].tolist():
        matching = run_keys == key
        ending = matching & last
        if (
            runs[ending & (runs < lengths)].sum() > _AT_THE_END * runs[matching & ~last].sum()
            and runs[ending].mean() >= _LONGER_RUNS * runs[~matching].mean()
            and _evens_out(lengths[ending], runs[ending], ending.sum() / last.sum())
        ):
            fillers.append(key)
    return fillers


def _evens_out(lengths: np.ndarray, runs: np.ndarray, share_of_lists: float) -> bool:
    """Whether lists of these lengths are more alike with the runs that end them than without."""
    padded, bare = _alikeness(lengths), _alikeness(lengths - runs)
    if bare == 1:  # One busy user's history is in many rows too, but not in most.
        return padded == 1 and share_of_lists > 0.5
    return padded >= min(2 * bare, 0.95)


def _alikeness(lengths: np.ndarray) -> float:
    """The chance that two different lists are equally long."""
    counts = np.bincount(lengths)
    return max(int(counts @ (counts - 1)), 1) / (len(lengths) * (len(lengths) - 1))
