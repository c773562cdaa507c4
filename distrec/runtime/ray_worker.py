"""What runs in each Ray Train worker."""

import os
import re
import socket
import traceback
from typing import Any

import ray
import ray.train
import ray.train.torch
import torch
import torch.distributed as dist
from ray.train.collective import broadcast_from_rank_zero

from distrec.errors import InputError, Stopped
from distrec.progress import Progress
from distrec.runtime.mailbox import ProgressByMail
from distrec.runtime.ray_data import stream_to_worker
from distrec.training.fit import fit
from distrec.workers import Workers, yield_to_senders


def work(settings: dict[str, Any]) -> None:
    context, job, mail = ray.train.get_context(), settings["job"], ProgressByMail(settings["mailbox"])
    torch.set_num_threads(settings["threads"])
    device = ray.train.torch.get_device() if job.config.cluster.gpu else torch.device("cpu")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    workers = Workers(context.get_world_rank(), context.get_world_size(), device)
    if workers.count > 1:
        os.environ["LOCAL_WORLD_SIZE"] = str(context.get_local_world_size())  # TorchRec plans by it.
        _join_process_group(workers)
    try:
        metrics = fit(job, workers, stream_to_worker, mail if workers.rank == 0 else Progress())
    except Exception as error:
        if not _comes_from_a_lost_peer(error):  # Starting again would only meet it again.
            plain = isinstance(error, InputError | OSError | Stopped)
            mail.post(
                "error", error if plain else RuntimeError(f"A worker failed.\n{traceback.format_exc()}")
            )
        raise
    if workers.count > 1:
        dist.destroy_process_group()
    if workers.rank == 0:
        mail.post("metrics", metrics)


def _comes_from_a_lost_peer(error: Exception) -> bool:
    if isinstance(error, RuntimeError) and re.search(r"gloo|NCCL|Connection", str(error)):
        return True
    return isinstance(error, dist.DistError | ray.exceptions.RayError)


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
    yield_to_senders()
    dist.init_process_group(backend, store=store, rank=workers.rank, world_size=workers.count)
