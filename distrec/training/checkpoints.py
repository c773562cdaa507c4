"""A job, how far it has come, and its folder of saved states.

Each state has a folder of a new name, into which every worker writes its own part. A checkpoint exists once
`latest.json` names it, which is one write. What that file no longer names is then deleted.
A state of format 1 has no checksums.
"""

import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError

from distrec import storage
from distrec.artifacts.owned_files import STATE_FILES, STATE_NAME, remove_owned
from distrec.artifacts.paths import CHECKPOINT_VERSION, JobPaths, StatePaths, TablePaths, of_side
from distrec.artifacts.tables import restore_rows, restore_tables, save_rows, save_tables
from distrec.config import Config
from distrec.distributed import Workers
from distrec.embeddings.tables import Tables
from distrec.errors import Diverged, InputError
from distrec.sampling import Sampler
from distrec.shards.prepared import Prepared
from distrec.storage import Lease

BUFFER = "buffer {}"


@dataclass
class Position:
    """How far a run has come. Rows, masks and dropout all follow from the seed and the step."""

    epoch: int = 1
    step: int = 0
    """The steps of this epoch that are done."""
    loss: float = 0.0
    """Their sum."""
    rows: int = 0
    """The rows that all steps so far have trained on, as counted in their batches."""
    seconds: float = 0.0
    waited: float = 0.0
    history: list[dict[str, Any]] = field(default_factory=list)
    best_epoch: int = 0
    best_figure: float | None = None
    """The lowest validation loss so far."""
    kept_figure: float | None = None
    """That of the best epoch, which can be a later one that is almost as low."""
    best: str | None = None
    """The name of the folder that has the best epoch's state."""
    done: bool = False


@dataclass(frozen=True)
class State:
    """All that training needs to go on exactly as if it had not stopped. Restoring writes into it."""

    replicated: dict[str, torch.Tensor] = field(default_factory=dict)
    tables: dict[str, Tables] = field(default_factory=dict)
    factors: dict[str, torch.Tensor] = field(default_factory=dict)
    """Large matrices that every worker has whole, and saves a shard of."""
    samplers: dict[str, Sampler] = field(default_factory=dict)

    def of_side(self, side: str) -> "State":
        groups = vars(self).values()
        return State(*({of_side(side, name): value for name, value in group.items()} for group in groups))

    def __or__(self, other: "State") -> "State":
        return State(*(group | getattr(other, kind) for kind, group in vars(self).items()))

    def save(self, folder: StatePaths, workers: Workers) -> bool:
        """Write this worker's part. Returns whether it is all finite."""
        finite = all(bool(tensor.isfinite().all()) for tensor in self.replicated.values())
        for name, tables in self.tables.items():
            finite &= save_tables(tables, TablePaths(folder.entry(name)))
        for name, matrix in self.factors.items():
            if shard := workers.shard_of(range(len(matrix))):
                finite &= save_rows(matrix[shard.start : shard.stop], shard.start, folder.entry(name))
        if workers.rank == 0:
            tensors = {name: tensor.detach().cpu().clone() for name, tensor in self.replicated.items()}
            storage.write_bytes(folder.replicated, safetensors.torch.save(tensors))
            storage.write_json(folder.samplers, {name: self.samplers[name].stage for name in self.samplers})
        return finite

    def restore(self, folder: StatePaths) -> None:
        saved = read_replicated(folder, self.replicated)
        for name, tensor in self.replicated.items():
            if name not in saved:
                continue  # The checkpoint is older than this buffer, which keeps its first value.
            if saved[name].shape != tensor.shape:
                raise ValueError(f"its {name} has another shape than the model's")
            tensor.copy_(saved[name])
        for name, tables in self.tables.items():
            restore_tables(tables, TablePaths(folder.entry(name)))
        for name, matrix in self.factors.items():
            restore_rows(matrix, 0, len(matrix), folder.entry(name))
        for name, stage in storage.read_json(folder.samplers).items():
            self.samplers[name].return_to(*stage)


@dataclass(frozen=True)
class Job:
    config: Config
    prepared: Prepared
    folder: JobPaths
    """Where its checkpoints are. If it has one, the job goes on from there."""
    lease: Lease = field(default_factory=Lease)
    trial: bool = False
    """A sweep's trial ends with its last epoch, and never sees the test rows."""


