"""Fitting workers into what a Ray cluster has, or can grow to have."""

from dataclasses import dataclass

import ray
import torch

from distrec.config import Cluster
from distrec.embeddings.choice import require_kernels
from distrec.errors import InputError
from distrec.runtime.nodes import NO_LIMIT, SECONDS_TO_ANSWER, Kinds, node_kinds, on_kuberay
from distrec.training.memory_plan import GB, MemoryPlan

# Past eight threads a step gains little. Half a CPU lets a laptop try out more workers than it has cores.
CPU_CHOICES = (8, 6, 4, 3, 2, 1, 0.5)


@dataclass(frozen=True)
class Seats:
    """What each worker reserves."""

    cpus: float
    memory: int
    copies: int
    """How many such groups of workers can run side by side."""

    @property
    def threads(self) -> int:
        return max(int(self.cpus), 1)

    @property
    def resources(self) -> dict[str, float]:
        return {"CPU": self.cpus} | ({"memory": self.memory} if self.memory else {})


def find_seats(
    cluster: Cluster, plan: MemoryPlan | None = None, copies: int = 1, kinds: Kinds | None = None
) -> Seats:
    """The most CPUs that each worker can be given. Stops if Ray would wait for ever to place them."""
    kinds, memory = kinds or node_kinds(), plan.host_bytes if plan else 0.0
    copies = max(min(copies, room(kinds, cluster.gpu, 1, memory) // cluster.workers), 1)
    for cpus in CPU_CHOICES:
        if room(kinds, cluster.gpu, cpus, memory) >= cluster.workers * copies:
            # Ray sets part of each node aside for its object store, which distrec leaves almost empty.
            share = min((node["memory"] / _bytes(node) for node, _ in kinds if "memory" in node), default=0)
            return Seats(cpus, int(memory * share), copies)
    if on_kuberay():
        return Seats(1, 0, 1)
    most = room(kinds, cluster.gpu, CPU_CHOICES[-1], 0)
    if plan and most >= cluster.workers:
        fitting = room(kinds, cluster.gpu, CPU_CHOICES[-1], memory)
        largest = max(_bytes(node) for node, _ in kinds if node.get("CPU"))
        raise plan.refusal(memory, f"nodes of up to {largest / GB:.1f} GB have room for {fitting} such")
    unit = "GPU" if cluster.gpu else "CPU"
    have = sum(count * node.get(unit, 0) for node, count in kinds)
    cure = "Lower cluster.workers" if most else "Set cluster.gpu=false" if cluster.gpu else "Add nodes"
    raise InputError(
        f"cluster.workers is {cluster.workers}, but the cluster's {have:g} {unit}s "
        f"have room for {most}. {cure}."
    )


def try_a_gpu() -> None:
    """Refuse the wrong kind of GPU before preparing, if one is free now. Each worker tries its own later."""
    if ray.available_resources().get("GPU", 0) < 1:
        return
    trial = ray.remote(num_cpus=0, num_gpus=1)(require_kernels).remote(torch.device("cuda"))
    try:
        ray.get(trial, timeout=SECONDS_TO_ANSWER)
    except ray.exceptions.RayError as error:
        ray.cancel(trial)
        if isinstance(cause := getattr(error, "cause", None), InputError):
            raise cause from None


def room(kinds: Kinds, gpu: bool, cpus: float, memory: float) -> int:
    """How many workers fit."""
    return sum(
        count
        * int(
            min(
                node.get("CPU", 0) // cpus,
                node.get("GPU", 0) if gpu else NO_LIMIT,
                _bytes(node) // (memory or 1),
            )
        )
        for node, count in kinds
    )


def _bytes(node: dict[str, float]) -> float:
    """A kind of node that has yet to start may not state its memory."""
    return node.get("memory", 1e18) + node.get("object_store_memory", 0)
