"""Rehearse a job on separate hosts, which are Linux namespaces of this machine with no route out.

A head and two workers each get an address, a name and a disk of their own, and share data through S3 alone.
One host is cut off during training. The job must finish, and score as a run in one process does.
"""

import argparse
import os
import secrets
import shlex
import shutil
import signal
import socket
import socketserver
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
# S3 is on the bridge's own address. SeaweedFS and the proxy listen on loopback behind it.
BRIDGE, S3_PORT, PROXY_PORT, WEED_PORT = "10.77.0.1", 9000, 9001, 8333
ADDRESSES = {"head": "10.77.0.10", "worker-1": "10.77.0.11", "worker-2": "10.77.0.12"}
NAMESPACES = ["--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
# A checkpoint after every step leaves time to cut a host off.
SETTINGS = ["train={epochs: 2, batch_size: 4000, checkpoint_every: 0}"]
ROWS, TOLERANCE = 20_000, 1e-4


class Host:
    def __init__(self, name: str, disk: Path) -> None:
        """Every host mounts an empty disk at the same path, for its home and temporary folders."""
        self.name, self._disk = name, disk
        holder = subprocess.Popen(
            ["unshare", *NAMESPACES, "--uts", "sh", "-c", "echo; exec sleep infinity"], stdout=subprocess.PIPE
        )
        assert holder.stdout and holder.stdout.readline()
        self._enter = ["nsenter", f"--target={holder.pid}", "--net", "--uts", "--mount", f"--wd={ROOT}"]
        self._enter += [f"--pid=/proc/{holder.pid}/ns/pid_for_children"]
        ip(f"link add name {name} type veth peer name eth0 netns {holder.pid}")
        ip(f"link set dev {name} master switch up")
        # Without the last file, a Ray head asks three cloud metadata services where it runs.
        set_up = f"""
            ip link set dev lo up; ip address add {ADDRESSES[name]}/24 dev eth0; ip link set dev eth0 up
            mount -t tmpfs disk "$HOME"; mount -t tmpfs memory /dev/shm
            hostname {name}
            printf '127.0.0.1 localhost\\n127.0.1.1 {name}\\n' > "$HOME/hosts"
            mount --bind "$HOME/hosts" /etc/hosts
            echo '{{}}' > "$HOME/ray_bootstrap_config.yaml"
        """
        finish(self.start("sh", "-ec", set_up))

    def start(self, *command: str, **options: Any) -> subprocess.Popen:
        folders = dict.fromkeys(("HOME", "TMPDIR", "RAY_TMPDIR"), str(self._disk))
        return subprocess.Popen([*self._enter, *command], env=os.environ | folders, **options)

    def start_ray(self, *options: str) -> subprocess.Popen:
        command = ["ray", "start", "--num-gpus=0", f"--object-store-memory={1 << 28}", *options]
        return self.start(*command, stdout=subprocess.DEVNULL)

    def submit(self, job: str, *arguments: str) -> subprocess.Popen:
        command = ["ray", "job", "submit", "--address=http://127.0.0.1:8265", "--working-dir=.", "--"]
        return self.start(*command, "python", f"jobs/{job}.py", *arguments)

    def cut_off(self) -> None:
        """No connection is reset. The host's packets just stop."""
        ip(f"link set dev {self.name} down")
        print(f"Cut off {self.name}.", flush=True)


class Relay(socketserver.ThreadingTCPServer):
    """Brings a port on loopback to the bridge."""

    daemon_threads, request_queue_size = True, 256

    def __init__(self, port: int) -> None:
        super().__init__((BRIDGE, S3_PORT), socketserver.BaseRequestHandler)
        self._port = port

    def finish_request(self, request: Any, client_address: Any) -> None:
        with socket.create_connection(("127.0.0.1", self._port)) as behind:
            threading.Thread(target=self._carry, args=(request, behind), daemon=True).start()
            self._carry(behind, request)

    def _carry(self, source: socket.socket, target: socket.socket) -> None:
        with suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 20):
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)


def ip(command: str) -> None:
    subprocess.run(["ip", *command.split()], check=True)


def finish(*processes: subprocess.Popen) -> None:
    for process in processes:
        if process.wait():
            sys.exit(f"This failed: {process.args!s}")


def wait_until(condition: Callable[[], object], seconds: float = 300) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.2)


