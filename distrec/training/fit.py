"""The one function that trains, in the calling process and in each Ray Train worker."""

from dataclasses import replace
from typing import Any

import torch

from distrec.allocator import keep_freed_memory
from distrec.config import with_settings
from distrec.data.tasks import TaskMap
from distrec.progress import Progress
from distrec.training.gradient_loop import GradientLoop
from distrec.training.job import Job
from distrec.training.memory_plan import GB, MemoryPlan
from distrec.training.ranking.alternating_loop import AlternatingLoop
from distrec.workers import Workers


def fit(job: Job, workers: Workers, task_map: TaskMap, progress: Progress) -> dict[str, Any]:
    """Train and evaluate. Every worker calls this, and gets the run's metrics."""
    keep_freed_memory()
    if workers.device.type == "cuda":  # Only here is it known what kind of GPU the worker got.
        plan, room = MemoryPlan.of(job.config, job.prepared), torch.cuda.mem_get_info(workers.device)[1]
        if plan.gpu_bytes > room:
            raise plan.refusal(plan.gpu_bytes, f"its GPU has {room / GB:.1f} GB")
    if not job.prepared.learns:
        job = replace(job, config=with_settings(job.config, {"train.epochs": 0}))
    loop = AlternatingLoop if job.config.task == "ranking" else GradientLoop
    return loop(job, workers, task_map, progress).fit()
