"""Growing a parent run's encoder: which values it keeps, and where each row of its tables goes.

A field's **origins** give, for each row of its table, the earlier row that it goes on from. Zero is a new
row. A negative origin is a row that was shared with others: its weights are a good start, but its history
is not this row's own.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from distrec.features.crosses import cross_codes, is_exact
from distrec.features.encoder import Encoder
from distrec.features.layout import Field
from distrec.features.numeric import Buckets
from distrec.features.vocabulary import Counts, Vocabulary

_ROWS_PER_BATCH = 1 << 20


@dataclass(frozen=True)
class Usage:
    """For each key of a vocabulary: its training rows over all runs, and the last run that saw it."""

    counts: np.ndarray
    last_runs: np.ndarray


def grown_vocabulary(
    counts: Counts, held_out: Counts, earlier: Vocabulary, usage: Usage, run: int, forget_after: int | None
) -> tuple[Vocabulary, Usage]:
    """`counts` are of this run's training rows, and take in the earlier ones. Held-out keys count as seen."""
    last_runs = usage.last_runs.copy()
    seen = earlier.index.find(np.concatenate([counts.totals()[0], held_out.totals()[0]]))
    last_runs[seen[seen >= 0]] = run
    kept = run - last_runs < (forget_after or run)
    counts.add_counted(earlier.keys[kept], usage.counts[kept], earlier.complete)
    vocabulary, totals = counts.vocabulary()
    # A new key is found at -1, where this run has been put.
    return vocabulary, Usage(totals, np.append(last_runs, np.int32(run))[earlier.index.find(vocabulary.keys)])


def field_origins(earlier: Encoder, grown: Encoder, field: Field) -> np.ndarray:
    """The origins of an ID, a feature or a target encoding. Row 0 is Unknown in both."""
    before, after = earlier.transforms.get(field.name), grown.transforms.get(field.name)
    if isinstance(after, Vocabulary) and before:
        kept = before.codes(after.keys[: after.kept])
        kept[kept > before.kept] *= -1
        shared = (1 + before.kept + np.arange(after.shared) % max(before.shared, 1)) * bool(before.shared)
        return np.concatenate([[0], kept, shared], dtype=np.int32)
    if isinstance(after, Buckets) and before and after is not before:  # The column had one value at most.
        return np.append(0, np.full(field.size - 1, -int(before.seen))).astype(np.int32)
    return np.arange(field.size, dtype=np.int32)


def cross_origins(
    earlier: Encoder, grown: Encoder, parents: tuple[int, ...], size: int, used: np.ndarray
) -> np.ndarray:
    """The origins of a cross's table of `size` rows. `used` marks the earlier rows that matter."""
    before, after = _Cross(earlier, parents, len(used)), _Cross(grown, parents, size)
    inherited = [field_origins(earlier, grown, parent) for parent in after.parents]
    origins = np.zeros(size, np.int32)
    if after.exact:
        for rows, codes in after.combinations(np.arange(1, size), inherited):
            origins[rows] = before.rows(np.abs(codes)) * np.sign(codes.min(1))
    elif before.exact:
        successors = [_inverse(rows, old.size) for rows, old in zip(inherited, before.parents, strict=True)]
        for rows, codes in before.combinations(1 + np.flatnonzero(used[1:]), successors):
            origins[after.rows(codes)] = rows
        origins[0] = 0
    else:  # The hashes are the same, and the table is a multiple of the earlier one.
        origins[1:] = 1 + np.arange(size - 1) % (len(used) - 1)
    return origins


class _Cross:
    """Between a cross's rows and its parents' codes, with one code of each parent to a row."""

    def __init__(self, encoder: Encoder, parents: tuple[int, ...], size: int) -> None:
        fields = encoder.layout.fields
        self.parents = [replace(fields[index], start=place, width=1) for place, index in enumerate(parents)]
        self.exact, self._size, self._transforms = is_exact(size, self.parents), size, encoder.transforms

    def rows(self, codes: np.ndarray) -> np.ndarray:
        return cross_codes(self._size, self.parents, codes, self._transforms)[:, 0]

    def combinations(self, rows: np.ndarray, maps: list[np.ndarray]) -> Iterator[tuple[np.ndarray, ...]]:
        """Batches of an exact cross's rows, with their codes [rows, parents] looked up in the `maps`."""
        shape = [parent.size - 1 for parent in self.parents]
        for start in range(0, len(rows), _ROWS_PER_BATCH):
            batch = rows[start : start + _ROWS_PER_BATCH]
            by_parent = zip(maps, np.unravel_index(batch - 1, shape), strict=True)
            yield batch, np.stack([new_codes[1 + places] for new_codes, places in by_parent], 1)


def _inverse(origins: np.ndarray, earlier_size: int) -> np.ndarray:
    successors = np.zeros(earlier_size, np.int32)
    successors[origins[origins > 0]] = np.flatnonzero(origins > 0)
    return successors
