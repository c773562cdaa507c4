"""Running the training loop in Ray Train workers, and hearing from them."""

import logging
import os
import socket
import threading
import time
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any

import pyarrow.fs
import ray
import ray.train
import ray.train.torch
import torch
import torch.distributed as dist
from ray.train.backend import Backend
from ray.train.collective import broadcast_from_rank_zero
from ray.util.queue import Queue

from distrec import storage
from distrec.config import Cluster
from distrec.errors import InputError
from distrec.progress import Progress
from distrec.runtime.ray_data import stream_to_worker
from distrec.training.fit import fit
from distrec.training.job import Job
from distrec.workers import Workers

SECONDS_BETWEEN_UPDATES = 0.5
SECONDS_TO_STOP = 10


def fit_on_ray(cluster: Cluster, cpus: float, job: Job, progress: Progress) -> dict[str, Any]:
    logging.getLogger("ray.train").setLevel(logging.CRITICAL)
    folder = job.weights_folder.rsplit("/", 1)[0]
    remote = None if storage.is_local(folder) else pyarrow.fs.FSSpecHandler(storage.filesystem(folder))
    mailbox, outcome = Queue(actor_options={"num_cpus": 0}), {}
    trainer = ray.train.torch.TorchTrainer(
        _work,
        train_loop_config={"job": job, "mailbox": mailbox, "threads": max(int(cpus), 1), "gpu": cluster.gpu},
        torch_config=_OwnRendezvous(),
        scaling_config=ray.train.ScalingConfig(
            num_workers=cluster.workers, use_gpu=cluster.gpu, resources_per_worker={"CPU": cpus}
        ),
        run_config=ray.train.RunConfig(
            name="ray",
            storage_path=folder.removeprefix("s3://"),
            storage_filesystem=remote and pyarrow.fs.PyFileSystem(remote),
        ),
    )
    progress.stage("Starting workers", 1)
    # In the main thread, Ray Train would take over Ctrl-C and exit as if all were well.
    running: Future[object] = Future()
    threading.Thread(target=_fit, args=(trainer, running, mailbox), daemon=True).start()
    try:
        while message := mailbox.get():
            subject, *content = message
            if subject in ("metrics", "error"):
                outcome[subject] = content[0]
            else:
                getattr(progress, subject)(*content)
    finally:
        mailbox.shutdown(force=True)  # If the run was interrupted, the workers stop at their next message.
        wait([running], SECONDS_TO_STOP)
    if "error" in outcome:
        raise InputError(outcome["error"])
    running.result()
    return outcome["metrics"]


def _fit(trainer: ray.train.torch.TorchTrainer, running: Future[object], mailbox: Queue) -> None:
    try:
        running.set_result(trainer.fit())
    except BaseException as error:
        running.set_exception(error)
    with suppress(Exception):  # After an interruption nobody is listening.
        mailbox.put(None)


class _ProgressByMail(Progress):
    def __init__(self, mailbox: Queue) -> None:
        self._mailbox, self._sent_at = mailbox, 0.0

    def stage(self, name: str, total: int) -> None:
        self._mailbox.put(("stage", name, total))

    def reached(self, done: int) -> None:
        if time.monotonic() - self._sent_at > SECONDS_BETWEEN_UPDATES:
            self._mailbox.put(("reached", done))
            self._sent_at = time.monotonic()

    def note(self, text: str) -> None:
        self._mailbox.put(("note", text))


def _work(settings: dict[str, Any]) -> None:
    context, mailbox = ray.train.get_context(), settings["mailbox"]
    torch.set_num_threads(settings["threads"])
    device = ray.train.torch.get_device() if settings["gpu"] else torch.device("cpu")
    workers = Workers(context.get_world_rank(), context.get_world_size(), device)
    if workers.count > 1:
        os.environ["LOCAL_WORLD_SIZE"] = str(context.get_local_world_size())  # TorchRec plans by it.
        _join_process_group(workers)
    try:
        progress = _ProgressByMail(mailbox) if workers.rank == 0 else Progress()
        metrics = fit(settings["job"], workers, stream_to_worker, progress)
    except InputError as error:
        mailbox.put(("error", str(error)))
        raise
    if workers.count > 1:
        dist.destroy_process_group()
    if workers.rank == 0:
        mailbox.put(("metrics", metrics))


def _join_process_group(workers: Workers) -> None:
    """As Ray Train would, except that torch's store listens on the node's address, not on every one."""
    address, handle = None, None
    if workers.rank == 0:
        host = ray.util.get_node_ip_address()
        server = socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        address, handle = server.getsockname()[:2], server.detach()
    host, port = broadcast_from_rank_zero(address)
    store = dist.TCPStore(host, port, workers.count, is_master=workers.rank == 0, master_listen_fd=handle)
    backend = "nccl" if workers.device.type == "cuda" else "gloo"
    dist.init_process_group(backend, store=store, rank=workers.rank, world_size=workers.count)


class _NoSetUp(Backend):
    share_cuda_visible_devices = True  # NCCL needs to see the other GPUs of a node.


class _OwnRendezvous(ray.train.torch.TorchConfig):
    @property
    def backend_cls(self) -> type[Backend]:
        return _NoSetUp
