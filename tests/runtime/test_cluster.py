"""Jobs on a running Ray cluster of two nodes, which `cluster/local.py` started."""

import csv
import json
import shutil
import signal
import subprocess
import uuid
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from commands import ROOT, free_port, own_ray_folder, run, saved, snapshot, wait_until
from feeds import feed_config, request_feed
from logs import on_s3, write_log
from s3_server import KEYS, WEED
from tastes import QUICK, write_tastes

import distrec
from distrec import storage


@pytest.fixture(scope="module")
def submit(request, tmp_path_factory):
    with own_ray_folder() as environment:
        port = free_port()
        command = ["python", ROOT / "cluster/local.py", "--cpus=1", f"--dashboard-port={port}"]
        home = Path(environment["RAY_TMPDIR"], "home")
        home.mkdir()
        environment |= request.getfixturevalue("s3").settings if WEED else {}
        environment |= {
            "HOME": str(home),
            "PYTHONPATH": f"{ROOT}:{ROOT / 'tests'}",
            "SABOTAGE": str(tmp_path_factory.mktemp("orders")),
            "RAY_API_SERVER_ADDRESS": f"http://127.0.0.1:{port}",
            "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S": "0",
        }

        def submit(job, *arguments):
            start = ["ray", "job", "submit", "--submission-id", uuid.uuid4().hex, "--working-dir", ".", "--"]
            result = run(*start, "python", f"jobs/{job}.py", *arguments, env=environment, cwd=ROOT)
            return result.returncode, result.stdout + result.stderr

        submit.environment = environment
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as cluster:
            try:
                assert any(line.startswith("Ray is up, with 2 nodes") for line in cluster.stdout)
                wait_until(lambda: run("ray", "job", "list", env=environment).returncode == 0)
                yield submit
            finally:
                cluster.terminate()


def started(submit, job, *arguments):
    """A job's driver as a child of this process, so that it can be signalled."""
    command = ["python", ROOT / f"jobs/{job}.py", *arguments]
    return subprocess.Popen(command, env=submit.environment, stderr=subprocess.PIPE, text=True)


@pytest.fixture
def prefix(s3):
    """A folder on S3, outside which nothing may be listed, read or written."""
    with s3.role_for_one_prefix() as (folder, refused):
        yield folder
    # The folders above an input are listed for a Delta log, and a refusal there does no harm.
    assert [request for request in refused if "list-type=2" not in request] == []


def test_jobs_train_and_score_within_one_prefix_of_s3_as_python_does(submit, prefix, trained):
    local = trained[0]
    config = on_s3(local, prefix)
    storage.write_json(f"{prefix}/config.yaml", config)
    code, log = submit("train", f"{prefix}/config.yaml", "train.epochs=4", "cluster.workers=2")
    assert code == 0 and "split by rows across 2 workers" in log, log
    code, more = submit("predict", config["output"], config["data"]["test"], f"{prefix}/scores.parquet")
    assert code == 0, more

    rows = pq.read_table(local["data"]["test"])
    with storage.open_file(f"{prefix}/scores.parquet") as file:
        scores = pq.read_table(file)["score"].to_numpy()
    assert scores == pytest.approx(distrec.load(config["output"]).predict(rows), abs=1e-6)
    assert scores == pytest.approx(distrec.load(local["output"]).predict(rows), abs=5e-3)
    assert not any(secret in log + more for secret in KEYS.values())


def test_jobs_count_on_s3_and_score_with_history_as_one_process_does(submit, prefix, tmp_path):
    local, later = feed_config(tmp_path, request_feed(1500, 0, 4)), request_feed(300, 4.01, 1)
    later.to_parquet(tmp_path / "later.parquet")
    config, overrides = on_s3(local, prefix), ("data.request=request", "train.epochs=2")
    storage.write_json(f"{prefix}/config.yaml", config)
    rows, scores = f"{prefix}/later.parquet", tmp_path / "scores.parquet"
    for job, *arguments in [
        ("train", f"{prefix}/config.yaml", *overrides, "cluster.workers=2"),
        ("predict", config["output"], rows, scores, "--history", rows),
    ]:
        result = run("python", ROOT / f"jobs/{job}.py", *arguments, env=submit.environment)
        assert result.returncode == 0, result.stderr
    distrec.train(local, *overrides, quiet=True)
    (model := distrec.load(local["output"])).update(later)
    assert pq.read_table(scores)["score"].to_numpy() == pytest.approx(model.predict(later), abs=5e-3)


