"""A Ray cluster's nodes: which are there or could come, what they can all see, and how many workers fit."""

import os
import uuid
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
import torch
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from distrec import storage
from distrec.config import Cluster
from distrec.embeddings import require_kernels
from distrec.errors import InputError
from distrec.runtime.ray_compat import launcher_config, on_kuberay
from distrec.training.memory import GB, MemoryPlan

NO_LIMIT = 1 << 20
SECONDS_TO_ANSWER = 60
_NETWORK_FILESYSTEMS = ("nfs", "cifs", "smb", "lustre", "ceph", "gpfs", "beegfs", "wekafs", "fuse", "9p")
_HINT = "Use s3://, or a disk that every node mounts at the same place."

NodeTypes = list[tuple[dict[str, float], int]]
"""The resources of each type of node, and how many there can be."""

# Past eight threads a step gains little. Half a CPU lets a laptop try out more workers than it has cores.
CPU_CHOICES = (8, 6, 4, 3, 2, 1, 0.5)


def on_node(node_id: str | None = None) -> dict[str, Any]:
    """Options that put a light task or actor on one node: by default, on this one."""
    node_id = node_id or ray.get_runtime_context().get_node_id()
    return {"num_cpus": 0, "scheduling_strategy": NodeAffinitySchedulingStrategy(node_id, soft=False)}


def node_types(recheck: bool = False) -> NodeTypes:
    """Ray takes a while to notice that a node has died. With `recheck`, only those that answer count."""
    if types := _launcher_types():
        return types
    answers = _unseen([]) if recheck else None
    return [(node["Resources"], 1) for node in _alive() if answers is None or node["NodeID"] in answers]


def can_grow() -> bool:
    """Whether something starts and replaces nodes: the cluster launcher's autoscaler, or KubeRay."""
    return on_kuberay() or sum(count for _, count in _launcher_types()) > 1


def require_shared(paths: list[str]) -> None:
    """Stop unless every node sees these files and folders as this one does."""
    local = [path for path in paths if storage.is_local(path)]
    if can_grow():  # Nodes that are yet to come cannot be asked.
        for path in local:
            if not _filesystem_type(path).startswith(_NETWORK_FILESYSTEMS):
                raise InputError(f"{path} is on this node's own disk, and the cluster can add nodes. {_HINT}")
    if not local or len(_alive()) == 1:
        return
    # Another node may have a folder of the same name, so each folder gets a file that only this one has.
    probes = {f"{path}/.probe-{uuid.uuid4().hex}" if os.path.isdir(path) else path: path for path in local}
    try:
        for probe, path in list(probes.items()):
            if probe != path:
                try:
                    Path(probe).touch()
                except OSError:  # A folder that is only to be read.
                    probes[path] = probes.pop(probe)
        for unseen in _unseen(list(probes)).values():
            for probe in unseen:
                raise InputError(f"Not every node of the cluster can see {probes[probe]}. {_HINT}")
    finally:
        for probe in probes.keys() - set(local):
            storage.remove(probe)


def _alive() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


def _launcher_types() -> NodeTypes:
    config = launcher_config()
    return [
        (node.get("resources", {}), node.get("max_workers", 0) + (name == config.get("head_node_type")))
        for name, node in config.get("available_node_types", {}).items()
    ]


def _unseen(paths: list[str]) -> dict[str, list[str]]:
    """For each node that answers, the paths that it lacks."""
    ask = ray.remote(max_retries=0)(_lacking)
    asked = {ask.options(**on_node(node["NodeID"])).remote(paths): node["NodeID"] for node in _alive()}
    answers = {}
    for answer in ray.wait(list(asked), num_returns=len(asked), timeout=SECONDS_TO_ANSWER)[0]:
        with suppress(ray.exceptions.RayError):
            answers[asked[answer]] = ray.get(answer)
    return answers


def _lacking(paths: list[str]) -> list[str]:
    return [path for path in paths if not os.path.exists(path)]


def _filesystem_type(path: str) -> str:
    mounts = [line.split()[1:3] for line in Path("/proc/mounts").read_text().splitlines()]
    above = [
        (len(at), place, kind)
        for place, (at, kind) in enumerate(mounts)
        if Path(path).resolve().is_relative_to(at)
    ]
    return max(above)[2]


@dataclass(frozen=True)
class WorkerResources:
    """What each worker reserves."""

    cpus: float
    memory: int
    copies: int
    """How many such groups of workers can run side by side."""

    @property
    def threads(self) -> int:
        return max(int(self.cpus), 1)

    @property
    def as_dict(self) -> dict[str, float]:
        return {"CPU": self.cpus} | ({"memory": self.memory} if self.memory else {})


def fit_workers(
    cluster: Cluster, plan: MemoryPlan | None = None, copies: int = 1, types: NodeTypes | None = None
) -> WorkerResources:
    """The most CPUs that each worker can be given. Stops if Ray would wait for ever to place them."""
    types, memory = types or node_types(), plan.host_bytes if plan else 0.0
    copies = max(min(copies, room(types, cluster.gpu, 1, memory) // cluster.workers), 1)
    for cpus in CPU_CHOICES:
        if room(types, cluster.gpu, cpus, memory) >= cluster.workers * copies:
            # Ray sets part of each node aside for its object store, which distrec leaves almost empty.
            share = min((node["memory"] / _bytes(node) for node, _ in types if "memory" in node), default=0)
            return WorkerResources(cpus, int(memory * share), copies)
    if on_kuberay():
        return WorkerResources(1, 0, 1)
    most = room(types, cluster.gpu, CPU_CHOICES[-1], 0)
    if plan and most >= cluster.workers:
        fitting = room(types, cluster.gpu, CPU_CHOICES[-1], memory)
        largest = max(_bytes(node) for node, _ in types if node.get("CPU"))
        raise plan.refusal(memory, f"nodes of up to {largest / GB:.1f} GB have room for {fitting} such")
    unit = "GPU" if cluster.gpu else "CPU"
    have = sum(count * node.get(unit, 0) for node, count in types)
    hint = "Lower cluster.workers" if most else "Set cluster.gpu=false" if cluster.gpu else "Add nodes"
    raise InputError(
        f"cluster.workers is {cluster.workers}, but the cluster's {have:g} {unit}s "
        f"have room for {most}. {hint}."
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


def room(types: NodeTypes, gpu: bool, cpus: float, memory: float) -> int:
    """How many workers fit."""

    def on_one(node: dict[str, float]) -> int:
        gpus = node.get("GPU", 0) if gpu else NO_LIMIT
        return int(min(node.get("CPU", 0) // cpus, gpus, _bytes(node) // (memory or 1)))

    return sum(count * on_one(node) for node, count in types)


def _bytes(node: dict[str, float]) -> float:
    """A type of node that has yet to start may not state its memory."""
    return node.get("memory", 1e18) + node.get("object_store_memory", 0)