def listening(port: int) -> bool:
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def set_environment() -> None:
    """The hosts find their own interfaces, and inherit no proxy, cluster or AWS account."""
    inherited = ("AWS_", "GLOO_", "NCCL_", "RAY_ADDRESS", "RAY_API_", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER")
    for name in list(os.environ):
        if name.startswith(inherited) or name.lower().endswith("_proxy"):
            del os.environ[name]
    os.environ |= {
        "PATH": os.pathsep.join(
            [str(Path(sys.executable).parent), f"{sys.prefix}/seaweedfs/bin", os.environ["PATH"]]
        ),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_worker_niceness": "0",  # Or anything else that runs on this machine would starve the workers.
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(),
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ENDPOINT_URL": f"http://{BRIDGE}:{S3_PORT}",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": "made-up-key-id",
        "AWS_SECRET_ACCESS_KEY": secrets.token_hex(),
    }


def start_s3(folder: Path, proxy: str | None) -> None:
    if not shutil.which("weed"):
        sys.exit("SeaweedFS is not installed. `make s3-server` installs it.")
    command = ["weed", "server", f"-dir={folder}", "-ip=127.0.0.1", "-s3", f"-s3.port={WEED_PORT}"]
    command += ["-master.telemetry=false", "-master.volumeSizeLimitMB=64", "-volume.max=50"]
    subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    wait_until(lambda: listening(WEED_PORT))
    if proxy:
        subprocess.Popen([*shlex.split(proxy), str(PROXY_PORT), str(WEED_PORT)])
        wait_until(lambda: listening(PROXY_PORT))
    threading.Thread(target=Relay(PROXY_PORT if proxy else WEED_PORT).serve_forever, daemon=True).start()


def reads_back(path: str) -> bool:
    """In its first seconds, SeaweedFS can take an object and answer with an empty body when it is read."""
    from distrec import storage

    files, content = storage.filesystem(path), secrets.token_bytes(256 * 1024)
    with suppress(Exception):
        files.pipe_file(path, content)
        return bool(files.cat_file(path) == content)
    return False


def start_cluster(disk: Path) -> dict[str, Host]:
    """The head has no CPUs to give, so each of the other two hosts gets one worker."""
    head, *workers = hosts = [Host(name, disk) for name in ADDRESSES]
    # With no default route, a head cannot find its own address. The others find theirs by the head's.
    finish(head.start_ray("--head", "--num-cpus=0", f"--node-ip-address={ADDRESSES['head']}"))
    finish(*[host.start_ray(f"--address={ADDRESSES['head']}:6379", "--num-cpus=1") for host in workers])
    return {host.name: host for host in hosts}


def rehearse(folder: Path, proxy: str | None, victim: str) -> None:
    import numpy as np
    import pyarrow.parquet as pq

    import distrec
    from distrec import storage

    set_environment()
    os.environ["HOME"] = str(folder)
    ip("link set dev lo up")
    ip("link add name switch type bridge")
    ip(f"address add {BRIDGE}/24 dev switch")
    ip("link set dev switch up")
    for name in ("s3", "disk"):
        (folder / name).mkdir()
    start_s3(folder / "s3", proxy)
    hosts = start_cluster(folder / "disk")
    storage.filesystem("s3://").mkdir("rehearsal")
    wait_until(lambda: reads_back("s3://rehearsal/probe"))
    config, run = distrec.generate("s3://rehearsal/log", ROWS), "s3://rehearsal/run"
    rows, scores = "s3://rehearsal/log/clicks", "s3://rehearsal/scores.parquet"

    training = hosts["head"].submit("train", config, *SETTINGS, "cluster.workers=2", f"output={run}")
    if victim in hosts:
        wait_until(lambda: training.poll() is not None or storage.exists(f"{run}/checkpoints/latest.json"))
        hosts[victim].cut_off()
    distrec.train(config, *SETTINGS, "train.checkpoint_every=60", f"output={folder}/alone", quiet=True)
    distrec.predict(folder / "alone", rows, folder / "scores.parquet", quiet=True)
    finish(training)
    finish(hosts["head"].submit("predict", run, rows, scores))

    with storage.open_file(scores) as file:
        found, expected = (pq.read_table(it)["score"].to_numpy() for it in (file, folder / "scores.parquet"))
    difference = np.abs(found - expected).max()
    print(f"{len(found):,} scores differ from those of one process by at most {difference:.1e}.")
    if not difference <= TOLERANCE:
        sys.exit(f"That is more than {TOLERANCE}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cut-off", choices=["worker-1", "worker-2", "none"], default="worker-1")
    parser.add_argument(
        "--proxy", help="A command to put before S3. It is given two loopback ports: its own, and S3's."
    )
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.folder and os.getpid() == 1:
        rehearse(options.folder, options.proxy, options.cut_off)
        return
    # The script runs again as the first process of new namespaces. All that it starts ends with it.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    as_root = ["--map-root-user"] if os.geteuid() else []
    with tempfile.TemporaryDirectory(prefix="hosts", dir="/tmp") as folder:  # Short, for Ray's sockets.
        again = [sys.executable, __file__, *sys.argv[1:], f"--folder={folder}"]
        sys.exit(subprocess.run(["unshare", *as_root, *NAMESPACES, *again]).returncode)


if __name__ == "__main__":
    main()
