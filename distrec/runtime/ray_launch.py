"""What Ray Train's controller is given. It imports no torch, which would hold every start up by seconds."""

import gc
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from pyarrow.fs import FSSpecHandler
from ray.train.backend import Backend, BackendConfig

from distrec.data.batches import read_stretches
from distrec.runtime.ray_data import stream_to_worker


def launch(settings: dict[str, Any]) -> None:
    gc.set_threshold(100_000)  # Collecting among torch's objects would slow its import by a fifth.
    with ThreadPoolExecutor(1) as aside:  # The process that will read for this worker starts meanwhile.
        aside.submit(list, stream_to_worker(read_stretches, [[]]))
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
