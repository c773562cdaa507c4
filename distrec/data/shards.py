"""Prepared shards: shuffling records into Parquet files through storage, and reading them back.

Each shard is sorted by lot, so its order depends on the rows alone, and not on how they were divided
into files or tasks.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from distrec import storage
from distrec.data.parquet import bytes_of_rows, open_row_groups, read_footer, table_of_rows, write_parquet
from distrec.data.records import Records
from distrec.data.spills import Spill, write_spill
from distrec.features.keys import MISSING
from distrec.hashing import random_bits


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
class Dealing:
    """How one part's rows are dealt to shards and blocks."""

    shards: int
    block_rows: int
    width: int
    by_user: bool
    """Held-out rows keep each user in one shard, which makes GAUC a sum over shards."""

    @classmethod
    def plan(cls, rows: int, width: int, by_user: bool) -> "Dealing":
        shards = -(-rows // task_rows(rows, width))
        if by_user:  # Enough shards to keep several workers busy, each read as one block.
            return cls(1 << (max(shards, min(rows // 8192, 16), 1) - 1).bit_length(), 1 << 26, width, by_user)
        # Training holds a block for each of its lanes, so blocks stay at 4 MB or less.
        return cls(max(shards, 1), max(min(rows // 256, (1 << 20) // width), 256), width, by_user)

    def shard_of(self, records: Records) -> np.ndarray:
        if not self.by_user:
            return records.lots % np.uint32(self.shards)
        anyone = np.where(records.users == MISSING, records.lots, records.users)
        return random_bits(anyone, "shard") % np.uint64(self.shards)


def task_rows(rows: int, width: int) -> int:
    """Rows for one task: 32 MB of records, growing to 512 MB to keep tasks x shards in bounds."""
    return int(np.clip(rows // 512, (1 << 23) // width, (1 << 27) // width))


def spill_records(path: str, batches: list[Records], dealing: Dealing) -> Spill:
    if not dealing.by_user:  # Training never reads the users' keys, which would not compress.
        for batch in batches:
            batch.users[:] = 0
    return write_spill(
        path, [it.matrix for it in batches], list(map(dealing.shard_of, batches)), dealing.shards
    )


def write_shard(path: str, content: bytes, dealing: Dealing) -> list[Block]:
    """`content` is the shard's records, in any order."""
    if not content:
        return []
    records = Records(np.frombuffer(content, np.int32).reshape(-1, dealing.width))
    # The position breaks ties, which makes the fast unstable sort a stable one.
    order = np.sort(
        records.lots.astype(np.uint64) << np.uint64(32) | np.arange(len(records), dtype=np.uint64)
    )
    records = records[order.astype(np.uint32)]
    size, version = write_parquet(path, table_of_rows(records.matrix), dealing.block_rows)
    starts = range(0, len(records), dealing.block_rows)
    return [
        Block(path, index, min(dealing.block_rows, len(records) - at), size, version)
        for index, at in enumerate(starts)
    ]


def read_blocks(blocks: Sequence[Block]) -> list[Records]:
    """On S3, each takes one request, and all are made at once."""

    def read(block: Block) -> Records:
        with open_row_groups(block.path, [block.row_group], None, block.shard_bytes, block.version) as shard:
            return Records(
                bytes_of_rows(shard.read_row_group(block.row_group, use_threads=False)).view(np.int32)
            )

    if not blocks:
        return []
    # Otherwise every block of a shard would miss its footer at the same moment.
    firsts = list({block.path: block for block in blocks}.values())
    storage.map_requests(
        lambda block: read_footer(block.path, block.shard_bytes, block.version), firsts, blocks[0].path
    )
    return storage.map_requests(read, blocks, blocks[0].path)


def first_rows(blocks: Sequence[Block], count: int) -> Records:
    """Training shards are shuffled, so their first rows are a random sample."""
    needed = int(np.searchsorted(np.cumsum([block.rows for block in blocks]), count)) + 1
    return Records(np.concatenate([records.matrix for records in read_blocks(blocks[:needed])])[:count])
