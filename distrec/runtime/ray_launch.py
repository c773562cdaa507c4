"""What Ray Train's controller and the progress actor are given. It imports no torch, so they start fast."""

import gc
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import ray
from pyarrow.fs import FSSpecHandler
from ray.train.backend import Backend, BackendConfig

from distrec.progress import Progress
from distrec.runtime.ray_data import stream_to_worker
from distrec.shards.batches import read_slices

SECONDS_BETWEEN_UPDATES = 0.5

Message = tuple[Any, ...]
"""The name of a method of `Progress` and its arguments, or an outcome."""


def launch(settings: dict[str, Any]) -> None:
    gc.set_threshold(100_000)  # Collecting among torch's objects would slow its import by a fifth.
    with ThreadPoolExecutor(1) as aside:  # The process that will read for this worker starts meanwhile.
        aside.submit(list, stream_to_worker(read_slices, [[]]))
        from distrec.runtime.ray_worker import work

    work(settings)


class WithoutFolders(FSSpecHandler):
    """S3 needs no folders. To make one, s3fs asks for the bucket, which a role for one prefix may not."""

    def create_dir(self, path: str, recursive: bool) -> None:
        pass


class _NoSetUp(Backend):
    share_cuda_visible_devices = True  # NCCL needs to see the other GPUs of a node.


class OwnRendezvous(BackendConfig):
    """Workers join torch's process group by themselves."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _NoSetUp


class ProgressActor:
    """An actor. If it is gone, so is the job, and a worker fails at its next message."""

    def __init__(self) -> None:
        self._messages: list[Message] = []
        self._stop = False

    def post(self, *messages: Message) -> bool:
        """Returns whether the workers are asked to stop."""
        self._messages += messages
        return self._stop

    def collect(self, stop: bool) -> list[Message]:
        messages, self._messages, self._stop = self._messages, [], stop
        return messages


class RemoteProgress(Progress):
    def __init__(self, actor: Any) -> None:
        self._actor, self._sent_at, self._stop = actor, 0.0, False

    def post(self, *message: Any) -> None:
        self._stop = ray.get(self._actor.post.remote(message))

    def stage(self, name: str, total: int) -> None:
        self.post("stage", name, total)

    def reached(self, done: int) -> None:
        if time.monotonic() - self._sent_at > SECONDS_BETWEEN_UPDATES:
            self.post("reached", done)
            self._sent_at = time.monotonic()

    def note(self, text: str) -> None:
        self.post("note", text)

    def curves(self, step: int, points: dict[str, float]) -> None:
        self.post("curves", step, points)

    def validated(self, epoch: int, loss: float, seconds: float) -> None:
        self.post("validated", epoch, loss, seconds)

    def asked_to_stop(self) -> bool:
        return self._stop
