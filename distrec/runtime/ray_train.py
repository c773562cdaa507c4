"""Running a job in Ray Train workers, and starting them again when one is lost.

Ray Train's own retries and elastic scaling survive the same losses. But they also retry a wrong config, count
losses over a job's whole life, and go on with fewer workers whether or not the tables then fit in memory.
"""

import logging
import os
import threading
import time
from concurrent.futures import Future, wait
from dataclasses import replace
from typing import Any

import pyarrow.fs
import ray
import ray.train
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from distrec import storage
from distrec.artifacts.paths import IN_JOB, JobPaths
from distrec.errors import InputError, Stopped
from distrec.progress import Progress
from distrec.runtime.cluster import WorkerResources, can_grow, fit_workers, node_types, on_node
from distrec.runtime.ray_compat import workers_never_started
from distrec.runtime.ray_launch import OwnRendezvous, ProgressActor, WithoutFolders, launch
from distrec.tasks.pipeline import last_job, plan_memory
from distrec.training.checkpoints import Job

SECONDS_BETWEEN_COLLECTIONS, SECONDS_TO_STOP = 0.5, 10
SECONDS_TO_AWAIT_A_NODE = 60
# A job gives up when it has lost its workers this often with no new checkpoint in between.
MAX_FAILURES_IN_A_ROW = 4


def fit_on_ray(job: Job, progress: Progress, resources: WorkerResources | None = None) -> dict[str, Any]:
    logging.getLogger("ray.train").setLevel(logging.CRITICAL)
    os.environ.setdefault("RAY_TRAIN_ENABLE_PREEMPTION_WATCHER", "0")  # Nothing here reads its news.
    assert job.config.cluster
    resources = resources or fit_workers(job.config.cluster, plan_memory(job.config, job.prepared))
    running, failures, reached = job, 0, last_job(job)[1]
    while True:
        try:
            return _attempt(running, resources, progress)
        except ray.train.TrainingFailedError as error:
            if progress.asked_to_stop():
                raise Stopped from None
            if workers_never_started(error):
                progress.note("Waiting for the cluster to have room for the workers.")
            else:
                before, reached = reached, last_job(job)[1]
                if (failures := 1 + failures * (reached == before)) == MAX_FAILURES_IN_A_ROW:
                    raise OSError(f"Workers were lost {failures} times in a row. Ray says: {error}") from None
                progress.note("A worker was lost. Starting again from the last checkpoint.")
        if not can_grow():
            running, resources = _resized(job, resources.copies, progress)


def ray_storage(folder: JobPaths) -> dict[str, Any]:
    """Where Ray Train and Tune keep their own notes, through the same S3 client as all else."""
    remote = None if storage.is_local(folder) else WithoutFolders(storage.filesystem(folder))
    return {
        "name": IN_JOB.ray,
        "storage_path": folder.removeprefix("s3://"),
        "storage_filesystem": remote and pyarrow.fs.PyFileSystem(remote),
    }


def _attempt(job: Job, resources: WorkerResources, progress: Progress) -> dict[str, Any]:
    assert job.config.cluster
    actor: Any = ray.remote(ProgressActor).options(**on_node()).remote()
    job.lease.confirm()
    storage.remove(job.folder.ray)  # Ray Train would take its old notes for a run to restore.
    trainer = DataParallelTrainer(
        launch,
        train_loop_config={"job": job, "progress_actor": actor, "threads": resources.threads},
        backend_config=OwnRendezvous(),
        scaling_config=ray.train.ScalingConfig(
            num_workers=job.config.cluster.workers,
            use_gpu=job.config.cluster.gpu,
            resources_per_worker=resources.as_dict,
        ),
        run_config=ray.train.RunConfig(
            **ray_storage(job.folder),
            failure_config=ray.train.FailureConfig(controller_failure_limit=0),  # type: ignore[call-arg]
        ),
    )
    progress.stage("Starting workers", 1)
    # In the main thread, Ray Train would take over Ctrl-C and exit as if all were well.
    running: Future[object] = Future()
    threading.Thread(target=_fit, args=(trainer, running), daemon=True).start()
    outcome: dict[str, Any] = {}
    try:
        over = False
        while not over:
            over = bool(wait([running], SECONDS_BETWEEN_COLLECTIONS).done)
            for subject, *content in ray.get(actor.collect.remote(progress.asked_to_stop())):
                if subject in ("metrics", "error"):
                    outcome.setdefault(subject, content[0])
                else:
                    getattr(progress, subject)(*content)
    finally:
        ray.kill(actor)  # If the run was interrupted, the workers stop at their next message.
        wait([running], SECONDS_TO_STOP)
    if "error" in outcome:
        raise outcome["error"]
    if "metrics" not in outcome:
        running.result()
    return outcome["metrics"]


def _fit(trainer: DataParallelTrainer, running: Future[object]) -> None:
    try:
        running.set_result(trainer.fit())
    except BaseException as error:
        running.set_exception(error)


def _resized(job: Job, copies: int, progress: Progress) -> tuple[Job, WorkerResources]:
    """All the workers if the nodes that are left have room, or soon get it; else as many as fit."""
    assert job.config.cluster
    wanted, deadline = job.config.cluster.workers, time.monotonic() + SECONDS_TO_AWAIT_A_NODE
    while not progress.asked_to_stop():
        types, patient = node_types(recheck=True), time.monotonic() < deadline
        for count in range(wanted, wanted - 1 if patient else 0, -1):
            cluster = job.config.cluster.model_copy(update={"workers": count})
            config = job.config.model_copy(update={"cluster": cluster})
            try:
                resources = fit_workers(cluster, plan_memory(config, job.prepared), copies, types)
            except InputError:
                continue
            if count < wanted:
                progress.note(
                    f"The cluster now has room for {count} of the {wanted} workers. Going on with those."
                )
            return replace(job, config=config), resources
        if not patient:
            raise OSError(
                "The nodes that are left have no room for the workers. The same command resumes the run."
            )
        time.sleep(2)
    raise Stopped
