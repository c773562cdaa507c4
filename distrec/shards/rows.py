"""Encoded rows, and the Parquet shards that hold them.

A row is one run of int32s, so shuffling and batching only copy memory. A shard is sorted by each row's random
key, so its order depends on the rows alone, and not on how they were divided into files or tasks.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from distrec import storage
from distrec.features.keys import MISSING
from distrec.features.layout import Layout
from distrec.hashing import random_bits
from distrec.readers.parquet import bytes_of_rows, open_row_groups, read_footer, table_of_rows, write_parquet
from distrec.shards.spills import Spill, write_spill

# After the codes: the request (in two slots), the label, the weight, the random key, and the user (in two).
TAIL = 7
_ROWS_IN_CACHE = 1024


def random_keys_of(row_numbers: np.ndarray) -> np.ndarray:
    return random_bits(row_numbers, "shuffle") >> np.uint64(32)


@dataclass(frozen=True)
class EncodedRows:
    matrix: np.ndarray

    @classmethod
    def pack(
        cls,
        codes: np.ndarray,
        labels: np.ndarray,
        weights: np.ndarray,
        random_keys: np.ndarray,
        users: np.ndarray,
        requests: np.ndarray,
    ) -> Self:
        rows = cls(np.empty((len(codes), codes.shape[1] + TAIL), np.int32))
        for start in range(0, len(codes), _ROWS_IN_CACHE):  # The codes come by column, and are transposed.
            span, batch = slice(start, start + _ROWS_IN_CACHE), rows[start : start + _ROWS_IN_CACHE]
            batch.codes[:], batch.labels[:], batch.weights[:] = codes[span], labels[span], weights[span]
            batch.random_keys[:], batch.users[:] = random_keys[span], users[span]
            batch.requests[:] = requests[span]
        return rows

    @classmethod
    def joined(cls, matrices: list[np.ndarray]) -> Self:
        return cls(np.concatenate(matrices))

    @classmethod
    def padding(cls, layout: Layout, rows: int) -> Self:
        """Rows that count for nothing: every field Unknown, and no weight."""
        return cls(np.tile(np.concatenate([layout.blank_row, np.zeros(TAIL, np.int32)]), (rows, 1)))

    def padded(self, layout: Layout, rows: int) -> "EncodedRows":
        if len(self) == rows:
            return self
        return EncodedRows(np.concatenate([self.matrix, self.padding(layout, rows - len(self)).matrix]))

    def __len__(self) -> int:
        return len(self.matrix)

    def __getitem__(self, rows: slice | np.ndarray) -> "EncodedRows":
        return EncodedRows(self.matrix[rows] if isinstance(rows, slice) else self.matrix.take(rows, axis=0))

    @property
    def codes(self) -> np.ndarray:
        return self.matrix[:, :-TAIL]

    @property
    def requests(self) -> np.ndarray:
        """A hash of the row's request, or zero."""
        return self.matrix[:, -7:-5].view(np.int64)[:, 0]

    @property
    def owners(self) -> np.ndarray:
        """Rows of one owner are not independent. It is the user or, failing that, the request or the row."""
        return np.where(
            self.users == MISSING, np.where(self.requests, self.requests, self.random_keys), self.users
        )

    @property
    def labels(self) -> np.ndarray:
        return self.matrix[:, -5].view(np.float32)

    @property
    def weights(self) -> np.ndarray:
        return self.matrix[:, -4].view(np.float32)

    @property
    def random_keys(self) -> np.ndarray:
        """A random number fixed by the row's place in its files. The training rows of a request share one."""
        return self.matrix[:, -3].view(np.uint32)

    @property
    def users(self) -> np.ndarray:
        """The key of the user's ID, known to the model or not."""
        return self.matrix[:, -2:].view(np.int64)[:, 0]


