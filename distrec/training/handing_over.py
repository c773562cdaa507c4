"""Completing a finished run's handover with what training has added, and verifying it for the next run."""

from distrec import storage
from distrec.data.handover import HANDOVER, STATE, Earlier
from distrec.inference.bundle import read_manifest
from distrec.inference.weights import TABLES
from distrec.training.job import Job
from distrec.training.refit import trained_lineage
from distrec.training.state import REPLICATED, Position


def write_handover(job: Job, position: Position, folder: str) -> None:
    """The tables' rows are left out, since the model has them."""
    best = f"{job.folder}/{position.best}"
    storage.Checksums.load(job.prepared.folder).copy(HANDOVER, folder)
    tables = [f"{TABLES}/{index}/squares" for index in storage.names_in(f"{best}/{TABLES}")]
    state = storage.Checksums.load(best)
    storage.map_requests(
        lambda name: state.copy(name, f"{folder}/{STATE}/{name}"), [REPLICATED, *tables], folder
    )
    trained_lineage(job, position).save(folder)


def verify_earlier(path: str) -> None:
    """A warm start reads nearly all of the earlier model and its handover, so both are verified whole."""
    earlier = Earlier.open(path)
    manifest = read_manifest(earlier.model)[0]
    try:
        for folder in (earlier.model, earlier.handover):
            storage.Checksums.load(folder, required=manifest["format_version"] > 1).verify()
    finally:  # Files of two runs look like damage, so this has the last word.
        earlier.check_unchanged()
