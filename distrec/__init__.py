"""distrec trains recommenders on click logs, in one process or on a Ray cluster."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from distrec.errors import InputError

if TYPE_CHECKING:
    from distrec.datasets.convert import dataset
    from distrec.datasets.generate import generate
    from distrec.workflows.check import check
    from distrec.workflows.compare import compare
    from distrec.workflows.evaluate import evaluate
    from distrec.workflows.init import init
    from distrec.workflows.load import load
    from distrec.workflows.predict import predict
    from distrec.workflows.recommend import export_vectors, recommend
    from distrec.workflows.train import train
    from distrec.workflows.tune import tune

__all__ = [
    "InputError",
    "check",
    "compare",
    "dataset",
    "evaluate",
    "export_vectors",
    "generate",
    "init",
    "load",
    "predict",
    "recommend",
    "train",
    "tune",
]

# Imported on first use: torch takes a second to load, and neither --help nor a data task needs it.
_HOMES = {
    "check": "workflows.check",
    "compare": "workflows.compare",
    "dataset": "datasets.convert",
    "evaluate": "workflows.evaluate",
    "export_vectors": "workflows.recommend",
    "generate": "datasets.generate",
    "init": "workflows.init",
    "load": "workflows.load",
    "predict": "workflows.predict",
    "recommend": "workflows.recommend",
    "train": "workflows.train",
    "tune": "workflows.tune",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'distrec' has no attribute {name!r}")
    return getattr(import_module(f"distrec.{_HOMES[name]}"), name)
