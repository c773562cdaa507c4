"""The one function that trains, in the calling process and in each Ray Train worker."""

from typing import Any

from distrec.data.tasks import TaskMap
from distrec.progress import Progress
from distrec.training.gradient_loop import GradientLoop
from distrec.training.job import Job
from distrec.training.memory import keep_freed_memory
from distrec.training.ranking.alternating_loop import AlternatingLoop
from distrec.workers import Workers


def fit(job: Job, workers: Workers, task_map: TaskMap, progress: Progress) -> dict[str, Any]:
    """Train and evaluate. Every worker calls this, and gets the run's metrics."""
    keep_freed_memory()
    loop = AlternatingLoop if job.config.task == "ranking" else GradientLoop
    return loop(job, workers, task_map, progress).fit()
