"""Stored counters: a file of totals for each range of keys, and the newest rows that were learnt."""

import io
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
import safetensors.numpy

from distrec import storage
from distrec.artifacts.paths import CounterPaths
from distrec.artifacts.warm_start import read_arrays
from distrec.features.counters import StoredCounters
from distrec.features.decayed_sums import CounterTable


@dataclass(frozen=True)
class CounterFiles:
    folder: CounterPaths
    first_keys: list[int]
    """In order. Each names a file, which has the keys from there up to the next."""
    end: float
    """The time of the newest row, at which all totals stand."""
    learnt_until: float

    @classmethod
    def open(cls, folder: CounterPaths) -> Self:
        saved = storage.read_json(folder.summary)
        until = -np.inf if saved["learnt_until"] is None else saved["learnt_until"]
        return cls(folder, saved["first_keys"], saved["end"], until)

    def save(self, fingerprints: np.ndarray, times: np.ndarray) -> None:
        """With those of the rows after `learnt_until`."""
        arrays = {"fingerprints": fingerprints, "times": times}
        storage.write_bytes(self.folder.newest_rows, safetensors.numpy.save(arrays))
        until = self.learnt_until if np.isfinite(self.learnt_until) else None
        storage.write_json(
            self.folder.summary, {"first_keys": self.first_keys, "end": self.end, "learnt_until": until}
        )

    def newest_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """Their fingerprints and their times."""
        arrays = read_arrays(self.folder.newest_rows)
        return arrays["fingerprints"], arrays["times"]

    def table(self, keys: range = range(1 << 63)) -> CounterTable:
        """Local files are mapped."""
        parts = []
        for first, stop in pairwise([*self.first_keys, 1 << 63]):
            if first < keys.stop and stop > keys.start:
                totals = _read(self.folder.totals(first))
                within = first >= keys.start and stop <= keys.stop
                parts.append(
                    totals if within else totals[(totals["key"] >= keys.start) & (totals["key"] <= keys[-1])]
                )
        return CounterTable(parts, self.end)

    def stored(self, table: CounterTable) -> StoredCounters:
        return StoredCounters(table, self.newest_rows()[0], self.learnt_until)


def save_totals(folder: CounterPaths, first_key: int, totals: np.ndarray) -> None:
    with storage.write_summed(folder.totals(first_key)) as file:
        np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(totals))
        file.write(totals.view(np.uint8).data)


def _read(path: str) -> np.ndarray:
    return np.asarray(
        np.load(path, "r") if storage.is_local(path) else np.load(io.BytesIO(storage.read_bytes(path)))
    )
