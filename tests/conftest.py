import os
import signal

import pytest
from commands import saved
from hypothesis import HealthCheck, settings
from logs import write_log
from s3_server import WEED, serving

import distrec

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
# A shell starts a background job with Ctrl-C ignored, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file's tests share their fixtures, so they stay in one process. One Ray runs at a time."""
    for item in items:
        starts_ray = item.path.stem in ("test_cluster", "test_hosts", "test_ray")
        item.add_marker(pytest.mark.xdist_group("ray" if starts_ray else item.path.stem))


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """The config and the metrics of a finished run on the made-up log. Tests must not change it."""
    config = write_log(tmp_path_factory.mktemp("trained"))
    return config, distrec.train(config, "train.epochs=4", quiet=True)


@pytest.fixture
def config_file(trained, tmp_path):
    """The config of `trained`, with another output."""
    return saved({**trained[0], "train": {"epochs": 4}, "output": str(tmp_path / "run")}, tmp_path)


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    if not WEED:
        pytest.skip("SeaweedFS is not installed. `make s3-server` installs it.")
    with pytest.MonkeyPatch.context() as patched, serving(tmp_path_factory.mktemp("s3"), patched) as server:
        yield server
