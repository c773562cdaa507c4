"""Placing workers on clusters that can grow, from what their launchers leave on the head."""

import pytest
import yaml
from commands import ROOT
from logs import prepared_for, write_log

from distrec import InputError
from distrec.config import Cluster
from distrec.runtime import cluster as nodes
from distrec.runtime.cluster import fit_workers
from distrec.tasks.pipeline import plan_memory


@pytest.fixture
def launched(tmp_path, monkeypatch):
    config = yaml.safe_load((ROOT / "cluster/aws.yaml").read_text())
    for name, kind in config["available_node_types"].items():
        on_head = name == config["head_node_type"]
        kind["resources"] = (
            {"CPU": 0} if on_head else {"CPU": 4, "GPU": 1, "memory": 7e9, "object_store_memory": 3e9}
        )
    (tmp_path / "ray_bootstrap_config.yaml").write_text(yaml.safe_dump(config))
    monkeypatch.setenv("HOME", str(tmp_path))


def test_the_launchers_nodes_count_before_they_have_started(launched):
    assert fit_workers(Cluster(workers=4, gpu=True)).cpus == 4
    with pytest.raises(InputError, match="4 GPUs have room for 4"):
        fit_workers(Cluster(workers=5, gpu=True))


def test_where_nodes_can_be_added_a_path_on_the_heads_own_disk_is_refused(launched):
    with pytest.raises(InputError, match="on this node's own disk"):
        nodes.require_shared(["s3://bucket/log", "/dev/shm/run"])


def test_workers_that_no_node_has_the_memory_for_are_refused(tmp_path):
    plan = plan_memory(*prepared_for(write_log(tmp_path), "cluster.workers=2"))
    node = {"CPU": 8, "memory": 0.7 * plan.host_bytes + 1e6, "object_store_memory": 0.3 * plan.host_bytes}
    assert fit_workers(Cluster(workers=2), plan, types=[(node, 2)]).memory <= node["memory"]
    with pytest.raises(InputError, match="have room for 1 such"):
        fit_workers(Cluster(workers=2), plan, types=[(node, 1)])


def test_kuberay_is_waited_for(monkeypatch):
    monkeypatch.setenv("RAY_USAGE_STATS_KUBERAY_IN_USE", "1")
    assert fit_workers(Cluster(workers=4, gpu=True), types=[({"CPU": 2}, 1)]).cpus == 1
