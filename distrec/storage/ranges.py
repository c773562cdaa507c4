"""A remote file of which only the bytes that are asked for are fetched."""

import io
from bisect import bisect_right
from collections.abc import Iterable

from distrec.storage.files import RANGE_BYTES, map_requests, read_bytes

# Fetching this much takes about as long as another request would.
LARGEST_GAP = 1 << 16


class RangedFile(io.RawIOBase):
    def __init__(self, path: str, size: int, ranges: Iterable[tuple[int, int]] = ()) -> None:
        """The `ranges`, each a start and an end, are fetched now and side by side."""
        self._path, self._size, self._position = path, size, 0
        wanted = [
            (at, min(at + RANGE_BYTES, end))
            for start, end in _merged(ranges)
            for at in range(start, end, RANGE_BYTES)
        ]
        self._starts = [start for start, _ in wanted]
        self._fetched = map_requests(lambda bounds: read_bytes(path, *bounds), wanted, path)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        end, parts = self._size if size < 0 else min(self._position + size, self._size), []
        while self._position < end:
            place = bisect_right(self._starts, self._position) - 1
            start, content = (self._starts[place], self._fetched[place]) if place >= 0 else (0, b"")
            fetched = content[self._position - start : end - start]
            if not (part := fetched or read_bytes(self._path, self._position, end)):
                break
            parts.append(part)
            self._position += len(part)
        return b"".join(parts)


def _merged(ranges: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    merged: list[tuple[int, int]] = []
    for start, end in sorted(ranges):
        if merged and start - merged[-1][1] <= LARGEST_GAP:
            start, earlier_end = merged.pop()
            end = max(end, earlier_end)
        merged.append((start, end))
    return merged
