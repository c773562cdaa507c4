"""Every private or undocumented part of Ray that distrec relies on. Go through these when upgrading Ray.

Ray is imported only where it is used, since a run in one process asks `is_in_job_folder` too.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

LAUNCHER_CONFIG = "ray_bootstrap_config.yaml"
"""In a head's home folder. Unless it exists, the head asks three cloud metadata services where it runs."""


def is_in_job_folder(path: str) -> bool:
    """Whether it lies in the temporary copy of a submitted job's working folder."""
    return "/runtime_resources/working_dir_files/" in path


def on_kuberay() -> bool:
    """KubeRay does not tell a job what nodes it could add."""
    return "RAY_USAGE_STATS_KUBERAY_IN_USE" in os.environ


def launcher_config() -> dict[str, Any]:
    """The cluster launcher leaves its config on the head, with each node type's resources filled in."""
    path = Path.home() / LAUNCHER_CONFIG
    return (yaml.safe_load(path.read_text()) if path.exists() else None) or {}


def last_started_address() -> str | None:
    from ray._private.utils import read_ray_address

    return read_ray_address()


def ensure_token() -> None:
    from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled

    ensure_token_if_auth_enabled()


@contextmanager
def environment(**settings: str) -> Iterator[None]:
    """Many of Ray's options are read only from the environment."""
    before = dict(os.environ)
    os.environ.update(settings)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)


@contextmanager
def loopback_node() -> Iterator[None]:
    """Ray reads RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER on import, which may have happened already."""
    from ray._private import ray_constants

    before, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
    try:
        yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = before


def workers_never_started(error: BaseException) -> bool:
    from ray.train.v2._internal.exceptions import WorkerGroupStartupTimeoutError

    return isinstance(getattr(error, "controller_failure", None), WorkerGroupStartupTimeoutError)


def block_references(dataset: Any) -> Iterator[list]:
    """Unlike `iter_batches`, this gives each block as its task made it."""
    return (bundle.block_refs for bundle in dataset.iter_internal_ref_bundles())
