"""The refit: once a model's figures are measured, one more epoch takes in the rows that were cut for them."""

from dataclasses import replace

from distrec.config import with_settings
from distrec.data.handover import Lineage
from distrec.data.prepared import REFIT
from distrec.training.checkpoints import latest_position
from distrec.training.job import Job
from distrec.training.state import Position

REFITTING = "Refitting"
"""The name of its one stage. It draws no curves, whose steps would start again."""


def refit_job(job: Job, position: Position) -> Job:
    """The job that goes on from this one's best state. It has checkpoints of its own."""
    assert job.prepared.refit
    prepared, state = job.prepared.refit, f"{job.folder}/{position.best}"
    if job.config.task != "ranking":
        earlier = job.prepared.as_earlier(state)
        lineage = replace(trained_lineage(job, position), runs=earlier.lineage.runs)
        prepared = replace(prepared, earlier=replace(earlier, lineage=lineage))
    # More epochs would overfit these rows, and forget the others.
    return Job(with_settings(job.config, {"train.epochs": 1}), prepared, f"{job.folder}/{REFIT}", job.claim)


def last_job(job: Job) -> tuple[Job, Position | None]:
    """The job, or its refit if that is under way or done; and how far it has come."""
    position = latest_position(job.folder)
    if job.prepared.refit and position and position.done and not job.trial:
        job = refit_job(job, position)
        position = latest_position(job.folder)
    return job, position


def trained_lineage(job: Job, position: Position) -> Lineage:
    """With the steps that led to the job's best state."""
    lineage, rows = Lineage.load(job.prepared.handover_folder), job.prepared.rows("train")
    if not position.best_epoch:
        return lineage
    before, steps = job.prepared.earlier, -(-rows // job.config.train.batch_size)
    total = (before.lineage.steps if before else 0) + position.best_epoch * steps
    return replace(lineage, steps=total, rows_per_step=rows / steps)