@dataclass(frozen=True)
class Block:
    """One row group of a shard: the unit that is read, and that each epoch puts in a new order."""

    path: str
    row_group: int
    rows: int
    shard_bytes: int = 0
    version: str = ""
    """Of the shard's content. Format 1 kept neither."""


@dataclass(frozen=True)
class ShardPlan:
    """How one part's rows are dealt to shards and blocks."""

    shards: int
    block_rows: int
    width: int
    by_user: bool
    """Held-out rows keep each user in one shard, which makes GAUC a sum over shards."""

    @classmethod
    def plan(cls, rows: int, width: int, by_user: bool) -> "ShardPlan":
        shards = -(-rows // task_rows(rows, width))
        if by_user:  # Enough shards to keep several workers busy, each read as one block.
            return cls(1 << (max(shards, min(rows // 8192, 16), 1) - 1).bit_length(), 1 << 26, width, by_user)
        # Training holds a block for each of its lanes, so blocks stay at 4 MB or less.
        return cls(max(shards, 1), max(min(rows // 256, (1 << 20) // width), 256), width, by_user)

    def shard_of(self, rows: EncodedRows) -> np.ndarray:
        if not self.by_user:
            return rows.random_keys % np.uint32(self.shards)
        return random_bits(rows.owners, "shard") % np.uint64(self.shards)


def task_rows(rows: int, width: int) -> int:
    """Rows for one task: 32 MB of encoded rows, growing to 512 MB to keep tasks x shards in bounds."""
    return int(np.clip(rows // 512, (1 << 23) // width, (1 << 27) // width))


def spill_rows(path: str, batches: list[EncodedRows], plan: ShardPlan) -> Spill:
    if not plan.by_user:  # Training never reads the users' keys, which would not compress.
        for batch in batches:
            batch.users[:] = 0
    matrices = [batch.matrix for batch in batches]
    return write_spill(path, matrices, list(map(plan.shard_of, batches)), plan.shards)


def write_shard(path: str, content: bytes, plan: ShardPlan) -> list[Block]:
    """`content` is the shard's encoded rows, in any order."""
    if not content:
        return []
    rows = EncodedRows(np.frombuffer(content, np.int32).reshape(-1, plan.width))
    # The position breaks ties, which makes the fast unstable sort a stable one.
    keys = rows.random_keys.astype(np.uint64) << np.uint64(32) | np.arange(len(rows), dtype=np.uint64)
    rows = rows[np.sort(keys).astype(np.uint32)]
    size, version = write_parquet(path, table_of_rows(rows.matrix), plan.block_rows)
    counts = [min(plan.block_rows, len(rows) - start) for start in range(0, len(rows), plan.block_rows)]
    return [Block(path, index, count, size, version) for index, count in enumerate(counts)]


def read_blocks(blocks: Sequence[Block]) -> list[EncodedRows]:
    """On S3, each takes one request, and all are made at once."""

    def read(block: Block) -> EncodedRows:
        with open_row_groups(block.path, [block.row_group], None, block.shard_bytes, block.version) as shard:
            table = shard.read_row_group(block.row_group, use_threads=False)
        matrix = bytes_of_rows(table).view(np.int32)
        return EncodedRows(
            matrix if block.version else np.insert(matrix, [-5, -5], 0, axis=1)
        )  # Format 1 has no requests.

    if not blocks:
        return []
    # Otherwise every block of a shard would miss its footer at the same moment.
    firsts = list({block.path: block for block in blocks}.values())
    storage.map_requests(
        lambda block: read_footer(block.path, block.shard_bytes, block.version), firsts, blocks[0].path
    )
    return storage.map_requests(read, blocks, blocks[0].path)


def first_rows(blocks: Sequence[Block], count: int) -> EncodedRows:
    """Training shards are shuffled, so their first rows are a random sample."""
    needed = int(np.searchsorted(np.cumsum([block.rows for block in blocks]), count)) + 1
    return EncodedRows(np.concatenate([rows.matrix for rows in read_blocks(blocks[:needed])])[:count])
