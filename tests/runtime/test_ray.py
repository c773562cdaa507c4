"""A real Ray that distrec starts by itself."""

import ipaddress
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from commands import own_ray_folder, run
from logs import assert_same_as_in_process


def marked_processes(mark):
    """The living processes that inherited a mark in their environment."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.status() != psutil.STATUS_ZOMBIE and process.environ().get("RAY_TMPDIR") == mark:
                found.append(process)
    return found


@pytest.fixture
def environment():
    with own_ray_folder() as environment:
        yield environment


def test_two_workers_train_the_same_model_quietly_and_ray_is_gone(
    trained, config_file, tmp_path, environment
):
    result = run("distrec", "train", config_file, "cluster.workers=2", env=environment)
    assert result.returncode == 0, result.stderr
    assert_same_as_in_process(trained, tmp_path / "run")
    own = ("Starting Ray", "Prepared", "Plan", "Epoch", "The model", "Its report")
    assert [
        line for line in result.stderr.splitlines() if not line.startswith(own) and "token" not in line
    ] == []
    assert marked_processes(environment["RAY_TMPDIR"]) == []


def test_a_private_ray_keeps_to_loopback_and_ends_when_interrupted(config_file, tmp_path, environment):
    environment["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "1"  # As on Linux by default.
    command = ["distrec", "train", config_file, "cluster.workers=2", "train={epochs: 9999, patience: 9999}"]
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as training:
        try:
            assert any(line.startswith("Epoch 1") for line in training.stderr)
            processes = marked_processes(environment["RAY_TMPDIR"])
            daemons = [
                it
                for it in processes
                if it.name() in ("gcs_server", "raylet") or "dashboard.py" in str(it.cmdline())
            ]
            assert len(daemons) == 3
            for settings in (daemon.environ() for daemon in daemons):
                assert settings["HOME"] != str(Path.home())
                assert Path(settings["HOME"], "ray_bootstrap_config.yaml").is_file()
                assert (
                    settings["RAY_USAGE_STATS_ENABLED"]
                    == settings["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"]
                    == "0"
                )
            pids = {it.pid for it in psutil.Process(training.pid).children(recursive=True)} | {training.pid}
            sockets = [it for it in psutil.net_connections() if it.pid in pids]
            addresses = {
                end.ip.removeprefix("::ffff:") for it in sockets for end in (it.laddr, it.raddr) if end
            }
            assert len(sockets) > 10
            assert all(ipaddress.ip_address(address).is_loopback for address in addresses), addresses
            children = psutil.Process(training.pid).children(recursive=True)
        finally:
            training.send_signal(signal.SIGINT)
        assert "Traceback" not in training.stderr.read()
    assert training.returncode == 128 + signal.SIGINT
    assert (tmp_path / "run/checkpoints/latest.json").exists()
    assert psutil.wait_procs(children, timeout=10)[1] == []
