"""The nodes of a Ray cluster: which are there, which could come, and what they can all see."""

import os
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

import ray
import yaml
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from distrec import storage
from distrec.errors import InputError

NO_LIMIT = 1 << 20
SECONDS_TO_ANSWER = 60
_NETWORK_FILESYSTEMS = ("nfs", "cifs", "smb", "lustre", "ceph", "gpfs", "beegfs", "wekafs", "fuse", "9p")
_CURE = "Use s3://, or a disk that every node mounts at the same place."

Kinds = list[tuple[dict[str, float], int]]
"""The resources of each kind of node, and how many there can be."""


def on_node(node_id: str | None = None) -> dict[str, Any]:
    """Options that put a light task or actor on one node: by default, on this one."""
    node_id = node_id or ray.get_runtime_context().get_node_id()
    return {"num_cpus": 0, "scheduling_strategy": NodeAffinitySchedulingStrategy(node_id, soft=False)}


def node_kinds(recheck: bool = False) -> Kinds:
    """Ray takes a while to notice that a node has died. With `recheck`, only those that answer count."""
    if kinds := _launcher_kinds():
        return kinds
    answers = _unseen([]) if recheck else None
    return [(it["Resources"], 1) for it in _alive() if answers is None or it["NodeID"] in answers]


def can_grow() -> bool:
    """Whether something starts and replaces nodes: the cluster launcher's autoscaler, or KubeRay."""
    return on_kuberay() or sum(count for _, count in _launcher_kinds()) > 1


def on_kuberay() -> bool:
    """It does not tell a job what nodes it could add."""
    return "RAY_USAGE_STATS_KUBERAY_IN_USE" in os.environ


def require_shared(paths: list[str]) -> None:
    """Stop unless every node sees these files and folders as this one does."""
    local = [path for path in paths if storage.is_local(path)]
    if can_grow():  # Nodes that are yet to come cannot be asked.
        for path in local:
            if not _filesystem_type(path).startswith(_NETWORK_FILESYSTEMS):
                raise InputError(f"{path} is on this node's own disk, and the cluster can add nodes. {_CURE}")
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
                raise InputError(f"Not every node of the cluster can see {probes[probe]}. {_CURE}")
    finally:
        for probe in probes.keys() - set(local):
            storage.remove(probe)


def _alive() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


def _launcher_kinds() -> Kinds:
    """The cluster launcher leaves its config on the head, with each kind's resources filled in."""
    path = Path.home() / "ray_bootstrap_config.yaml"
    config = (yaml.safe_load(path.read_text()) if path.exists() else None) or {}
    return [
        (it.get("resources", {}), it.get("max_workers", 0) + (name == config.get("head_node_type")))
        for name, it in config.get("available_node_types", {}).items()
    ]


def _unseen(paths: list[str]) -> dict[str, list[str]]:
    """For each node that answers, the paths that it lacks."""
    ask = ray.remote(max_retries=0)(_lacking)
    asked = {ask.options(**on_node(it["NodeID"])).remote(paths): it["NodeID"] for it in _alive()}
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
