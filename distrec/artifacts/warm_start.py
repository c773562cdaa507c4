"""What a finished run hands over to the next, beside its model. docs/daily.md describes the files."""

from dataclasses import asdict, dataclass, field

import numpy as np
import safetensors.numpy

from distrec import storage
from distrec.artifacts.bundle import read_manifest
from distrec.artifacts.paths import HANDOVER_VERSION, IN_RUN, BundlePaths, HandoverPaths, RunPaths, StatePaths
from distrec.errors import InputError
from distrec.features.drift import Means, Shares
from distrec.features.labels import LabelStats
from distrec.features.remap import Usage


@dataclass(frozen=True)
class RunChain:
    """A run and all those that it went on from, taken together."""

    runs: int
    rows: int
    first_labels: LabelStats
    """The model's outputs are relative to these. Their range is that of all runs."""
    shares: Shares
    """Of the last run's rows."""
    steps: int = 0
    rows_per_step: float = 0.0
    means: Means = field(default_factory=dict)
    """Of the label and the numbers in the last run's rows. Format 1 has none."""

    def save(self, folder: HandoverPaths) -> None:
        storage.write_json(folder.summary, {"format_version": HANDOVER_VERSION, **asdict(self)})

    @classmethod
    def load(cls, folder: HandoverPaths) -> "RunChain":
        saved = storage.read_json(folder.summary)
        if saved.pop("format_version") > HANDOVER_VERSION:
            raise InputError(f"{folder} was written by a later distrec. Upgrade distrec.")
        return cls(**saved | {"first_labels": LabelStats(**saved["first_labels"])})


@dataclass(frozen=True)
class VocabCounts:
    """How often a chain of runs has met each value."""

    usage: dict[str, Usage]
    """By the index of a field with a vocabulary."""
    occurrences: dict[str, np.ndarray]
    """By the index of a large field: how many training rows have used each row of its table."""

    def save(self, folder: HandoverPaths) -> None:
        usages, occurrences = self.usage.items(), self.occurrences.items()
        groups = {
            folder.occurrences: {index: uses.astype(np.float32, copy=False) for index, uses in occurrences},
            folder.counts: {index: usage.counts for index, usage in usages},
            folder.last_runs: {index: np.ascontiguousarray(usage.last_runs) for index, usage in usages},
        }
        for path, arrays in groups.items():
            storage.write_bytes(path, safetensors.numpy.save(arrays))

    @classmethod
    def load(cls, folder: HandoverPaths) -> "VocabCounts":
        counts, last_runs = read_arrays(folder.counts), read_arrays(folder.last_runs)
        usage = {index: Usage(counts[index], last_runs[index]) for index in counts}
        return cls(usage, read_arrays(folder.occurrences))


@dataclass(frozen=True)
class ParentRun:
    """The finished run that this one goes on from. It is only ever read."""

    path: str
    stamp: str
    """Its model's, which changes if the run is replaced."""
    chain: RunChain
    model: BundlePaths
    """The folder that has its encoder."""
    checkpoint: StatePaths | None = None
    """A refit goes on from a prepared folder, and from the state that training on that has saved here."""

    @property
    def handover(self) -> HandoverPaths:
        return RunPaths(self.path).handover

    @classmethod
    def open(cls, path: str) -> "ParentRun":
        run = RunPaths(path)
        for name in (IN_RUN.metrics, IN_RUN.model.manifest, IN_RUN.handover.summary):
            if not storage.exists(run.entry(name)):
                raise InputError(
                    f"train.warm_start: {path} has no {name}. Give the whole `output` of a finished click or "
                    "rating run."
                )
        try:
            stamp = storage.read_json(run.model.manifest)["stamp"]
            return cls(path, stamp, RunChain.load(run.handover), run.model)
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"train.warm_start: cannot use {path}: {error}") from None

    def check_unchanged(self) -> None:
        if not self.checkpoint and ParentRun.open(self.path).stamp != self.stamp:
            raise InputError(
                f"train.warm_start: {self.path} was replaced while it was being read. Try again."
            )


def verify_parent(path: str) -> None:
    """A warm start reads nearly all of the parent's model and its handover, so both are verified whole."""
    parent = ParentRun.open(path)
    manifest = read_manifest(parent.model)[0]
    try:
        for folder in (parent.model, parent.handover):
            storage.Checksums.load(folder, required=manifest["format_version"] > 1).verify()
    finally:  # Files of two runs look like damage, so this has the last word.
        parent.check_unchanged()


def read_arrays(path: str) -> dict[str, np.ndarray]:
    return safetensors.numpy.load(storage.read_bytes(path))
