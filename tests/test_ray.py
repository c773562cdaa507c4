"""Real Ray: one that distrec starts by itself, and jobs submitted to one that is running."""

import ipaddress
import json
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pyarrow.parquet as pq
import pytest
from commands import ENVIRONMENT, ROOT, run, saved, snapshot
from tastes import QUICK, write_tastes

import distrec


def marked_processes(mark):
    """The living processes that inherited a mark in their environment."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.status() != psutil.STATUS_ZOMBIE and process.environ().get("RAY_TMPDIR") == mark:
                found.append(process)
    return found


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def own_ray_folder():
    """An environment in which Ray sees no other cluster. Its folder's path must be short, for sockets."""
    folder = tempfile.mkdtemp(prefix="ray", dir="/tmp")
    try:
        yield {key: value for key, value in ENVIRONMENT.items() if key != "RAY_ADDRESS"} | {
            "RAY_TMPDIR": folder
        }
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def environment():
    with own_ray_folder() as environment:
        yield environment


@pytest.fixture
def config(trained, tmp_path):
    return saved({**trained[0], "train": {"epochs": 4}, "output": str(tmp_path / "run")}, tmp_path)


def assert_same_as_in_process(trained, output):
    metrics, rows = (
        json.loads((output / "metrics.json").read_text()),
        pq.read_table(trained[0]["data"]["test"]),
    )
    for scenario, figures in trained[1]["test"].items():
        assert metrics["test"][scenario] == pytest.approx(figures, abs=1e-3)
    assert distrec.load(output).predict(rows) == pytest.approx(
        distrec.load(trained[0]["output"]).predict(rows), abs=5e-3
    )


def test_two_workers_train_the_same_model_quietly_and_ray_is_gone(trained, config, tmp_path, environment):
    result = run("distrec", "train", config, "cluster.workers=2", env=environment)
    assert result.returncode == 0, result.stderr
    assert_same_as_in_process(trained, tmp_path / "run")
    own = ("Starting Ray", "Prepared", "Epoch", "The model")
    assert [
        line for line in result.stderr.splitlines() if not line.startswith(own) and "token" not in line
    ] == []
    assert marked_processes(environment["RAY_TMPDIR"]) == []


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_private_ray_keeps_to_loopback_and_ends_when_interrupted(config, environment, stop):
    environment["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "1"  # As on Linux by default.
    command = ["distrec", "train", config, "cluster.workers=2", "train={epochs: 9999, patience: 9999}"]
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
            training.send_signal(stop)
        assert "Traceback" not in training.stderr.read()
    assert training.returncode == 128 + stop
    assert psutil.wait_procs(children, timeout=10)[1] == []


@pytest.fixture(scope="module")
def submit():
    """Submits jobs/train.py to a head that `cluster/local.sh` started."""
    with own_ray_folder() as environment:
        ports = {name: free_port() for name in ("port", "dashboard-port", "dashboard-agent-listen-port")}
        command = [
            ROOT / "cluster/local.sh",
            "--num-cpus=2",
            *(f"--{name}={port}" for name, port in ports.items()),
        ]
        home = Path(environment["RAY_TMPDIR"], "home")
        home.mkdir()
        environment["RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S"] = "0"
        environment |= {
            "HOME": str(home),
            "RAY_API_SERVER_ADDRESS": f"http://127.0.0.1:{ports['dashboard-port']}",
        }
        with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as head:
            try:
                wait_until(lambda: Path(environment["RAY_TMPDIR"], "ray/ray_current_cluster").exists())
                wait_until(lambda: run("ray", "job", "list", env=environment).returncode == 0)

                def submit(*arguments):
                    name = uuid.uuid4().hex
                    job = ["ray", "job", "submit", "--submission-id", name, "--working-dir", ".", "--"]
                    result = run(*job, "python", "jobs/train.py", *arguments, env=environment, cwd=ROOT)
                    return result.returncode, result.stdout + result.stderr

                submit.environment = environment
                yield submit
            finally:
                head.terminate()


def test_a_submitted_job_trains_the_same_model(submit, trained, config, tmp_path):
    code, log = submit(config, "cluster.workers=2")
    assert code == 0, log
    assert "Joining the Ray cluster" in log
    assert_same_as_in_process(trained, tmp_path / "run")


def test_jobs_train_dha_on_two_workers_and_recommend_as_one_process_does(submit, tmp_path):
    config = write_tastes(tmp_path)
    code, log = submit(saved(config, tmp_path), *QUICK, "cluster.workers=2")
    assert code == 0, log
    distrec.train(config, *QUICK, f"output={tmp_path}/alone", quiet=True)
    on_ray, alone = distrec.load(config["output"]), distrec.load(tmp_path / "alone")
    assert on_ray.factors["item"] == pytest.approx(alone.factors["item"], abs=1e-3)

    job = ["python", ROOT / "jobs/recommend.py", config["output"], tmp_path / "top", "-k", "9"]
    result = run(*job, "--exclude", config["data"]["valid"], env=submit.environment)
    assert result.returncode == 0, result.stderr
    expected = on_ray.recommend(k=9, exclude=pq.read_table(config["data"]["valid"]))
    assert pq.read_table(tmp_path / "top").drop_columns("score") == expected.drop_columns("score")


def test_an_output_that_ray_would_delete_is_refused(submit, config):
    code, log = submit(config, "output=runs/today")
    assert code != 0
    assert "exit code 2" in log
    assert "Give an absolute path outside it" in log


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("data.label=stars", "must be 0 or 1"),
        ("user.features.country=number", "column 'country' must hold numbers"),
        ("train.learning_rate=1e30", "stopped being finite"),
        ("cluster.workers=9", "2 CPUs have room for 4"),
        ("cluster.gpu=true", "0 GPUs have room for 0"),
    ],
)
def test_on_ray_a_mistake_is_one_message_and_spares_the_earlier_run(
    submit, trained, config, tmp_path, override, message
):
    shutil.copytree(trained[0]["output"], tmp_path / "run")
    before = snapshot(tmp_path / "run")
    result = run("python", ROOT / "jobs/train.py", config, override, "--overwrite", env=submit.environment)
    errors = [line for line in result.stderr.splitlines() if not line.startswith(("Joining", "Prepared"))]
    assert (result.returncode, len(errors)) == (2, 1), result.stderr
    assert message in errors[0]
    assert snapshot(tmp_path / "run") == before
