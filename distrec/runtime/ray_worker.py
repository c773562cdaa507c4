"""What runs in each Ray Train worker: joining the process group, and then the job."""

import os
import socket
import traceback
from datetime import timedelta
from typing import Any

import psutil  # type: ignore[import-untyped]
import ray
import ray.train
import ray.train.torch
import torch
import torch.distributed as dist
from ray.train.collective import broadcast_from_rank_zero

from distrec.distributed import Workers, yield_to_senders
from distrec.errors import InputError, Stopped
from distrec.progress import Progress
from distrec.runtime.ray_data import stream_to_worker
from distrec.runtime.ray_launch import RemoteProgress
from distrec.tasks.pipeline import fit

# How long workers wait for one that is busy, as with writing large tables. NCCL's default is ten minutes.
# A lost worker does not take this long to notice, since Ray reports it.
PATIENCE = timedelta(hours=2)


def work(settings: dict[str, Any]) -> None:
    context, job, progress = (
        ray.train.get_context(),
        settings["job"],
        RemoteProgress(settings["progress_actor"]),
    )
    torch.set_num_threads(settings["threads"])
    device = ray.train.torch.get_device() if job.config.cluster.gpu else torch.device("cpu")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    workers = Workers(context.get_world_rank(), context.get_world_size(), device)
    if workers.count > 1:
        join_process_group(workers)
    try:
        metrics = fit(job, workers, stream_to_worker, progress if workers.rank == 0 else Progress())
    except Exception as error:
        if not comes_from_a_lost_peer(error):  # Starting again would only meet it again.
            plain = isinstance(error, InputError | OSError | Stopped)
            progress.post(
                "error", error if plain else RuntimeError(f"A worker failed.\n{traceback.format_exc()}")
            )
        raise
    if workers.count > 1:
        dist.destroy_process_group()
    if workers.rank == 0:
        progress.post("metrics", metrics)


def join_process_group(workers: Workers) -> None:
    """As Ray Train would, except that torch's store listens on the node's address, not on every one."""
    node_address, address, handle = ray.util.get_node_ip_address(), None, None
    if workers.rank == 0:
        family = socket.AF_INET6 if ":" in node_address else socket.AF_INET
        server = socket.create_server((node_address, 0), family=family)
        address, handle = server.getsockname()[:2], server.detach()
    host, port = broadcast_from_rank_zero(address)
    store = dist.TCPStore(host, port, workers.count, workers.rank == 0, PATIENCE, master_listen_fd=handle)
    # Gloo would look up the host's name, which Debian and Ubuntu map to a loopback address.
    if interface := _interface_with(node_address):
        os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
    backend = "nccl" if workers.device.type == "cuda" else "gloo"
    yield_to_senders()
    dist.init_process_group(
        backend, store=store, rank=workers.rank, world_size=workers.count, timeout=PATIENCE
    )


def comes_from_a_lost_peer(error: BaseException) -> bool:
    if isinstance(error, ray.exceptions.RayTaskError):  # The task ran, and raised an error of its own.
        return comes_from_a_lost_peer(error.cause)
    if isinstance(error, dist.DistError | ray.exceptions.RayError):
        return True
    # Gloo's errors have no class of their own, but name the source file that raised them.
    return isinstance(error, RuntimeError) and "gloo/transport/" in str(error)


def _interface_with(address: str) -> str | None:
    for name, entries in psutil.net_if_addrs().items():
        if any(entry.address == address for entry in entries):
            return name
    return None
