"""What a finished run hands over to the next, beside its model. docs/daily.md describes the files."""

from dataclasses import asdict, dataclass, field

import numpy as np
import safetensors.numpy

from distrec import storage
from distrec.data.labels import Labels
from distrec.errors import InputError
from distrec.features.drift import Means, Shares
from distrec.features.growth import Usage

FORMAT_VERSION = 2
HANDOVER, HELD_OUT, STATE = "handover", "held-out", "state"
_SUMMARY = "handover.json"


@dataclass(frozen=True)
class Lineage:
    """A run and all those that it went on from, taken together."""

    runs: int
    rows: int
    first_labels: Labels
    """The model's outputs are relative to these. Their range is that of all runs."""
    shares: Shares
    """Of the last run's rows."""
    steps: int = 0
    rows_per_step: float = 0.0
    means: Means = field(default_factory=dict)
    """Of the label and the numbers in the last run's rows. Format 1 has none."""

    def save(self, folder: str) -> None:
        storage.write_json(f"{folder}/{_SUMMARY}", {"format_version": FORMAT_VERSION, **asdict(self)})

    @classmethod
    def load(cls, folder: str) -> "Lineage":
        saved = storage.read_json(f"{folder}/{_SUMMARY}")
        if saved.pop("format_version") > FORMAT_VERSION:
            raise InputError(f"{folder} was written by a later distrec. Upgrade distrec.")
        return cls(**saved | {"first_labels": Labels(**saved["first_labels"])})


@dataclass(frozen=True)
class History:
    """The larger part of a lineage."""

    usage: dict[str, Usage]
    """By the index of a field with a vocabulary."""
    occurrences: dict[str, np.ndarray]
    """By the index of a large field: how many training rows have used each row of its table."""

    def save(self, folder: str) -> None:
        groups = {
            "occurrences": {
                index: it.astype(np.float32, copy=False) for index, it in self.occurrences.items()
            },
            "counts": {index: it.counts for index, it in self.usage.items()},
            "last-runs": {index: np.ascontiguousarray(it.last_runs) for index, it in self.usage.items()},
        }
        for name, arrays in groups.items():
            storage.write_bytes(f"{folder}/{name}.safetensors", safetensors.numpy.save(arrays))

    @classmethod
    def load(cls, folder: str) -> "History":
        counts, last_runs = read_arrays(folder, "counts"), read_arrays(folder, "last-runs")
        usage = {index: Usage(it, last_runs[index]) for index, it in counts.items()}
        return cls(usage, read_arrays(folder, "occurrences"))


def read_arrays(folder: str, name: str) -> dict[str, np.ndarray]:
    return safetensors.numpy.load(storage.read_bytes(f"{folder}/{name}.safetensors"))


@dataclass(frozen=True)
class Earlier:
    """The finished run that this one goes on from. It is only ever read."""

    path: str
    stamp: str
    """Its model's, which changes if the run is replaced."""
    lineage: Lineage
    model: str
    """The folder that has its encoder."""
    checkpoint: str | None = None
    """A refit goes on from a prepared folder, and from the state that training on that has saved here."""

    @property
    def handover(self) -> str:
        return f"{self.path}/{HANDOVER}"

    @classmethod
    def open(cls, path: str) -> "Earlier":
        needed = ("metrics.json", "model/model.json", f"{HANDOVER}/{_SUMMARY}")
        for name in needed:
            if not storage.exists(f"{path}/{name}"):
                raise InputError(
                    f"train.warm_start: {path} has no {name}. Give the whole `output` of a finished click or "
                    "rating run."
                )
        try:
            stamp = storage.read_json(f"{path}/{needed[1]}")["stamp"]
            return cls(path, stamp, Lineage.load(f"{path}/{HANDOVER}"), f"{path}/model")
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"train.warm_start: cannot use {path}: {error}") from None

    def check_unchanged(self) -> None:
        if not self.checkpoint and Earlier.open(self.path).stamp != self.stamp:
            raise InputError(
                f"train.warm_start: {self.path} was replaced while it was being read. Try again."
            )