def test_jobs_train_dha_on_two_workers_and_recommend_as_one_process_does(submit, tmp_path):
    config = write_tastes(tmp_path)
    job = ["python", ROOT / "jobs/train.py", saved(config, tmp_path), *QUICK, "cluster.workers=2"]
    result = run(*job, env=submit.environment)
    assert result.returncode == 0, result.stderr
    distrec.train(config, *QUICK, f"output={tmp_path}/alone", quiet=True)
    on_ray, alone = distrec.load(config["output"]), distrec.load(tmp_path / "alone")
    assert on_ray.factors["item"] == pytest.approx(alone.factors["item"], abs=1e-3)

    job = ["python", ROOT / "jobs/recommend.py", config["output"], tmp_path / "top", "-k", "9"]
    result = run(*job, "--exclude", config["data"]["valid"], env=submit.environment)
    assert result.returncode == 0, result.stderr
    expected = on_ray.recommend(k=9, exclude=pq.read_table(config["data"]["valid"]))
    assert pq.read_table(tmp_path / "top").drop_columns("score") == expected.drop_columns("score")


def test_a_workers_reads_stay_on_its_node(submit):
    program = """if True:
        import ray
        from distrec.runtime.ray_data import stream_to_worker

        def node(_):
            return ray.get_runtime_context().get_node_id()

        ray.init("auto")
        assert list(stream_to_worker(node, range(6))) == [node(0)] * 6
    """
    result = run("python", "-c", program, env=submit.environment)
    assert result.returncode == 0, result.stderr


def test_a_path_that_other_nodes_cannot_see_is_refused(submit, config_file, tmp_path):
    private = "/proc/self/cwd/run"  # Every process sees its own working folder there.
    result = run(
        "python",
        ROOT / "jobs/train.py",
        config_file,
        f"output={private}",
        env=submit.environment,
        cwd=tmp_path,
    )
    assert result.returncode == 2
    assert f"Not every node of the cluster can see {private}" in result.stderr
    assert not (tmp_path / "run").exists()


def test_an_output_that_ray_would_delete_is_refused(submit, config_file):
    code, log = submit("train", config_file, "output=runs/today")
    assert code != 0
    assert "exit code 2" in log
    assert "Give an absolute path outside it" in log


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("user.features.country=number", "column 'country' must hold numbers"),
        ("train.learning_rate=1e30", "stopped being finite"),
        ("cluster.workers=9", "2 CPUs have room for 4"),
    ],
)
def test_on_ray_a_mistake_is_one_message_and_spares_the_earlier_run(
    submit, trained, config_file, tmp_path, override, message
):
    shutil.copytree(trained[0]["output"], tmp_path / "run")
    before = snapshot(tmp_path / "run")
    result = run(
        "python", ROOT / "jobs/train.py", config_file, override, "--overwrite", env=submit.environment
    )
    errors = [
        line for line in result.stderr.splitlines() if not line.startswith(("Joining", "Prepared", "Plan"))
    ]
    assert (result.returncode, len(errors)) == (2, 1), result.stderr
    assert message in errors[0]
    assert snapshot(tmp_path / "run") == before


