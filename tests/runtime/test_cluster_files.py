"""The deployment files, read as text and data. Nothing here builds, launches or connects."""

import importlib.metadata
import json
import re
import shlex
import tomllib

import jsonschema
import pytest
import yaml
from commands import ROOT
from packaging.requirements import Requirement

from distrec.config import load_config

TEXTS = {name: (ROOT / "cluster" / name).read_text() for name in ("Dockerfile", "kuberay.yaml", "aws.yaml")}
MANUAL = (ROOT / "docs/deploying.md").read_text()
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
PINS = dict(re.findall(r"^([\w.-]+)==(\S+)", (ROOT / "constraints.txt").read_text(), re.MULTILINE))

DOCKERFILE = re.sub(r"^#.*\n|\\\n", "", TEXTS["Dockerfile"], flags=re.MULTILINE)
AWS = yaml.safe_load(TEXTS["aws.yaml"])
NODES = {name: it["node_config"] for name, it in AWS["available_node_types"].items()}
OBJECTS = list(yaml.safe_load_all(TEXTS["kuberay.yaml"]))
KINDS = {it["kind"]: it for it in OBJECTS}
JOB = KINDS["RayJob"]["spec"]
HEAD = JOB["rayClusterSpec"]["headGroupSpec"]
[WORKERS] = JOB["rayClusterSpec"]["workerGroupSpecs"]
PODS = [HEAD["template"], WORKERS["template"], JOB["submitterPodTemplate"]]
CONTAINERS = [container for pod in PODS for container in pod["spec"]["containers"]]


def test_the_launcher_file_fits_rays_schema():
    schema = importlib.metadata.distribution("ray").locate_file("ray/autoscaler/ray-schema.json")
    jsonschema.validate(AWS, json.loads(schema.read_text()))
    assert AWS["head_node_type"] in NODES


def test_versions_agree_with_the_tested_ones():
    assert JOB["rayClusterSpec"]["rayVersion"] == PINS["ray"]
    [torch] = set(re.findall(r"torch==(\S+)", DOCKERFILE + (ROOT / "Makefile").read_text()))
    required = {it.name: it.specifier for it in map(Requirement, PROJECT["dependencies"])}
    assert torch in required["torch"]
    [python] = re.findall(r"FROM python:([\d.]+)", DOCKERFILE)
    assert python in Requirement("python" + PROJECT["requires-python"]).specifier
    for install in re.findall(r"pip install ([^&\n]+)", DOCKERFILE):
        assert "constraints.txt" in install or install.endswith(f" torch=={torch}")


def test_nothing_is_installed_on_top_of_the_image():
    assert AWS["setup_commands"] == AWS["head_setup_commands"] == AWS["worker_setup_commands"] == []
    assert {it["image"] for it in CONTAINERS} == {AWS["docker"]["image"]}


@pytest.mark.parametrize(("device", "build"), [("cpu", "fbgemm-gpu-cpu"), ("gpu", "fbgemm-gpu")])
def test_an_image_gets_one_build_of_fbgemm(device, build):
    assert f"FROM base AS {device}\n" in DOCKERFILE and "[${DEVICE}]" in DOCKERFILE
    wanted = PROJECT["dependencies"] + PROJECT["optional-dependencies"][device]
    names = [Requirement(it).name for it in wanted]
    assert [name for name in names if name.startswith("fbgemm")] == [build]
    assert device == "gpu" or "torchrec" not in names
    assert re.findall(r"(\S+) torchrec", DOCKERFILE) == ["--no-deps"]


def test_the_build_context_has_what_the_image_needs_and_no_more():
    rules = [it for it in (ROOT / ".dockerignore").read_text().splitlines() if not it.startswith("#")]
    kept = {it[1:] for it in rules if it.startswith("!")}
    assert rules[0] == "*"
    assert kept == {"distrec", "jobs", "constraints.txt", "pyproject.toml", "LICENSE", PROJECT["readme"]}


def test_entry_points_exist():
    scripts = set(re.findall(r"jobs/\w+\.py", MANUAL + "".join(TEXTS.values())))
    assert scripts
    assert [it for it in scripts if not (ROOT / it).is_file()] == []


