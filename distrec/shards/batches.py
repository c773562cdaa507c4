"""Cutting an epoch into global batches that are the same on any number of workers.

An epoch puts the training blocks in a seeded order and shuffles the rows of each. That stream of rows
is cut into LANES consecutive ranges, and global batch n takes the next few rows of every lane. A
worker owns some of the lanes, so it reads only their blocks, and its batch is a slice of the global one.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from distrec.config.learning import MAX_WORKERS
from distrec.features.layout import Layout
from distrec.hashing import random_bits, seed_of
from distrec.shards.rows import Block, EncodedRows, read_blocks

LANES = MAX_WORKERS
READ_BYTES = 1 << 24


@dataclass(frozen=True)
class BlockSlice:
    """The rows that one lane takes from one block, after shuffling it."""

    block: Block
    shuffle_seed: int
    start: int
    stop: int
    lane: int

    def of(self, rows: EncodedRows) -> EncodedRows:
        """From the block's rows. Those of a request lie together, and stay so."""
        if rows.requests.any():
            order = np.argsort(random_bits(rows.random_keys, self.shuffle_seed), kind="stable")
        else:
            order = np.random.default_rng(self.shuffle_seed).permutation(len(rows))
        return rows[order[self.start : self.stop]]


def read_slices(slices: Sequence[BlockSlice]) -> list[np.ndarray]:
    """The task that reads for a worker: each slice's encoded rows, in the order that they are trained on."""
    blocks = list(dict.fromkeys(block_slice.block for block_slice in slices))
    rows = dict(zip(blocks, read_blocks(blocks), strict=True))
    return [block_slice.of(rows[block_slice.block]).matrix for block_slice in slices]


@dataclass(frozen=True)
class BatchPlan:
    """One worker's share of every epoch."""

    blocks: list[Block]
    layout: Layout
    batch_size: int
    seed: int
    rank: int = 0
    worker_count: int = 1

    @cached_property
    def rows(self) -> int:
        return sum(block.rows for block in self.blocks)

    @property
    def steps(self) -> int:
        return -(-self.rows // self.batch_size)

    @property
    def first_position(self) -> int:
        """Where this worker's rows start within a global batch."""
        return self._position(self._lanes(self.rank).start)

    @cached_property
    def local_size(self) -> int:
        """Rows in a worker's batch: the largest share, to which the others are padded."""
        shares = map(self._lanes, range(self.worker_count))
        return max(self._position(lanes.stop) - self._position(lanes.start) for lanes in shares)

    @cached_property
    def lane_starts(self) -> np.ndarray:
        """Where each of this worker's lanes begins in its batch."""
        starts = np.array([self._position(lane) for lane in self._lanes(self.rank)]) - self.first_position
        return starts[starts < self.local_size]

    def reads(self, epoch: int, first_step: int = 0) -> list[list[BlockSlice]]:
        """Arguments for `read_slices`, in the order in which their rows are needed."""
        reads: list[list[BlockSlice]] = []
        size = READ_BYTES
        for block_slice in self._slices(epoch, first_step):
            if size >= READ_BYTES:
                reads.append([])
                size = 0
            reads[-1].append(block_slice)
            size += block_slice.block.rows * self.layout.width * 4
        return reads

    def batches(
        self, epoch: int, results: Iterator[list[np.ndarray]], first_step: int = 0
    ) -> Iterator[tuple[list[np.ndarray], int]]:
        """Each batch's parts, which any thread may join, and how many of its rows are no padding.

        It takes exactly the results of `reads`.
        """
        reads = self.reads(epoch, first_step)
        arriving = (pair for read in reads for pair in zip(read, next(results), strict=True))
        lanes = self._lanes(self.rank)
        arrived: dict[int, deque[np.ndarray]] = {lane: deque() for lane in lanes}
        bounds = {lane: (self._position(lane), self._position(lane + 1)) for lane in lanes}
        left = {lane: len(self._span(lane, first_step)) for lane in lanes}
        padding = EncodedRows.padding(self.layout, self.local_size).matrix
        for _ in range(first_step, self.steps):
            parts, count = [], 0
            for lane, (start, stop) in bounds.items():
                wanted = real = min(stop - start, left[lane])
                left[lane] -= real
                while wanted:
                    while not arrived[lane]:
                        block_slice, matrix = next(arriving)
                        arrived[block_slice.lane].append(matrix)
                    matrix = arrived[lane].popleft()
                    if len(matrix) > wanted:
                        arrived[lane].appendleft(matrix[wanted:])
                    parts.append(matrix[:wanted])
                    wanted, count = wanted - len(parts[-1]), count + len(parts[-1])
                if real < stop - start:
                    parts.append(padding[: stop - start - real])
            parts.append(padding[sum(map(len, parts)) :])
            yield parts, count

    def _lanes(self, rank: int) -> range:
        return range(rank * LANES // self.worker_count, (rank + 1) * LANES // self.worker_count)

    def _position(self, lane: int) -> int:
        return lane * self.batch_size // LANES

    def _span(self, lane: int, first_step: int) -> range:
        """The rest of the lane's part of the epoch's stream. The last lanes fall short, and are padded."""
        start, stop = (min(self._position(edge) * self.steps, self.rows) for edge in (lane, lane + 1))
        return range(start + first_step * (self._position(lane + 1) - self._position(lane)), stop)

    def _slices(self, epoch: int, first_step: int) -> list[BlockSlice]:
        order = np.random.default_rng(seed_of("blocks", self.seed, epoch)).permutation(len(self.blocks))
        ends = np.cumsum([self.blocks[index].rows for index in order])
        by_first_step = []
        for lane in self._lanes(self.rank):
            span, per_step = self._span(lane, first_step), self._position(lane + 1) - self._position(lane)
            row = span.start
            while row < span.stop:
                place = int(np.searchsorted(ends, row, side="right"))
                block, stop = self.blocks[order[place]], min(int(ends[place]), span.stop)
                first = int(ends[place]) - block.rows
                seed = seed_of("rows", self.seed, epoch, place)
                block_slice = BlockSlice(block, seed, row - first, stop - first, lane)
                by_first_step.append(((row - span.start) // per_step, block_slice))
                row = stop
        return [block_slice for _, block_slice in sorted(by_first_step, key=lambda entry: entry[0])]
