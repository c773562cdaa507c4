"""Starting the runtime that a config asks for. Ray is imported only when it is needed."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

from distrec import storage
from distrec.config import Config
from distrec.distributed import Workers
from distrec.embeddings import require_torchrec
from distrec.errors import InputError
from distrec.parallel import MAX_THREADS, MapFn, map_in_threads, usable_cores
from distrec.progress import Progress
from distrec.runtime.ray_compat import is_in_job_folder
from distrec.tasks.base import task_of
from distrec.tasks.pipeline import fit, plan_memory
from distrec.training.checkpoints import Job


@contextmanager
def start_tasks(on_ray: bool, paths: list[str], progress: Progress) -> Iterator[MapFn | None]:
    """Ray Data's task map, if it is asked for. Every node must be able to reach the paths."""
    if not on_ray:
        yield None
        return
    from distrec.runtime.cluster import require_shared
    from distrec.runtime.connection import connect
    from distrec.runtime.ray_data import map_on_ray

    with connect(progress):
        require_shared(paths)
        yield map_on_ray


@contextmanager
def start_runtime(
    config: Config, paths: list[str], progress: Progress, on_ray: bool = False
) -> Iterator[MapFn]:
    """The task map for preparing. What could never be trained here is refused first."""
    if config.cluster:
        # Before Ray is joined: nodes that share a machine then unpack a job's folder over each other's.
        from distrec.runtime.cluster import fit_workers, try_a_gpu

        require_torchrec(config.cluster.workers)
    elif config.train.device == "cuda" and not on_ray and not torch.cuda.is_available():
        raise InputError("train.device is cuda, but torch sees no GPU here.")
    with start_tasks(on_ray or config.cluster is not None, paths, progress) as ray_map:
        if config.cluster:
            fit_workers(config.cluster)
            if config.cluster.gpu and config.cluster.workers > 1 and task_of(config).always_has_tables:
                try_a_gpu()  # Whether ranking has any table to shard is known only after preparing.
        # A task spends much of its time waiting for a remote store, so more of them share the cores.
        threads = min(2 * usable_cores(), MAX_THREADS) * (not all(map(storage.is_local, paths)))
        yield ray_map or partial(map_in_threads, threads=threads)


def task_cpus(config: Config) -> int:
    """How many the task map has, or can grow to have. The runtime must have been started."""
    if not config.cluster:
        return usable_cores()
    from distrec.runtime.cluster import node_types

    # KubeRay does not say what it could add, but it must add the workers.
    return max(int(sum(node.get("CPU", 0) * count for node, count in node_types())), config.cluster.workers)


def run_job(job: Job, progress: Progress) -> dict[str, Any]:
    """Train in this process, or in Ray Train workers if the config has a `cluster` section."""
    plan = plan_memory(job.config, job.prepared)
    progress.note(str(plan))
    if job.config.cluster:
        from distrec.runtime.ray_train import fit_on_ray

        return fit_on_ray(job, progress)
    plan.check_this_machine()
    return fit(job, Workers(device=torch.device(job.config.train.device)), map_in_threads, progress)


def check_output_outlives_job(output: str) -> None:
    if is_in_job_folder(output):
        raise InputError(
            f"output: {output} is inside Ray's temporary copy of the working folder, which Ray deletes "
            "after the job. Give an absolute path outside it, or an s3:// one."
        )