def test_both_clusters_have_a_gpu_for_each_worker_of_the_job():
    _, _, path, *overrides = shlex.split(JOB["entrypoint"])
    smallest = {"data": {"train": "x", "label": "y"}, "user": {"id": "u"}, "item": {"id": "i"}, "output": "x"}
    cluster = load_config(smallest, overrides).cluster
    assert path.startswith("s3://") and cluster.gpu
    assert WORKERS["template"]["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] == "1"
    assert WORKERS["replicas"] == WORKERS["minReplicas"] == WORKERS["maxReplicas"] == cluster.workers
    assert AWS["max_workers"] == AWS["available_node_types"]["gpu"]["max_workers"] == cluster.workers


def test_only_workers_run_on_spot_nodes():
    markets = [pod["spec"]["nodeSelector"]["eks.amazonaws.com/capacityType"] for pod in PODS]
    assert markets == ["ON_DEMAND", "SPOT", "ON_DEMAND"]
    assert "InstanceMarketOptions" not in NODES[AWS["head_node_type"]]
    assert NODES["gpu"]["InstanceMarketOptions"]["MarketType"] == "spot"


def test_workers_get_only_gpus_that_fbgemm_has_kernels_for():
    affinity = WORKERS["template"]["spec"]["affinity"]["nodeAffinity"]
    [term] = affinity["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]
    [rule] = term["matchExpressions"]
    assert (rule["key"], rule["operator"]) == ("node.kubernetes.io/instance-type", "In")
    families = {it.split(".")[0] for it in [*rule["values"], NODES["gpu"]["InstanceType"]]}
    assert families <= {"g5", "g6", "g6e", "p4d", "p5"}


@pytest.mark.parametrize("group", [HEAD, WORKERS], ids=["head", "workers"])
def test_the_object_store_fits_in_shared_memory(group):
    pod = group["template"]["spec"]
    [volume], [container] = pod["volumes"], pod["containers"]
    assert container["volumeMounts"] == [{"name": volume["name"], "mountPath": "/dev/shm"}]
    assert volume["emptyDir"]["medium"] == "Memory"
    sizes = volume["emptyDir"]["sizeLimit"], container["resources"]["limits"]["memory"]
    shared, memory = (int(it.removesuffix("Gi")) << 30 for it in sizes)
    assert int(group["rayStartParams"]["object-store-memory"]) < shared < memory


@pytest.mark.parametrize("name", TEXTS)
def test_no_file_opens_a_port_or_holds_a_credential(name):
    exposed = r"0\.0\.0\.0|::/0|LoadBalancer|NodePort|enableIngress|hostNetwork|hostPort|EXPOSE"
    assert re.findall(rf"{exposed}|ACCESS_KEY|RAY_AUTH_TOKEN|PRIVATE KEY", TEXTS[name]) == []


def test_only_the_job_and_the_operator_reach_the_pods():
    assert [it["kind"] for it in OBJECTS] == ["ServiceAccount", "NetworkPolicy", "RayJob"]
    policy = KINDS["NetworkPolicy"]["spec"]
    assert all(pod["metadata"]["labels"] == policy["podSelector"]["matchLabels"] for pod in PODS)
    assert "Ingress" in policy["policyTypes"]
    own, operator = policy["ingress"]
    assert own == {"from": [{"podSelector": policy["podSelector"]}]}
    [peer] = operator["from"]  # As two peers, either selector alone would let a pod in.
    assert peer["namespaceSelector"]["matchLabels"] and peer["podSelector"]["matchLabels"]
    assert operator["ports"] == [{"protocol": "TCP", "port": 8265}]


def test_the_launcher_makes_no_security_group_or_role_of_its_own():
    assert all(it["SecurityGroupIds"] and it["IamInstanceProfile"] for it in NODES.values())
    assert "--dashboard-host=127.0.0.1" in AWS["head_start_ray_commands"][-1]


def test_tokens_are_on_and_usage_statistics_off():
    assert AWS["auth_mode"] == JOB["rayClusterSpec"]["authOptions"]["mode"] == "token"
    assert "RAY_USAGE_STATS_ENABLED=0" in DOCKERFILE
    assert all({"name": "RAY_USAGE_STATS_ENABLED", "value": "0"} in it["env"] for it in CONTAINERS)
    for role in ("head", "worker"):
        assert "--disable-usage-stats" in AWS[f"{role}_start_ray_commands"][-1]


def test_pods_run_without_root_under_the_service_account():
    assert re.findall(r"^USER (\S+)", DOCKERFILE, re.MULTILINE) == ["1000"]  # runAsNonRoot needs a number.
    assert all(pod["spec"]["securityContext"]["runAsNonRoot"] for pod in PODS)
    accounts = {group["template"]["spec"]["serviceAccountName"] for group in (HEAD, WORKERS)}
    assert accounts == {KINDS["ServiceAccount"]["metadata"]["name"]}


def test_the_manual_explains_every_blank():
    blank = re.compile(r"FILL_IN_\w+")
    assert set(blank.findall("".join(TEXTS.values()))) == set(blank.findall(MANUAL))
