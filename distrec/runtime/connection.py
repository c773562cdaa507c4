"""Joining the running Ray cluster, or starting a private one that keeps to this machine."""

import logging
import os
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import ray

from distrec.errors import InputError
from distrec.progress import Progress
from distrec.runtime.ray_compat import (
    LAUNCHER_CONFIG,
    ensure_token,
    environment,
    last_started_address,
    loopback_node,
)

_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
_KEEP_TO_LOOPBACK = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "GLOO_SOCKET_IFNAME": _LOOPBACK,
    "NCCL_SOCKET_IFNAME": _LOOPBACK,
}
# Ray's logs stay in its session folder. Errors come back to the caller as exceptions.
_QUIET: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.ERROR}


@contextmanager
def connect(progress: Progress) -> Iterator[None]:
    on_termination = signal.getsignal(signal.SIGTERM)
    with ExitStack() as stack:
        if not ray.is_initialized():  # A connection that the caller made is theirs to close.
            if address := _running_cluster():
                progress.note(f"Joining the Ray cluster at {address}.")
                stack.enter_context(_joined(address))
            else:
                progress.note("Starting Ray on this machine.")
                stack.enter_context(_private_cluster())
            if threading.current_thread() is threading.main_thread():
                # Ray has put in a handler of its own, which prints a stack dump.
                signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
                stack.callback(signal.signal, signal.SIGTERM, on_termination)
        yield


def _running_cluster() -> str | None:
    named = os.environ.get("RAY_ADDRESS", "")
    if named not in ("", "auto", "local") and "://" not in named:
        return named
    if "://" in named and not named.startswith("http"):
        raise InputError(f"RAY_ADDRESS is {named}. Run on a remote cluster with `ray job submit`.")
    # Ray remembers the last `ray start` even after it died, and would wait for it for ever.
    if named != "local" and (remembered := last_started_address()):
        host, _, port = remembered.rpartition(":")
        with suppress(OSError), socket.create_connection((host.strip("[]"), int(port)), timeout=2):
            return remembered
    return None


@contextmanager
def _joined(address: str) -> Iterator[None]:
    try:
        with environment(RAY_ADDRESS=address):
            ray.init(address, **_QUIET)
    except (ConnectionError, ray.exceptions.AuthenticationError) as error:
        raise InputError(f"Cannot join the Ray cluster at {address}: {error}") from None
    try:
        yield
    finally:
        ray.shutdown()


@contextmanager
def _private_cluster() -> Iterator[None]:
    ensure_token()  # In the user's own home folder, where Ray itself would put it.
    with tempfile.TemporaryDirectory(prefix="distrec-ray-") as home:
        _mirror_home(Path(home))
        try:
            # The daemons inherit these.
            with environment(**_KEEP_TO_LOOPBACK, HOME=home, RAY_ADDRESS="local"), loopback_node():
                ray.init("local", include_dashboard=False, **_QUIET)
            yield
        finally:
            ray.shutdown(wait_for_processes=True)


def _mirror_home(mirror: Path) -> None:
    """Make a home folder for Ray's daemons: the user's own, by links, with one file added.

    That file keeps Ray from cloud metadata services, which it asks even with usage statistics off.
    The links keep AWS settings, user packages and Ray's token in reach.
    """
    (mirror / LAUNCHER_CONFIG).write_text("{}\n")
    with suppress(OSError):
        for entry in Path.home().iterdir():
            if not (mirror / entry.name).exists():
                (mirror / entry.name).symlink_to(entry)
