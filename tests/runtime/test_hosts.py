"""A job on separate hosts, which `cluster/hosts.py` makes out of Linux namespaces."""

import re
import shutil

import pytest
from commands import ENVIRONMENT, ROOT, run
from s3_server import WEED

# By default, Ray takes a minute to give up on a silent node.
IMPATIENT = {
    "RAY_health_check_period_ms": "1000",
    "RAY_health_check_timeout_ms": "4000",
    "RAY_health_check_failure_threshold": "4",
}


def can_make_hosts():
    probe = "ip link add name switch type bridge && ip link add type veth && mount -t tmpfs disk /dev/shm"
    unshare = ["unshare", "--map-root-user", "--net", "--uts", "--pid", "--fork", "--mount-proc"]
    return all(map(shutil.which, ("unshare", "nsenter"))) and run(*unshare, "sh", "-c", probe).returncode == 0


def test_a_job_outlasts_a_host_that_is_cut_off_and_scores_as_one_process_does():
    if not (WEED and can_make_hosts()):
        pytest.skip("This needs SeaweedFS, and the right to make namespaces.")
    result = run("python", ROOT / "cluster/hosts.py", env=ENVIRONMENT | IMPATIENT, timeout=600)
    assert result.returncode == 0, result.stdout + result.stderr
    story = "Cut off worker-1.*A worker was lost.*Resuming after step.*refitted.*20,000 scores differ"
    assert re.search(story, result.stdout, re.DOTALL), result.stdout
