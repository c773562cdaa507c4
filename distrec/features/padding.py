"""Finding the filler with which lists were padded to one length, at their end or their start."""

from typing import Self

import numpy as np
import pyarrow as pa

from distrec.features.lists import all_members

SAMPLE_ROWS = 1024
# A filler pads at least this many lists, and this share of them.
_FEWEST_LISTS, _LEAST_SHARE = 3, 0.01
# It is this many times as common at its end as anywhere else, where only an ID that equals it can be.
_AT_THE_END = 50
# Its runs are this many times as long as those of the other members.
_LONGER_RUNS = 1.25


class ListSample:
    """The lists of the rows that drew the lowest lots, however the rows were divided up."""

    def __init__(self) -> None:
        self._lists = pa.array([], pa.large_list(pa.int64()))
        self._lots = np.empty(0, np.uint64)

    def add(self, lists: pa.LargeListArray, lots: np.ndarray) -> None:
        wanted = lists.value_lengths().fill_null(0).to_numpy() > 0
        if len(self._lots) == SAMPLE_ROWS:
            wanted &= lots < self._lots[-1]
        rows = np.flatnonzero(wanted)
        rows = rows[np.argsort(lots[rows])[:SAMPLE_ROWS]]
        lots = np.concatenate([self._lots, lots[rows]])
        lowest = np.argsort(lots)[:SAMPLE_ROWS]
        self._lists, self._lots = pa.concat_arrays([self._lists, lists.take(rows)]).take(lowest), lots[lowest]

    def merge(self, other: Self) -> None:
        self.add(other._lists, other._lots)

    def fillers(self) -> list[int]:
        """Their keys. Files that were padded in different ways give several."""
        rows, keys = all_members(self._lists)
        if not len(keys):
            return []
        return sorted({*_end_fillers(rows, keys), *_end_fillers(rows[::-1], keys[::-1])})


def _end_fillers(rows: np.ndarray, keys: np.ndarray) -> list[int]:
    """The keys that come in runs, only at the end of lists, and make those lists alike in length."""
    run_starts = np.flatnonzero(np.append(True, (keys[1:] != keys[:-1]) | (rows[1:] != rows[:-1])))
    run_rows, run_keys, runs = rows[run_starts], keys[run_starts], np.diff(run_starts, append=len(keys))
    last, lengths = np.append(run_rows[1:] != run_rows[:-1], True), np.bincount(rows)[run_rows]
    candidates, counts = np.unique(run_keys[last], return_counts=True)
    fillers = []
    for key in candidates[counts >= max(_FEWEST_LISTS, _LEAST_SHARE * last.sum())].tolist():
        own = run_keys == key
        ending = own & last
        if (
            runs[ending & (runs < lengths)].sum() > _AT_THE_END * runs[own & ~last].sum()
            and runs[ending].mean() >= _LONGER_RUNS * runs[~own].mean()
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
