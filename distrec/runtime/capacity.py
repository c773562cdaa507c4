"""Fitting workers into what a Ray cluster has, or can grow to have."""

import ray
from ray._private.state import state

from distrec.config import Cluster
from distrec.errors import InputError

# Past eight threads a step gains little. Half a CPU lets a laptop try out more workers than it has cores.
CPU_CHOICES = (8, 6, 4, 3, 2, 1, 0.5)
_NO_LIMIT = 1 << 20


def cpus_per_worker(cluster: Cluster) -> float:
    """The most CPUs that each worker can be given. Stops if Ray would wait for ever to place them."""
    kinds = _node_kinds()
    for cpus in CPU_CHOICES:
        room = sum(
            count * min(node.get("CPU", 0) // cpus, node.get("GPU", 0) if cluster.gpu else _NO_LIMIT)
            for node, count in kinds
        )
        if room >= cluster.workers:
            return cpus
    unit = "GPU" if cluster.gpu else "CPU"
    have = sum(count * node.get(unit, 0) for node, count in kinds)
    cure = "Lower cluster.workers" if room else "Set cluster.gpu=false" if cluster.gpu else "Add nodes"
    raise InputError(
        f"cluster.workers is {cluster.workers}, but the cluster's {have:g} {unit}s "
        f"have room for {room:g}. {cure}."
    )


def _node_kinds() -> list[tuple[dict[str, float], int]]:
    """The resources of each kind of node, and how many there can be."""
    autoscaling = state.get_cluster_config()
    if autoscaling and autoscaling.node_group_configs:
        groups = autoscaling.node_group_configs
        return [(dict(it.resources), _NO_LIMIT if it.max_count < 0 else it.max_count) for it in groups]
    return [(node["Resources"], 1) for node in ray.nodes() if node["Alive"]]
