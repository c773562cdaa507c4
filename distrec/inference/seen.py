"""The items that each user has seen, which are never recommended to them."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from distrec.artifacts.encoder import write_arrow
from distrec.artifacts.paths import IN_BUNDLE
from distrec.csr import concatenated_ranges, csr_from_counts
from distrec.parallel import map_in_threads
from distrec.shards.interactions import PARTS, InteractionData, Pairs, read_pairs
from distrec.storage import Checksums, MappedFile


def write_seen(
    interactions: InteractionData, extra_of: Callable[[Pairs], np.ndarray] | None, path: str
) -> None:
    """All pairs of `data.train`. A ranking model keeps the extra confidence of those that it learnt from."""
    places = [PARTS.index(part) for part in ("train", *interactions.cut_parts)]
    schema = pa.schema({"user": pa.int32(), "item": pa.int32()})
    if extra_of:
        schema = schema.append(pa.field("extra", pa.float32()))

    def tables() -> Iterator[pa.Table]:
        for shard in map_in_threads(read_pairs, interactions.shard_paths):
            pairs = shard.where(np.isin(shard.parts, places))
            if len(pairs.users):
                extra = [extra_of(pairs)] if extra_of else []
                yield pa.table([pairs.users, pairs.items, *extra], schema=schema)

    write_arrow(path, schema, tables())


class Seen:
    """The pairs stay on disk, in order of user. No user's are split between two record batches."""

    def __init__(self, checksums: Checksums, items: int) -> None:
        self._file, self._items = MappedFile(checksums, IN_BUNDLE.seen), items

    @cached_property
    def _batches(self) -> list[pa.RecordBatch]:
        """Only recommending needs them, so loading and scoring do not wait for them to be verified."""
        self._file.verify()
        return pa.ipc.open_file(pa.py_buffer(self._file.content)).read_all().to_batches()

    @cached_property
    def _first_users(self) -> np.ndarray:
        return np.array([batch["user"][0].as_py() for batch in self._batches], np.int32)

    def by(self, users: np.ndarray) -> csr_array:
        """[users, items], each user's latest first, with the extra confidences. A user of -1 has none."""
        homes = np.searchsorted(self._first_users, users, side="right") - 1
        order, parts = np.argsort(homes, kind="stable"), []
        counts = np.zeros(len(users), np.int64)
        for home in np.unique(homes[homes >= 0]):
            batch, here = self._batches[home], homes == home
            stored = batch["user"].to_numpy()
            starts, stops = (np.searchsorted(stored, users[here], end) for end in ("left", "right"))
            counts[here] = stops - starts
            at = concatenated_ranges(starts, stops - starts)
            extra = batch["extra"].to_numpy()[at] if "extra" in batch.column_names else np.zeros(len(at))
            parts.append((batch["item"].to_numpy()[at], extra))
        items, extra = map(np.concatenate, zip((np.zeros(0), np.zeros(0)), *parts, strict=True))
        return csr_from_counts(counts[order], items, extra, self._items)[np.argsort(order)]
