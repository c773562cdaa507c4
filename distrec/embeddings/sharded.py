"""Large tables sharded across workers by TorchRec, with the optimiser fused into their backward pass."""

from collections.abc import Iterator
from itertools import groupby

import torch
import torch.distributed as dist
from fbgemm_gpu.split_embedding_configs import EmbOptimType
from torchrec import EmbeddingCollection, EmbeddingConfig, KeyedJaggedTensor
from torchrec.distributed import DistributedModelParallel
from torchrec.distributed.comm import get_local_size
from torchrec.distributed.comm_ops import set_gradient_division
from torchrec.distributed.embedding import EmbeddingCollectionSharder
from torchrec.distributed.planner import EmbeddingShardingPlanner, ParameterConstraints, Topology
from torchrec.distributed.sharding_plan import construct_module_sharding_plan, row_wise
from torchrec.distributed.types import ShardingPlan

from distrec.embeddings.tables import Part, RowWiseAdagrad, TableSpec
from distrec.workers import Workers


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
        fetched = {name: rows for it in self._collections for name, rows in it.fetch(named).items()}
        self._fetched = [fetched[name] for name in named]
        return [rows.detach() for rows in self._fetched]

    def update(self, gradients: list[torch.Tensor]) -> None:
        torch.autograd.backward(self._fetched, gradients)

    def parts(self) -> Iterator[Part]:
        return (part for collection in self._collections for part in collection.parts())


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
        plan = self._plan(collection, sharder, workers)
        self.module = DistributedModelParallel(
            collection, device=workers.device, plan=plan, sharders=[sharder], init_data_parallel=False
        )

    def fetch(self, codes: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        names = [_name(spec) for spec in self.specs]
        values = torch.cat([codes[name] for name in names])
        # Nothing is pooled, so any division into bags will do. An even one suits the kernels best.
        bags = torch.arange(self.batch_size - 1, -1, -1, dtype=torch.int32, device=values.device)
        lengths = torch.cat([(bags + len(codes[name])) // self.batch_size for name in names])
        found = self.module(KeyedJaggedTensor(names, values.long(), lengths=lengths, stride=self.batch_size))
        return {name: found[name].values() for name in names}

    def parts(self) -> Iterator[Part]:
        weights, states = self.module.state_dict(), self.module.fused_optimizer.state_dict()["state"]
        for spec in self.specs:
            key = f"embeddings.{_name(spec)}.weight"
            for place, shard in enumerate(weights[key].local_shards()):
                if len(shard.tensor):
                    squares = states[key][f"{_name(spec)}.momentum1"].local_shards()[place].tensor
                    yield Part(spec, shard.metadata.shard_offsets[0], shard.tensor.detach(), squares.view(-1))

    def _plan(
        self, module: EmbeddingCollection, sharder: EmbeddingCollectionSharder, workers: Workers
    ) -> ShardingPlan:
        on_node = get_local_size(workers.count)
        if workers.device.type == "cpu":  # There the planner would never split a table.
            split = {_name(spec): row_wise(compute_kernel="fused") for spec in self.specs}
            plan = construct_module_sharding_plan(module, split, sharder, on_node, workers.count, "cpu")
            return ShardingPlan({"": plan})
        # Splitting by column would change row-wise Adagrad, and a replicated table has no fused optimiser.
        constraints = {
            _name(spec): ParameterConstraints(
                sharding_types=["table_wise", "row_wise"],
                compute_kernels=["fused"],
                pooling_factors=[float(spec.field.width)],
            )
            for spec in self.specs
        }
        memory = torch.cuda.get_device_properties(workers.device).total_memory
        topology = Topology(workers.count, "cuda", hbm_cap=memory, local_world_size=on_node)
        planner = EmbeddingShardingPlanner(topology, batch_size=self.batch_size, constraints=constraints)
        return planner.collective_plan(module, [sharder], dist.group.WORLD)


def _name(spec: TableSpec) -> str:
    """Users' column names may hold dots, which torch's module names may not."""
    return f"field_{spec.field.index}"
