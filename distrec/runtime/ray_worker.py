"""What runs in each Ray Train worker."""

import traceback
from typing import Any

import ray
import ray.train
import ray.train.torch
import torch
import torch.distributed as dist

from distrec.errors import InputError, Stopped
from distrec.progress import Progress
from distrec.runtime.mailbox import ProgressByMail
from distrec.runtime.process_group import comes_from_a_lost_peer, join_process_group
from distrec.runtime.ray_data import stream_to_worker
from distrec.training.fit import fit
from distrec.workers import Workers


def work(settings: dict[str, Any]) -> None:
    context, job, mail = ray.train.get_context(), settings["job"], ProgressByMail(settings["mailbox"])
    torch.set_num_threads(settings["threads"])
    device = ray.train.torch.get_device() if job.config.cluster.gpu else torch.device("cpu")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    workers = Workers(context.get_world_rank(), context.get_world_size(), device)
    if workers.count > 1:
        join_process_group(workers)
    try:
        metrics = fit(job, workers, stream_to_worker, mail if workers.rank == 0 else Progress())
    except Exception as error:
        if not comes_from_a_lost_peer(error):  # Starting again would only meet it again.
            plain = isinstance(error, InputError | OSError | Stopped)
            mail.post(
                "error", error if plain else RuntimeError(f"A worker failed.\n{traceback.format_exc()}")
            )
        raise
    if workers.count > 1:
        dist.destroy_process_group()
    if workers.rank == 0:
        mail.post("metrics", metrics)
