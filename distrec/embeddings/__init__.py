"""The large tables, and which kind a run gets: plain in one process, or sharded by TorchRec."""

import importlib.metadata

import torch

from distrec.distributed import Workers
from distrec.embeddings.plain import PlainTables
from distrec.embeddings.tables import RowWiseAdagrad, Tables, TableSpec
from distrec.errors import InputError

INSTALL_TORCHREC = (
    "In distrec's source folder run `make install`, or else\n"
    "  for GPUs: pip install '.[gpu]'\n"
    "  for CPUs: pip install '.[cpu]' && pip install --no-deps 'torchrec~=1.8.0'"
)


def require_torchrec(worker_count: int) -> None:
    """Stop if these workers would need TorchRec and it is not there. It is too slow to import just to see."""
    if worker_count > 1 and not any(importlib.metadata.distributions(name="torchrec")):
        raise InputError(f"More than one worker needs TorchRec, which is not installed. {INSTALL_TORCHREC}")


def require_kernels(device: torch.device) -> None:
    """Stop unless a worker on this device can hold sharded tables.

    Builds of FBGEMM differ in the GPUs that they serve and do not list them, so one small kernel is tried.
    """
    try:
        importlib.import_module("torchrec")
    except (ImportError, OSError) as error:
        raise InputError(f"A worker cannot import TorchRec ({error}). {INSTALL_TORCHREC}") from None
    try:
        torch.ops.fbgemm.asynchronous_complete_cumsum(torch.ones(1, dtype=torch.int64, device=device)).cpu()
    except RuntimeError as error:
        if "no kernel image" not in str(error):
            raise
        major, minor = torch.cuda.get_device_capability(device)
        raise InputError(
            f"Several workers need FBGEMM, which has no kernels for the {torch.cuda.get_device_name(device)} "
            f"(compute capability {major}.{minor}). Its build on PyPI serves 8.x, 9.0 and 10.0, such as the "
            "A10G, L4, A100, H100 and B200. Use such GPUs, set cluster.workers=1, "
            "or build FBGEMM for this GPU."
        ) from None


def build_tables(
    specs: list[TableSpec], optimiser: RowWiseAdagrad, workers: Workers, batch_size: int
) -> Tables:
    """Tables for training, not yet initialised. With nothing to shard across, plain ones are faster."""
    if workers.count == 1:
        return PlainTables.for_training(specs, optimiser, workers.device)
    require_kernels(workers.device if specs else torch.device("cpu"))
    from distrec.embeddings.sharded import ShardedTables

    return ShardedTables(specs, optimiser, workers, batch_size)
