import os

import pytest
from hypothesis import HealthCheck, settings
from logs import write_log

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


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """The config and the metrics of a finished run on the made-up log. Tests must not change it."""
    config = write_log(tmp_path_factory.mktemp("trained"))
    return config, distrec.train(config, "train.epochs=4", quiet=True)
