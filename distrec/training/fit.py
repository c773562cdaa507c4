"""The one function that trains, in the calling process and in each Ray Train worker."""

import gc
from dataclasses import replace
from typing import Any

import torch

from distrec.allocator import keep_freed_memory
from distrec.config import with_settings
from distrec.data.tasks import TaskMap
from distrec.progress import OneStage, Progress
from distrec.training.gradient_loop import GradientLoop
from distrec.training.job import Job
from distrec.training.memory_plan import GB, MemoryPlan
from distrec.training.ranking.alternating_loop import AlternatingLoop
from distrec.training.ranking.refit import RefitLoop
from distrec.training.refit import REFITTING, refit_job
from distrec.training.state import Position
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
    loop = (AlternatingLoop if job.config.task == "ranking" else GradientLoop)(
        job, workers, task_map, progress
    )
    metrics, position = loop.fit(), loop.position
    if job.prepared.refit and not job.trial:
        del loop  # The refit's tables take the place of these.
        gc.collect()
        metrics["refit"] = _refit(job, position, metrics, workers, task_map, OneStage(progress, REFITTING))
    return metrics


def _refit(
    job: Job,
    position: Position,
    metrics: dict[str, Any],
    workers: Workers,
    task_map: TaskMap,
    progress: Progress,
) -> dict[str, Any]:
    progress.stage(REFITTING, 1)
    refit, rows = refit_job(job, position), job.prepared.final.rows("train")
    if job.config.task == "ranking":  # No validation rows are left to choose these by.
        chosen = {f"model.{key}": metrics["train"][key] for key in ("popularity", "new_item_scale")}
        refit, state = (
            replace(refit, config=with_settings(refit.config, chosen)),
            f"{job.folder}/{position.best}",
        )
        RefitLoop(refit, workers, task_map, progress, job.prepared, state).fit()
        return {"rows": rows - job.prepared.rows("train")}
    GradientLoop(refit, workers, task_map, progress).fit()
    return {"rows": rows}
