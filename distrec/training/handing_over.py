"""Completing a finished run's handover with what training has added."""

from distrec import storage
from distrec.data.handover import STATE, Lineage
from distrec.inference.weights import TABLES
from distrec.training.job import Job
from distrec.training.state import REPLICATED, Position


def write_handover(job: Job, position: Position, folder: str) -> None:
    """The tables' rows are left out, since the model has them."""
    best, rows = f"{job.folder}/{position.best}", job.prepared.rows("train")
    storage.copy(job.prepared.handover_folder, folder)
    tables = [f"{TABLES}/{index}/squares" for index in storage.names_in(f"{best}/{TABLES}")]
    for name in (REPLICATED, *tables):
        storage.copy(f"{best}/{name}", f"{folder}/{STATE}/{name}")
    Lineage.load(folder).after(position.best_epoch, -(-rows // job.config.train.batch_size), rows).save(
        folder
    )
