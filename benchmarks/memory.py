"""Running a command, and watching the memory of every process that it starts."""

import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil


def run_measured(*command: object, stop_when=lambda: False, quiet: bool = False) -> tuple[float, int]:
    """The seconds taken, and the most bytes that any one process had of its own.

    Mapped files and Ray's shared object store are not a process's own. Memory is read 10 times a second.
    `stop_when` asks for the command to be ended by SIGTERM.
    """
    began, peak, stopped = time.perf_counter(), 0, False
    sink = subprocess.DEVNULL if quiet else None
    with subprocess.Popen(list(map(str, command)), stdout=sink, stderr=sink) as running:
        root = psutil.Process(running.pid)
        while running.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, *(_own_bytes(it.pid) for it in (root, *root.children(recursive=True))))
            if not stopped and (stopped := stop_when()):
                running.terminate()
            with suppress(subprocess.TimeoutExpired):
                running.wait(0.1)
    if running.returncode and not stopped:
        raise SystemExit(f"{command} failed with code {running.returncode}.")
    return time.perf_counter() - began, peak


def _own_bytes(pid: int) -> int:
    with suppress(OSError, IndexError):
        return 1024 * int(Path(f"/proc/{pid}/status").read_text().split("RssAnon:")[1].split()[0])
    return 0
