"""Repeatable randomness: every draw is a hash of what it is drawn for, so no state is shared."""

import hashlib
from typing import Any

import numpy as np
from numba.extending import register_jitable

GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@register_jitable
def scramble(x: Any) -> Any:
    """SplitMix64's one-to-one mixer, for a uint64 array or, inside Numba, one uint64."""
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


def seed_of(*purpose: str | int) -> int:
    """A 64-bit seed of its own for each purpose, such as ("masks", seed, step)."""
    return int.from_bytes(hashlib.blake2b(":".join(map(str, purpose)).encode(), digest_size=8).digest())


def random_bits(counters: np.ndarray, *purpose: str | int) -> np.ndarray:
    """64 random bits for each counter, whichever others it is drawn with."""
    return scramble(counters.astype(np.uint64) * GOLDEN + np.uint64(seed_of(*purpose)))


def random_shares(counters: np.ndarray, *purpose: str | int) -> np.ndarray:
    """As `random_bits`, but uniform between 0 and 1."""
    return (random_bits(counters, *purpose) >> np.uint64(11)) / 2.0**53
