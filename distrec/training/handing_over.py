"""Completing a finished run's handover with what training has added."""

from distrec import storage
from distrec.data.handover import STATE
from distrec.inference.weights import TABLES
from distrec.training.job import Job
from distrec.training.refit import trained_lineage
from distrec.training.state import REPLICATED, Position


def write_handover(job: Job, position: Position, folder: str) -> None:
    """The tables' rows are left out, since the model has them."""
    best = f"{job.folder}/{position.best}"
    storage.copy(job.prepared.handover_folder, folder)
    tables = [f"{TABLES}/{index}/squares" for index in storage.names_in(f"{best}/{TABLES}")]
    for name in (REPLICATED, *tables):
        storage.copy(f"{best}/{name}", f"{folder}/{STATE}/{name}")
    trained_lineage(job, position).save(folder)
