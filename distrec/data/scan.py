"""What the first pass finds in one part's rows. The scans of pieces merge into that of the whole."""

from contextlib import suppress
from typing import Self

import numpy as np
import pyarrow as pa

from distrec.config import Config
from distrec.data.fingerprints import Sketch, fingerprints
from distrec.data.labels import Labels
from distrec.data.learnt import Sketches
from distrec.data.split import Copies, HighestRanks, ranks
from distrec.data.targets import LARGEST_FLOAT32, Faults, read_labels, read_times, read_weights
from distrec.errors import InputError
from distrec.hashing import random_shares

SAMPLE_ROWS = 100_000


class Scan:
    def __init__(self, config: Config, part: str, rows: int) -> None:
        """`rows` is how many the whole part has."""
        self.config, self.part, self.rows = config, part, rows
        self.faults, self.labels = Faults(), Labels()
        self._cuts = part == "train" and bool(HighestRanks(config.data, rows).parts)
        self._sketches: dict[str, list[Sketch]] = {}
        self._sample: list[np.ndarray] = []
        self._ranks: list[np.ndarray] = []
        """The fingerprints and the ranks of random rows, if any are to be cut."""

    def add(self, rows: pa.Table, numbers: np.ndarray) -> None:
        config = self.config
        # Carried rows have passed among all their run's rows, and alone a large one may stand out.
        if self.part != "carried":
            self.faults.check_targets(config, rows, numbers)
        if self.part == "train" and config.data.time:
            self.faults.check_times(config, rows, numbers)
        # Wrong ones are reported once all rows have been seen.
        labels = np.nan_to_num(read_labels(config, rows)).clip(-LARGEST_FLOAT32, LARGEST_FLOAT32)
        self.labels += Labels.of(labels, np.nan_to_num(read_weights(config, rows)).clip(0, LARGEST_FLOAT32))

        hashes = {"untimed": fingerprints(config, rows, None)}
        if config.data.time in rows.column_names:
            with suppress(InputError):  # Held-out files need have no times.
                hashes["timed"] = fingerprints(config, rows, read_times(config, rows))
        for kind, own in hashes.items():
            self._sketches.setdefault(kind, []).append(Sketch.of(own, labels, self.rows))
        if self._cuts:
            chosen = random_shares(numbers, "choice") < SAMPLE_ROWS / self.rows
            self._ranks.append(ranks(config, rows, numbers)[chosen])
            self._sample.append(hashes["timed" if config.data.time else "untimed"][chosen])

    def merge(self, later: Self) -> None:
        self.faults.merge(later.faults)
        self._ranks += later._ranks
        self.labels += later.labels
        self._sample += later._sample
        for kind, batches in later._sketches.items():
            self._sketches[kind] = [Sketch.joined(self._sketches.get(kind, []) + batches)]

    def compact(self) -> Self:
        self._sketches = {kind: [sketch] for kind, sketch in self.sketches.items()}
        return self

    @property
    def ranks(self) -> np.ndarray:
        """Of a random sample, which is all the rows if they are few."""
        return np.concatenate([np.empty(0, complex), *self._ranks])

    @property
    def sketches(self) -> Sketches:
        return {kind: Sketch.joined(batches) for kind, batches in self._sketches.items()}

    def copies(self) -> Copies | None:
        """If there are any, and they could be cut apart."""
        if not (self._sample and self.config.data.holdout == "rows"):
            return None
        sketch = self.sketches["timed" if self.config.data.time else "untimed"]
        return Copies.find(self.config, sketch, np.concatenate(self._sample))