def read_replicated(folder: StatePaths, expected: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """The saved layers, their optimiser state and the buffers, by name. All but a buffer must be there.

    Format 1 has one vector for each kind of state, with the parameters in the order that `expected` has.
    """
    saved = safetensors.torch.load(storage.read_bytes(folder.replicated))
    for kind in [name for name in saved if " " not in name]:
        shapes = {name: tensor.shape for name, tensor in expected.items() if name.startswith(f"{kind} ")}
        sizes = [shape.numel() for shape in shapes.values()]
        if sum(sizes) == len(flat := saved.pop(kind)):
            for name, values in zip(shapes, flat.split(sizes), strict=True):
                saved[name] = values.view(shapes[name])
    if any(BUFFER.format("") not in name for name in saved.keys() ^ expected.keys()):
        raise InputError(f"The model's class has other parameters than it had when {folder} was saved.")
    return saved


def buffers_of(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    return {BUFFER.format(name): buffer for name, buffer in model.named_buffers()}


def latest_position(folder: JobPaths) -> Position | None:
    return Position(**latest["position"]) if (latest := _latest(folder)) else None


class Checkpoints:
    """Every worker calls each method together."""

    def __init__(self, job: Job, state: State, workers: Workers) -> None:
        self._job, self._state, self._workers = job, state, workers
        self._named: set[str | None] = set()

    def resume(self) -> Position:
        """Restore the latest checkpoint, if there is one, and clear away what was left half written."""
        with self._reading():
            latest = _latest(self._job.folder)
            if latest and latest["state"]:
                self._verify(latest["state"])
                if best := latest["position"]["best"]:  # Better now than after the remaining epochs.
                    self._verify(best)
                self._state.restore(self._job.folder.state(latest["state"]))
        position = Position(**latest["position"]) if latest else Position()
        self._named = {latest["state"], position.best} if latest else set()
        self._prune(position)
        return position

    def save(self, position: Position) -> None:
        """Once training is done, the best epoch's state is all that is needed."""
        name = None if position.done else self._write(position)
        if self._workers.rank == 0:
            self._job.lease.confirm()
            latest = {"format_version": CHECKPOINT_VERSION, "state": name, "position": asdict(position)}
            storage.write_json(self._job.folder.latest, latest)
            storage.flush_to_disk(self._job.folder.latest)
        self._named = {name, position.best}
        self._prune(position)

    def keep_as_best(self, position: Position) -> None:
        position.best = self._write(position)
        self._prune(position)

    def restore_best(self, position: Position) -> None:
        assert position.best
        with self._reading():
            self._verify(position.best)
            self._state.restore(self._job.folder.state(position.best))

    def _verify(self, name: str) -> None:
        checksums = storage.Checksums.load(self._job.folder.state(name))
        largest_first = sorted(checksums.files, key=lambda file: -checksums.files[file].size)
        checksums.verify(largest_first[self._workers.rank :: self._workers.count])

    def _write(self, position: Position) -> str:
        stamp = self._workers.all_reduce(torch.tensor(time.time_ns() * (self._workers.rank == 0)))
        name = f"state-{position.epoch}-{position.step}-{int(stamp):x}"
        folder = self._job.folder.state(name)
        try:
            finite = self._state.save(folder, self._workers)
            storage.flush_to_disk(folder)
        except OSError:
            with suppress(OSError):  # On a full disk, this gives the room back.
                storage.remove(folder)
            raise
        if self._workers.all_reduce(torch.tensor(int(not finite))):  # This also waits for all to write.
            raise Diverged(position.epoch)
        if self._workers.rank == 0:
            storage.seal(folder)
            storage.flush_to_disk(folder)
        return name

    def _prune(self, position: Position) -> None:
        if self._workers.rank == 0:
            self._job.lease.confirm()
            for name in set(storage.names_in(self._job.folder)) - self._named - {position.best}:
                if re.fullmatch(STATE_NAME, name):
                    remove_owned(self._job.folder.state(name), STATE_FILES)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except storage.Damaged as error:
            raise self._unusable(error.fault) from None
        except InputError:
            raise
        except (FileNotFoundError, EOFError, KeyError, ValueError, SafetensorError) as error:
            raise self._unusable(str(error)) from None

    def _unusable(self, fault: str) -> InputError:
        folder = self._job.folder
        return InputError(f"The checkpoint in {folder} is damaged: {fault}. Delete it to start again.")


def _latest(folder: JobPaths) -> dict | None:
    if not storage.exists(folder.latest):
        return None
    try:
        latest = storage.read_json(folder.latest)
    except ValueError:
        raise InputError(f"{folder.latest} is damaged. Delete its folder to start again.") from None
    if latest["format_version"] > CHECKPOINT_VERSION:
        raise InputError(f"The checkpoint in {folder} was written by a later distrec. Upgrade distrec.")
    return latest
