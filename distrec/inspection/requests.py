"""How far the rows that share an ID are from being one request: one user, at one time."""

from dataclasses import dataclass

import numpy as np

from distrec.features.keys import MISSING

SAME_TIME_SECONDS = 2.0
"""The rows of one list may be logged one after another."""


@dataclass(frozen=True)
class RequestSpans:
    """For each ID that several rows have."""

    several_users: np.ndarray
    seconds: np.ndarray
    """From its first row to its last, or 0 in a log without times."""

    @classmethod
    def of(cls, requests: np.ndarray, users: np.ndarray, times: np.ndarray | None) -> "RequestSpans":
        given = np.flatnonzero(requests != MISSING)
        rows = given[np.argsort(requests[given], kind="stable")]
        _, starts, sizes = np.unique(requests[rows], return_index=True, return_counts=True)
        users, times = users[rows], np.zeros(len(rows)) if times is None else times[rows]
        several_users = np.maximum.reduceat(users, starts) != np.minimum.reduceat(users, starts)
        seconds = np.fmax.reduceat(times, starts) - np.fmin.reduceat(times, starts)
        return cls(several_users[sizes > 1], seconds[sizes > 1])

    def __len__(self) -> int:
        return len(self.seconds)

    def share_longer(self, seconds: float = SAME_TIME_SECONDS) -> float:
        return float((self.seconds > seconds).mean())
