"""A job's folder of saved states.

Each state has a folder of a new name, into which every worker writes its own part. A checkpoint exists once
`latest.json` names it, which is one write. What that file no longer names is then deleted.
A state of format 1 has no checksums.
"""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict

import torch
from safetensors import SafetensorError

from distrec import storage
from distrec.errors import Diverged, InputError
from distrec.training.job import Job
from distrec.training.run_files import STATE_FILES, STATE_NAME, remove_own
from distrec.training.state import Position, State
from distrec.workers import Workers

FORMAT_VERSION = 2
LATEST = "latest.json"
TRIALS = "trials"
"""A sweep keeps a folder like its own for each trial, under this name."""


def latest_position(folder: str) -> Position | None:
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
                self._state.restore(f"{self._job.folder}/{latest['state']}")
        position = Position(**latest["position"]) if latest else Position()
        self._named = {latest["state"], position.best} if latest else set()
        self._prune(position)
        return position

    def save(self, position: Position) -> None:
        """Once training is done, the best epoch's state is all that is needed."""
        name = None if position.done else self._write(position)
        if self._workers.rank == 0:
            self._job.claim.confirm()
            latest = {"format_version": FORMAT_VERSION, "state": name, "position": asdict(position)}
            storage.write_json(f"{self._job.folder}/{LATEST}", latest)
            storage.flush_to_disk(f"{self._job.folder}/{LATEST}")
        self._named = {name, position.best}
        self._prune(position)

    def keep_as_best(self, position: Position) -> None:
        position.best = self._write(position)
        self._prune(position)

    def restore_best(self, position: Position) -> None:
        assert position.best
        with self._reading():
            self._verify(position.best)
            self._state.restore(f"{self._job.folder}/{position.best}")

    def _verify(self, name: str) -> None:
        checksums = storage.Checksums.load(f"{self._job.folder}/{name}")
        largest_first = sorted(checksums.files, key=lambda file: -checksums.files[file].size)
        checksums.verify(largest_first[self._workers.rank :: self._workers.count])

    def _write(self, position: Position) -> str:
        stamp = self._workers.add_up(torch.tensor(time.time_ns() * (self._workers.rank == 0)))
        name = f"state-{position.epoch}-{position.step}-{int(stamp):x}"
        try:
            finite = self._state.save(f"{self._job.folder}/{name}", self._workers)
            storage.flush_to_disk(f"{self._job.folder}/{name}")
        except OSError:
            with suppress(OSError):  # On a full disk, this gives the room back.
                storage.remove(f"{self._job.folder}/{name}")
            raise
        if self._workers.add_up(torch.tensor(int(not finite))):  # This also waits for all to have written.
            raise Diverged(position.epoch)
        if self._workers.rank == 0:
            storage.seal(f"{self._job.folder}/{name}")
            storage.flush_to_disk(f"{self._job.folder}/{name}")
        return name

    def _prune(self, position: Position) -> None:
        if self._workers.rank == 0:
            self._job.claim.confirm()
            for name in set(storage.names_in(self._job.folder)) - self._named - {position.best}:
                if re.fullmatch(STATE_NAME, name):
                    remove_own(f"{self._job.folder}/{name}", STATE_FILES)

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
        return InputError(
            f"The checkpoint in {self._job.folder} is damaged: {fault}. Delete it to start again."
        )


def _latest(folder: str) -> dict | None:
    if not storage.exists(f"{folder}/{LATEST}"):
        return None
    try:
        latest = storage.read_json(f"{folder}/{LATEST}")
    except ValueError:
        raise InputError(f"{folder}/{LATEST} is damaged. Delete its folder to start again.") from None
    if latest["format_version"] > FORMAT_VERSION:
        raise InputError(f"The checkpoint in {folder} was written by a later distrec. Upgrade distrec.")
    return latest
