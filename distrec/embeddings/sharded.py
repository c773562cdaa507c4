"""Large tables sharded across workers by TorchRec, with the optimiser fused into their backward pass."""

from collections import ChainMap
from collections.abc import Iterator
from itertools import groupby

import torch
from fbgemm_gpu.split_embedding_configs import EmbOptimType
from torchrec import EmbeddingCollection, EmbeddingConfig, KeyedJaggedTensor
from torchrec.distributed import DistributedModelParallel
from torchrec.distributed.comm_ops import set_gradient_division
from torchrec.distributed.embedding import EmbeddingCollectionSharder
from torchrec.distributed.sharding_plan import construct_module_sharding_plan, row_wise
from torchrec.distributed.types import ShardingPlan, ShardMetadata

from distrec.distributed import Workers
from distrec.embeddings.tables import LocalShard, RowWiseAdagrad, TableSpec


class ShardedTables:
    def __init__(
        self, specs: list[TableSpec], optimiser: RowWiseAdagrad, workers: Workers, batch_size: int
    ) -> None:
        """`batch_size` is the rows of one worker's batch."""
        self.specs = specs
        # The loss is already divided by the global batch, so workers' gradients must be summed.
        set_gradient_division(False)
        fused = {"learning_rate": optimiser.learning_rate, "eps": optimiser.epsilon}
        sharder = EmbeddingCollectionSharder(
            fused_params={"optimizer": EmbOptimType.EXACT_ROWWISE_ADAGRAD, **fused}
        )
        by_width = groupby(sorted(specs, key=lambda spec: spec.width), key=lambda spec: spec.width)
        self._collections = [_Collection(list(same), sharder, workers, batch_size) for _, same in by_width]

    def fetch(self, codes: list[torch.Tensor]) -> list[torch.Tensor]:
        named = {_name(spec): rows for spec, rows in zip(self.specs, codes, strict=True)}
        fetched = ChainMap(*(collection.fetch(named) for collection in self._collections))
        self._fetched = [fetched[name] for name in named]
        return [rows.detach() for rows in self._fetched]

    def update(self, gradients: list[torch.Tensor]) -> None:
        torch.autograd.backward(self._fetched, gradients)

    def local_shards(self) -> Iterator[LocalShard]:
        return (shard for collection in self._collections for shard in collection.local_shards())


def plan_by_rows(
    collection: EmbeddingCollection, sharder: EmbeddingCollectionSharder, devices: list[torch.device]
) -> ShardingPlan:
    """Split every table evenly across the workers, whose devices are given by rank."""
    split = {table.name: row_wise(compute_kernel="fused") for table in collection.embedding_configs()}
    plan = construct_module_sharding_plan(collection, split, sharder, 1, len(devices), devices[0].type)
    # TorchRec works a GPU out from the rank, which is right only if every node has as many workers.
    for table in plan.values():
        table.sharding_spec.shards = [
            ShardMetadata(shard.shard_offsets, shard.shard_sizes, f"rank:{rank}/{devices[rank]}")
            for rank, shard in zip(table.ranks, table.sharding_spec.shards, strict=True)
        ]
    return ShardingPlan({"": plan})


class _Collection:
    """Tables of one width, which is all that a TorchRec collection can hold."""

    def __init__(
        self, specs: list[TableSpec], sharder: EmbeddingCollectionSharder, workers: Workers, batch_size: int
    ) -> None:
        self.specs, self.batch_size = specs, batch_size
        configs = [
            EmbeddingConfig(
                name=_name(spec),
                num_embeddings=spec.field.size,
                embedding_dim=spec.width,
                feature_names=[_name(spec)],
            )
            for spec in specs
        ]
        collection = EmbeddingCollection(configs, device=torch.device("meta"))
        plan = plan_by_rows(collection, sharder, workers.devices())
        self.module = DistributedModelParallel(
            collection, device=workers.device, plan=plan, sharders=[sharder], init_data_parallel=False
        )

    def fetch(self, codes: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        names = [_name(spec) for spec in self.specs]
        values = torch.cat([codes[name] for name in names])
        # Nothing is pooled, so any division into bags will do. An even one suits the kernels best.
        bags = torch.arange(self.batch_size - 1, -1, -1, dtype=torch.int32, device=values.device)
        lengths = torch.cat([(bags + len(codes[name])) // self.batch_size for name in names])
        jagged = self.module(KeyedJaggedTensor(names, values.long(), lengths=lengths, stride=self.batch_size))
        return {name: jagged[name].values() for name in names}

    def local_shards(self) -> Iterator[LocalShard]:
        weights, states = self.module.state_dict(), self.module.fused_optimizer.state_dict()["state"]
        for spec in self.specs:
            key = f"embeddings.{_name(spec)}.weight"
            for place, shard in enumerate(weights[key].local_shards()):
                if len(shard.tensor):
                    squares = states[key][f"{_name(spec)}.momentum1"].local_shards()[place].tensor
                    start = shard.metadata.shard_offsets[0]
                    yield LocalShard(spec, start, shard.tensor.detach(), squares.view(-1))


def _name(spec: TableSpec) -> str:
    """Users' column names may hold dots, which torch's module names may not."""
    return f"field_{spec.field.index}"
