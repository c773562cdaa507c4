"""Which kind of table a run gets."""

import importlib.metadata

from distrec.embeddings.plain import PlainTables
from distrec.embeddings.tables import RowWiseAdagrad, Tables, TableSpec
from distrec.errors import InputError
from distrec.workers import Workers

INSTALL_TORCHREC = (
    "In distrec's source folder run `make install`, or else\n"
    "  for GPUs: pip install '.[gpu]'\n"
    "  for CPUs: pip install '.[cpu]' && pip install --no-deps 'torchrec~=1.8.0'"
)


def require_torchrec(worker_count: int) -> None:
    """Stop if these workers would need TorchRec and it is not there. It is too slow to import just to see."""
    if worker_count > 1 and not any(importlib.metadata.distributions(name="torchrec")):
        raise InputError(f"More than one worker needs TorchRec, which is not installed. {INSTALL_TORCHREC}")


def build_tables(
    specs: list[TableSpec], optimiser: RowWiseAdagrad, workers: Workers, batch_size: int
) -> Tables:
    """Tables for training, not yet initialised. With nothing to shard across, plain ones are faster."""
    if workers.count == 1:
        return PlainTables.for_training(specs, optimiser, workers.device)
    try:
        from distrec.embeddings.sharded import ShardedTables
    except (ImportError, OSError) as error:
        raise InputError(f"A worker cannot import TorchRec ({error}). {INSTALL_TORCHREC}") from None
    return ShardedTables(specs, optimiser, workers, batch_size)
