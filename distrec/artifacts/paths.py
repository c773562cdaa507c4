"""Where everything that distrec stores lies, and the version of each format.

Each class is the path of one kind of folder, with an attribute for each entry: `RunPaths(output).model.seen`.
From the empty path, they give names relative to that folder. The names are part of the stored formats.
"""

import time
from typing import Any, Generic, TypeVar

BUNDLE_VERSION = HANDOVER_VERSION = CHECKPOINT_VERSION = 2
# Raise this whenever preparing would write anything else, so that older shards are not reused.
PREPARED_VERSION = 3

Kind = TypeVar("Kind", bound=str)


class Folder(str):
    def entry(self, name: object) -> str:
        return f"{self}/{name}" if self else str(name)


class _Entry(Generic[Kind]):
    def __init__(self, name: str, kind: type[Kind]) -> None:
        self._name, self._kind = name, kind

    def __get__(self, folder: Folder, owner: Any) -> Kind:
        return self._kind(folder.entry(self._name))


def of_side(side: str, name: str) -> str:
    """A ranking checkpoint has a state for each side, under these names."""
    return f"{side}-{name}"


class EncoderPaths(Folder):
    fields = _Entry("fields.json", str)
    transforms = _Entry("codings.safetensors", str)

    def side_table(self, side: str) -> str:
        return self.entry(f"{side}.arrow")


class TablePaths(Folder):
    """By a field's index. Training saves folders with a file from each worker, and a bundle joins those."""

    def rows(self, index: int | str) -> str:
        return self.entry(f"{index}/rows")

    def accumulator(self, index: int | str) -> str:
        return self.entry(f"{index}/squares")

    def joined(self, index: int) -> str:
        return self.entry(f"{index}.npy")


class WeightPaths(Folder):
    weights = _Entry("weights.safetensors", str)
    imputation = _Entry("imputation.safetensors", str)
    factors = _Entry("factors.npy", str)
    tables = _Entry("tables", TablePaths)

    def side(self, side: str) -> "WeightPaths":
        return WeightPaths(self.entry(side))


class StatePaths(WeightPaths):
    """One saved state of training. The best one also gets the weights that a bundle is made from."""

    replicated = _Entry("replicated.safetensors", str)
    samplers = _Entry("samplers.json", str)
    score_adjustment = _Entry("calibration.json", str)

    def side_tables(self, side: str) -> TablePaths:
        return TablePaths(self.entry(of_side(side, "tables")))

    def side_factors(self, side: str) -> str:
        return self.entry(of_side(side, "factors"))


class CounterPaths(Folder):
    summary = _Entry("counters.json", str)
    newest_rows = _Entry("newest-rows.safetensors", str)

    def totals(self, first_key: int) -> str:
        return self.entry(f"{first_key:016x}.npy")


class BundlePaths(WeightPaths):
    counters = _Entry("counters", CounterPaths)
    manifest = _Entry("model.json", str)
    encoder = _Entry("encoder", EncoderPaths)
    trained_rows = _Entry("learnt.safetensors", str)
    seen = _Entry("catalogue/seen.arrow", str)

    def catalogue(self, side: str) -> str:
        return self.entry(f"catalogue/{side}.arrow")


class HandoverPaths(Folder):
    """What a warm start needs beside the bundle."""

    summary = _Entry("handover.json", str)
    counts = _Entry("counts.safetensors", str)
    last_runs = _Entry("last-runs.safetensors", str)
    occurrences = _Entry("occurrences.safetensors", str)
    held_out = _Entry("held-out", Folder)
    state = _Entry("state", StatePaths)
    trained_rows = _Entry("learnt.safetensors", str)  # Only in format 1.

    def held_out_file(self, name: str) -> str:
        return self.held_out.entry(f"{name}.parquet")


class InteractionPaths(Folder):
    summary = _Entry("directory.json", str)

    def catalogue(self, side: str) -> str:
        return self.entry(f"{side}.arrow")

    def shard(self, number: int) -> str:
        return self.entry(f"pairs/{number:05}.parquet")


class PreparedPaths(Folder):
    manifest = _Entry("manifest.json", str)
    encoder = _Entry("encoder", EncoderPaths)
    trained_rows = _Entry("learnt.safetensors", str)
    counters = _Entry("counters", CounterPaths)
    origins = _Entry("origins.safetensors", str)
    handover = _Entry("handover", HandoverPaths)
    interactions = _Entry("directory", InteractionPaths)
    scratch = _Entry("scratch", Folder)

    @property
    def refit(self) -> "PreparedPaths":
        return PreparedPaths(self.entry("refit"))

    def shard(self, part: str, number: int) -> str:
        return self.entry(f"{part}/{number:05}.parquet")

    def pretrained(self, side: str) -> Folder:
        return Folder(self.entry(f"pretrained/{side}"))

    def pretrained_file(self, side: str, first: int) -> str:
        return self.pretrained(side).entry(f"{first:012}.safetensors")


class CurvePaths(Folder):
    def new_events(self) -> str:
        return self.entry(f"events.out.tfevents.{time.time():.6f}")


class _Recorded(Folder):
    record = _Entry("run.json", str)
    curves = _Entry("tensorboard", CurvePaths)


class JobPaths(_Recorded):
    """A run's checkpoints. Its refit and each of a sweep's trials have such a folder within that."""

    latest = _Entry("latest.json", str)
    ray = _Entry("ray", str)
    mlflow_id = _Entry("mlflow", str)
    trials = _Entry("trials", Folder)
    trial_store = _Entry("trials/ledger.json", str)
    prepared = _Entry("prepared", PreparedPaths)  # Of a trial whose settings shape the data.

    @property
    def refit(self) -> "JobPaths":
        return JobPaths(self.entry("refit"))

    @property
    def staged(self) -> "RunPaths":
        """Where a finished run's folders are put together."""
        return RunPaths(self.entry(".staged"))

    def trial(self, number: int) -> "JobPaths":
        return JobPaths(self.trials.entry(f"{number:03}"))

    def state(self, name: str | None) -> StatePaths:
        assert name
        return StatePaths(self.entry(name))


class RunPaths(_Recorded):
    config = _Entry("config.yaml", str)
    metrics = _Entry("metrics.json", str)
    report = _Entry("report.html", str)
    model = _Entry("model", BundlePaths)
    handover = _Entry("handover", HandoverPaths)
    checkpoints = _Entry("checkpoints", JobPaths)
    best_config = _Entry("best.yaml", str)
    best_run = _Entry("best", str)
    trials_table = _Entry("trials.csv", str)
    trials_plot = _Entry("trials.png", str)
    # The underscore keeps these from being read as input, should the run lie inside the data's folder.
    all_prepared = _Entry("_prepared", Folder)
    inputs = _Entry("_inputs", Folder)

    def prepared(self, name: str) -> PreparedPaths:
        return PreparedPaths(self.all_prepared.entry(name))

    @property
    def results(self) -> list[str]:
        """What any run writes, but for its shards."""
        files = [self.record, self.config, self.metrics, self.report]
        return [*files, self.model, self.handover, self.checkpoints, self.curves]

    @property
    def sweep_results(self) -> list[str]:
        return [self.best_config, self.trials_table, self.trials_plot]


IN_RUN, IN_BUNDLE, IN_HANDOVER = RunPaths(""), BundlePaths(""), HandoverPaths("")
IN_JOB, IN_STATE, IN_PREPARED = JobPaths(""), StatePaths(""), PreparedPaths("")
