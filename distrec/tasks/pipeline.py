"""The steps of a run, whatever its task: prepare, fit, refit and export."""

import gc
from dataclasses import replace
from typing import Any

import torch

from distrec import storage
from distrec.allocator import keep_freed_memory
from distrec.artifacts.bundle import seal_bundle
from distrec.artifacts.encoder import save_catalogue
from distrec.artifacts.paths import IN_PREPARED, BundlePaths, PreparedPaths, StatePaths
from distrec.config import Config, with_settings
from distrec.distributed import Workers
from distrec.parallel import MAX_THREADS, MapFn, map_in_threads, usable_cores
from distrec.prepare.scan import InputScan
from distrec.prepare.sources import Sources, load_side_tables
from distrec.prepare.warm_start import save_trained_rows
from distrec.progress import OneStage, Progress
from distrec.readers.files import File
from distrec.shards.prepared import Prepared
from distrec.tasks.base import task_of
from distrec.training.checkpoints import Job, Position, latest_position
from distrec.training.memory import GB, MemoryPlan

REFITTING = "Refitting"
"""The name of its one stage. It draws no curves, whose steps would start again."""


def prepare(
    config: Config, sources: Sources, folder: str, map_fn: MapFn, progress: Progress, cpus: int = 0
) -> Prepared:
    """`cpus` are those of the task map: by default, this machine's."""
    side_tables, side_ids = load_side_tables(config, sources)
    scan = InputScan(config, sources.parts, PreparedPaths(folder), map_fn, progress, cpus or usable_cores())
    save_trained_rows(scan, sources)
    prepared, origins = task_of(config).prepare(scan, sources, side_tables, side_ids)
    # A file can change after its last batch was read, and the passes would then agree on stale rows.
    list(map_in_threads(File.confirm_unchanged, sources.files, MAX_THREADS))
    storage.remove(scan.scratch)
    prepared.finish(origins)
    return prepared


def plan_memory(config: Config, prepared: Prepared) -> MemoryPlan:
    final, catalogue = prepared.final, prepared.interactions.catalogue
    return task_of(config).memory_plan(config, final.layout, final.size, lambda side: len(catalogue(side)))


def fit(job: Job, workers: Workers, map_fn: MapFn, progress: Progress) -> dict[str, Any]:
    """Train and evaluate. Every worker calls this, and gets the run's metrics."""
    keep_freed_memory()
    if workers.device.type == "cuda":  # Only here is it known what kind of GPU the worker got.
        plan, room = plan_memory(job.config, job.prepared), torch.cuda.mem_get_info(workers.device)[1]
        if plan.gpu_bytes > room:
            raise plan.refusal(plan.gpu_bytes, f"its GPU has {room / GB:.1f} GB")
    if not job.prepared.learns:
        job = replace(job, config=with_settings(job.config, {"train.epochs": 0}))
    task = task_of(job.config)
    loop = task.loop(job, workers, map_fn, progress)
    metrics, position = loop.fit(), loop.position
    if job.prepared.refit and not job.trial:
        del loop  # The refit's tables take the place of these.
        gc.collect()
        progress = OneStage(progress, REFITTING)
        progress.stage(REFITTING, 1)
        state, refit = job.folder.state(position.best), _refit_job(job, position)
        metrics["refit"] = {"rows": task.refit(job, state, refit, metrics, workers, map_fn, progress)}
    return metrics


def last_job(job: Job) -> tuple[Job, Position | None]:
    """The job, or its refit if that is under way or done; and how far it has come."""
    position = latest_position(job.folder)
    if job.prepared.refit and position and position.done and not job.trial:
        job = _refit_job(job, position)
        position = latest_position(job.folder)
    return job, position


def write_bundle(job: Job, state: StatePaths, folder: BundlePaths) -> None:
    """Gather what preparing and the workers wrote."""
    config, prepared = job.config, job.prepared.final
    if storage.exists(job.prepared.folder.trained_rows):  # Shards of format 1 have it in their handover.
        storage.copy(job.prepared.folder.trained_rows, folder.trained_rows)
    storage.Checksums.load(prepared.folder).copy(IN_PREPARED.encoder, folder.encoder)
    for side in config.entities:
        save_catalogue(prepared.interactions.catalogue(side).only_listed(), folder.catalogue(side))
    seal_bundle(folder, config, task_of(config).trained_model.gather(config, prepared, state, folder))


def _refit_job(job: Job, position: Position) -> Job:
    """Once the metrics are measured, one more epoch takes in the rows that were cut for them."""
    # More epochs would overfit these rows, and forget others.
    config = with_settings(job.config, {"train.epochs": 1})
    return Job(config, task_of(config).refit_data(job, position), job.folder.refit, job.lease)
