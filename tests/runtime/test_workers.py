"""Workers on GPUs and on other hosts, as far as that can be tested with neither."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from logs import prepared_for, write_log
from ray.exceptions import NodeDiedError, RayTaskError

from distrec import InputError
from distrec.distributed import Workers
from distrec.embeddings import build_tables, require_kernels
from distrec.embeddings.tables import RowWiseAdagrad
from distrec.runtime.ray_worker import comes_from_a_lost_peer
from distrec.tasks.pipeline import plan_memory


@pytest.mark.parametrize("gpus", [[0, 1, 2, 3, 0, 1], [0, 0, 1], [*range(8), *range(4)], [1, 0]])
def test_each_shard_is_placed_on_the_gpu_that_its_worker_has(gpus):
    from distrec.embeddings import sharded

    table = sharded.EmbeddingConfig(name="users", num_embeddings=120, embedding_dim=8, feature_names=["user"])
    collection = sharded.EmbeddingCollection([table], device=torch.device("meta"))
    devices = [torch.device("cuda", index) for index in gpus]
    plan = sharded.plan_by_rows(collection, sharded.EmbeddingCollectionSharder(), devices)
    shards = plan.plan[""]["users"].sharding_spec.shards
    assert [(it.placement.rank(), it.placement.device()) for it in shards] == list(enumerate(devices))
    assert [it.shard_offsets[0] for it in shards] == list(range(0, 120, 120 // len(gpus)))


def test_a_worker_learns_the_others_gpus(monkeypatch):
    monkeypatch.setattr(Workers, "all_reduce", lambda _, values: values + torch.tensor([0, 0, 0, 1]))
    assert [it.index for it in Workers(1, 4, torch.device("cuda:1")).devices()] == [0, 1, 0, 1]


@pytest.fixture
def old_gpu(monkeypatch):
    """FBGEMM fails as it does on a T4."""
    require_kernels(torch.device("cpu"))

    def launch(_):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(torch.ops.fbgemm, "asynchronous_complete_cumsum", launch)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "Tesla T4")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 5))


def test_a_gpu_without_kernels_is_refused_for_several_workers_but_not_for_one(old_gpu, tmp_path):
    specs = list(plan_memory(*prepared_for(write_log(tmp_path))).tables.values())
    optimiser = RowWiseAdagrad(0.1, 1e-8)
    with pytest.raises(InputError, match=r"Tesla T4 \(compute capability 7.5\).*cluster.workers=1"):
        build_tables(specs, optimiser, Workers(0, 2), 8)
    assert build_tables(specs, optimiser, Workers(), 8).specs == specs


def test_gloos_own_error_counts_as_a_lost_peer():
    store = dist.HashStore()

    def join(rank):
        options = dist.ProcessGroupGloo._Options()
        options._devices = [dist.ProcessGroupGloo.create_device(hostname="127.0.0.1")]
        options._timeout = timedelta(seconds=30)
        return dist.ProcessGroupGloo(store, rank, 2, options)

    with ThreadPoolExecutor(2) as threads:
        groups = list(threads.map(join, range(2)))
    del groups[1]
    with pytest.raises(RuntimeError) as caught:
        groups[0].allreduce([torch.ones(4)]).wait()
    assert comes_from_a_lost_peer(caught.value)


@pytest.mark.parametrize(
    ("error", "lost"),
    [
        (dist.DistBackendError("NCCL error: remote process exited"), True),
        (NodeDiedError("gone"), True),
        (RayTaskError("read", "", NodeDiedError("gone")), True),
        (RayTaskError("read", "", KeyError("block")), False),
        (RuntimeError("Connection to the feature store was refused"), False),
        (RuntimeError("mat1 and mat2 shapes cannot be multiplied in SkipConnection"), False),
        (RuntimeError("No column 'igloo'"), False),
    ],
)
def test_only_a_lost_peer_is_worth_starting_again_for(error, lost):
    assert comes_from_a_lost_peer(error) == lost
