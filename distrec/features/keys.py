"""64-bit keys that stand for IDs and categories, and a hash index over them.

An integer is its own key, however it was typed: 7, 7.0 and "7" agree. Other text is hashed.
"""

import numba
import numpy as np
import pyarrow as pa

from distrec.hashing import GOLDEN, scramble

# The key of a missing value: arbitrary, so that meeting it is as unlikely as a hash collision.
MISSING = -0x5D3A7C91E4B8F627

_MINUS, _POINT, _ZERO, _NINE, _SPACE, _TAB, _RETURN = b"-.09 \t\r"


class KeyIndex:
    """Finds keys in a fixed array. It is two flat arrays, which Ray tasks share without a copy."""

    def __init__(self, keys: np.ndarray) -> None:
        slots = np.full(1 << (2 * len(keys) + 256).bit_length(), -1, np.int32)
        self.keys, self._slots = read_only(keys), read_only(slots)
        _fill(self.keys, slots)

    def find(self, wanted: np.ndarray) -> np.ndarray:
        """The first position of each wanted key, or -1."""
        return _find(self.keys, self._slots, read_only(wanted))

    def __setstate__(self, state: dict[str, np.ndarray]) -> None:
        vars(self).update({name: read_only(array) for name, array in state.items()})


def text_keys(text: pa.Array, trimmed: bool = False) -> np.ndarray:
    """The keys of a string or binary array, with or without the spaces at its ends. Empty text is missing."""
    text = text if text.type in (pa.string(), pa.large_string()) else text.cast(pa.large_binary())
    bounds, content = _buffers(text)
    keys = _text_keys(read_only(bounds.astype(np.int64)), read_only(content), trimmed)
    if text.null_count:
        keys[text.is_null().to_numpy(zero_copy_only=False)] = MISSING
    return keys


def is_ascii(text: pa.Array) -> bool:
    """Of a string array. Far quicker than asking it of each value."""
    bounds, content = _buffers(text)
    return bool(content[bounds[0] : bounds[-1]].max(initial=0) < 128)


def read_only(array: np.ndarray) -> np.ndarray:
    """Arrow and Ray hand out read-only arrays; making all so spares Numba a second compilation."""
    array = np.ascontiguousarray(array)
    if array.flags.writeable:
        (array := array.view()).setflags(write=False)
    return array


def _buffers(text: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Where each value starts and the last one ends, and the bytes."""
    (_, offsets, content), kind = text.buffers(), np.int32 if text.type == pa.string() else np.int64
    bounds = np.frombuffer(offsets or bytes(8), kind, text.offset + len(text) + 1)
    return bounds[text.offset :], np.frombuffer(content or b"", np.uint8)


@numba.njit(cache=True, nogil=True)
def _text_keys(bounds: np.ndarray, content: np.ndarray, trimmed: bool) -> np.ndarray:
    keys = np.empty(len(bounds) - 1, np.int64)
    for row in range(len(keys)):
        start, end = bounds[row], bounds[row + 1]
        while trimmed and start < end and (content[start] == _SPACE or _TAB <= content[start] <= _RETURN):
            start += 1
        while trimmed and start < end and (content[end - 1] == _SPACE or _TAB <= content[end - 1] <= _RETURN):
            end -= 1
        key = _whole_number(content, start, end) if end > start else MISSING
        if key == MISSING and end > start:
            state = GOLDEN
            for at in range(start, end):
                state = (state ^ (state >> np.uint64(29))) * GOLDEN + np.uint64(content[at])
            key = np.int64(scramble(state))
        keys[row] = key
    return keys


@numba.njit(cache=True, nogil=True)
def _whole_number(content: np.ndarray, start: int, end: int) -> int:
    """The int64 that the text spells, as "7" or "7.0" do and "007" does not; else MISSING."""
    negative = content[start] == _MINUS
    first = at = start + negative
    size = np.uint64(0)
    while at < end and at - first < 19 and _ZERO <= content[at] <= _NINE:
        size = size * np.uint64(10) + np.uint64(content[at] - _ZERO)
        at += 1
    if at == first or (content[first] == _ZERO and (at - first > 1 or negative)):
        return MISSING
    if at + 1 < end and content[at] == _POINT:
        at += 1
        while at < end and content[at] == _ZERO:
            at += 1
    if at < end or size > np.uint64(2**63 - 1) + np.uint64(negative):
        return MISSING
    return -np.int64(size) if negative else np.int64(size)  # type: ignore[return-value]


@numba.njit(cache=True, nogil=True)
def _slot_of(keys: np.ndarray, slots: np.ndarray, key: int) -> np.uint64:
    """The slot that holds the key, or the free one where it belongs."""
    wrap = np.uint64(len(slots) - 1)
    slot = scramble(np.uint64(key)) & wrap
    while slots[slot] >= 0 and keys[slots[slot]] != key:
        slot = (slot + np.uint64(1)) & wrap
    return slot


@numba.njit(cache=True, nogil=True)
def _fill(keys: np.ndarray, slots: np.ndarray) -> None:
    for position in range(len(keys) - 1, -1, -1):
        slots[_slot_of(keys, slots, keys[position])] = position


@numba.njit(cache=True, nogil=True)
def _find(keys: np.ndarray, slots: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    positions = np.empty(len(wanted), np.int32)
    for row in range(len(wanted)):
        positions[row] = slots[_slot_of(keys, slots, wanted[row])]
    return positions
