"""Where work runs: in this process, or on Ray. Ray is imported only when a config asks for a cluster."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from distrec.config import Config
from distrec.data.tasks import TaskMap, map_in_threads
from distrec.embeddings.choice import require_torchrec
from distrec.errors import InputError
from distrec.progress import Progress
from distrec.training.fit import fit
from distrec.training.job import Job
from distrec.workers import Workers


@dataclass(frozen=True)
class Runtime:
    task_map: TaskMap
    fit: Callable[[Job, Progress], dict[str, Any]]


@contextmanager
def start_runtime(config: Config, progress: Progress) -> Iterator[Runtime]:
    if config.cluster is None:
        if config.train.device == "cuda" and not torch.cuda.is_available():
            raise InputError("train.device is cuda, but torch sees no GPU here.")
        yield Runtime(map_in_threads, _fit_here)
        return

    require_torchrec(config.cluster.workers)
    from distrec.runtime.capacity import cpus_per_worker
    from distrec.runtime.connection import connect
    from distrec.runtime.ray_data import map_on_ray
    from distrec.runtime.ray_train import fit_on_ray

    with connect(progress):
        yield Runtime(map_on_ray, partial(fit_on_ray, config.cluster, cpus_per_worker(config.cluster)))


@contextmanager
def start_tasks(on_ray: bool, progress: Progress) -> Iterator[TaskMap | None]:
    """Ray Data's task map, if it is asked for."""
    if not on_ray:
        yield None
        return
    from distrec.runtime.connection import connect
    from distrec.runtime.ray_data import map_on_ray

    with connect(progress):
        yield map_on_ray


def check_output_outlives_job(output: str) -> None:
    if "/runtime_resources/working_dir_files/" in output:
        raise InputError(
            f"output: {output} is inside Ray's temporary copy of the working folder, which Ray deletes "
            "after the job. Give an absolute path outside it, or an s3:// one."
        )


def _fit_here(job: Job, progress: Progress) -> dict[str, Any]:
    return fit(job, Workers(device=torch.device(job.config.train.device)), map_in_threads, progress)