def test_a_sweep_survives_a_failed_trial_and_an_interruption(submit, tmp_path):
    space = {"train.learning_rate": [0.0001, 0.02, 1e30], "item.features.author.min_count": [1, 1, 3]}
    config = write_log(tmp_path) | {
        "train": {"epochs": 8, "batch_size": 500},
        "tune": {"trials": 9, "space": space},
    }
    with started(submit, "tune", saved(config, tmp_path)) as sweep:
        first = next(line for line in sweep.stderr if line.startswith("Trial"))
        sweep.send_signal(signal.SIGTERM)
        assert "Traceback" not in sweep.stderr.read()
    assert sweep.returncode == 128 + signal.SIGTERM
    result = run("distrec", "tune", saved(config, tmp_path), env=submit.environment)
    assert result.returncode == 0, result.stderr
    assert first not in result.stderr and "more trials" in result.stderr

    output = tmp_path / "run"
    trials = list(csv.DictReader((output / "trials.csv").read_text().splitlines()))
    metrics = json.loads((output / "metrics.json").read_text())
    assert len(trials) == 9 and trials[0]["status"] == "done"
    assert {it["status"] for it in trials} == {"done", "stopped", "failed"}
    assert metrics["tune"]["figure"] == min(float(it["logloss"]) for it in trials if it["status"] == "done")
    again = distrec.train(output / "best.yaml", quiet=True)
    losses = [again["valid"][name]["logloss"] for name in ("as_is", "cold_missing")]
    assert sum(losses) / 2 == pytest.approx(metrics["tune"]["figure"], abs=1e-4)
    assert again["test"]["as_is"] == pytest.approx(metrics["test"]["as_is"], abs=1e-3)
    assert distrec.load(output).config.train == distrec.load(output / "best").config.train


def test_a_sweep_stops_when_storage_fails_and_fails_no_trial(submit, tmp_path):
    order = Path(submit.environment["SABOTAGE"], "3-checkpoint-disk")
    order.touch()
    settings = ["train={epochs: 1, checkpoint_every: 0}", "model.name=sabotage:Doomed", "tune.trials=2"]
    result = run("distrec", "tune", saved(write_log(tmp_path), tmp_path), *settings, env=submit.environment)
    assert (result.returncode, "Traceback" in result.stderr) == (1, False), result.stderr
    assert "No space left" in result.stderr.splitlines()[-1]
    assert "failed" not in (tmp_path / "run/checkpoints/trials/ledger.json").read_text()


def test_a_sweep_of_two_workers_a_trial_needs_no_spare_cpu(submit, tmp_path, request):
    config = write_tastes(tmp_path)
    config = on_s3(config, request.getfixturevalue("prefix")) if WEED else config
    options = ("model.name=als", "cluster.workers=2", "tune.trials=1")
    result = run("distrec", "tune", saved(config, tmp_path), *options, env=submit.environment)
    assert result.returncode == 0, result.stderr
    assert result.stderr.count(" done after 5 epochs: valid ndcg@100") >= 1 and "failed" not in result.stderr
    assert {"best.yaml", "model", "trials.csv", "trials.png"} <= set(storage.names_in(config["output"]))


def test_losing_workers_nodes_and_the_job_changes_nothing(submit, tmp_path):
    orders, config = Path(submit.environment["SABOTAGE"]), write_log(tmp_path)
    settings = ["train={epochs: 3, batch_size: 500, checkpoint_every: 0}", "model.name=sabotage:Doomed"]
    # Each restart takes many seconds. tests/training/test_resuming.py kills a whole job at both moments.
    for order in (
        "4-step-worker",
        "9-checkpoint-worker",
        "14-step-node",
        "19-checkpoint-node",
        "29-checkpoint-job",
    ):
        (orders / order).touch()
    codes, log = [], ""
    for _ in range(2):
        with started(submit, "train", saved(config, tmp_path), *settings, "cluster.workers=2") as job:
            (orders / "job").write_text(str(job.pid))
            log += job.stderr.read()
        codes.append(job.returncode)
    assert codes == [-signal.SIGKILL, 0], log
    assert [it.name for it in orders.iterdir()] == ["job"]
    assert (log.count("A worker was lost"), log.count("Resuming after step")) == (4, 5), log

    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    assert [it["rows"] for it in metrics["train"]["history"]] == [6000] * 3
    unbroken = run(
        "distrec",
        "train",
        saved(config, tmp_path),
        settings[0],
        "cluster.workers=2",
        f"output={tmp_path}/unbroken",
        env=submit.environment,
    )
    assert unbroken.returncode == 0, unbroken.stderr
    rows = pq.read_table(config["data"]["test"])
    expected = distrec.load(tmp_path / "unbroken").predict(rows)
    assert distrec.load(config["output"]).predict(rows) == pytest.approx(expected, abs=1e-5)
