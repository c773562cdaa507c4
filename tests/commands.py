"""Running the installed commands as a user would."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import yaml

ROOT = Path(__file__).parent.parent
ENVIRONMENT = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


def run(*arguments, **options):
    options = {"env": ENVIRONMENT, "capture_output": True, "text": True, "timeout": 300, **options}
    return subprocess.run(list(map(str, arguments)), **options)


def saved(settings, folder):
    (folder / "config.yaml").write_text(yaml.safe_dump(settings, sort_keys=False))
    return str(folder / "config.yaml")


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


def wait_until(condition, seconds=90, pause=0.2):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(pause)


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
