"""A run's `output` folder, and the rules that keep one run from destroying another."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from typing import Any

from distrec import storage
from distrec.config import Config, flattened, to_yaml
from distrec.data.handover import HANDOVER
from distrec.data.prepared import PREPARED_VERSION, Prepared, Size
from distrec.data.sources import Sources
from distrec.errors import Diverged, InputError
from distrec.hashing import seed_of
from distrec.inference.bundle import MANIFEST, write_bundle
from distrec.training.checkpoints import LATEST, TRIALS
from distrec.training.defaults import resolve
from distrec.training.handing_over import write_handover
from distrec.training.job import Job
from distrec.training.refit import last_job

RECORD, CURVES = "run.json", "tensorboard"
_MARK: dict[str, Any] = {"written_by": "distrec"}
SWEEP_FILES = ("best.yaml", "trials.csv", "trials.png")
# The underscore keeps the shards from being read as input, should the run lie inside the data's folder.
WRITTEN = (
    "config.yaml",
    "metrics.json",
    "report.html",
    "model",
    HANDOVER,
    "checkpoints",
    CURVES,
    "_prepared",
)
# Settings that do not change the model. A run may also be moved.
_INCIDENTAL = ("output", "train.checkpoint_every", "train.mlflow")
_FREE_ON_RESUMING = ("cluster", "train.device", "tune.parallel")
_FREE_AFTER_DIVERGING = ("train.learning_rate", "train.table_learning_rate")


def shaping_digest(config: Config, sources: Sources) -> str:
    """Names all that the prepared shards depend on."""
    shaping = config.model_dump(include={"task", "data", "user", "item", "context", "crosses"})
    return _digest(
        PREPARED_VERSION,
        sources.versions,
        shaping,
        config.model.track_records,
        config.train.forget_after,
        config.train.refit,
    )


class RunFolder:
    """`run.json` marks the folder as distrec's and names its run. `metrics.json` says that it is done.

    `checkpoints` has a `run.json` of its own: with --overwrite, it belongs to the run that is to come.
    """

    def __init__(self, config: Config, sources: Sources, claim: storage.Claim) -> None:
        self.path, self._config, self._claim = config.output, config, claim
        self._data_digest, self._prepared_name = _digest(sources.versions), shaping_digest(config, sources)
        self.prepared, self.checkpoints = (
            f"{self.path}/_prepared/{self._prepared_name}",
            f"{self.path}/checkpoints",
        )

    @property
    def curves(self) -> str:
        return f"{self.checkpoints if self._has_finished_run() else self.path}/{CURVES}"

    def finished_metrics(self, overwrite: bool) -> dict[str, Any] | None:
        """This run's metrics if it is done already. Stops if the folder holds anything else."""
        names, record = storage.names_in(self.path), _read_record(self.path)
        at_risk = {*WRITTEN, RECORD} if record is None else set()
        at_risk |= set(SWEEP_FILES if self._config.tune and not _is_sweep(record) else ())
        for name in sorted(at_risk & set(names)):
            raise InputError(f"output: distrec did not write {self.path}/{name}. Give another folder.")
        if overwrite or not record or "config" not in record:
            return None
        finished = "metrics.json" in names
        if change := self._change_since(record, () if finished else _FREE_ON_RESUMING):
            raise InputError(
                f"{self.path} holds another run: {change}. Give another output, or --overwrite to replace it."
            )
        return storage.read_json(f"{self.path}/metrics.json") if finished else None

    def clear_up(self) -> None:
        """A finished run may have been killed before it had done so."""
        if _read_record(self.checkpoints) == _read_record(self.path):
            self._remove_checkpoints()

    @contextmanager
    def preparing(self) -> Iterator[str]:
        """Gives the folder to prepare in. If that fails, everything is left as it was."""
        fresh = not storage.exists(f"{self.path}/{RECORD}")
        try:
            if fresh:
                storage.write_json(f"{self.path}/{RECORD}", _MARK)
        except OSError as error:
            raise InputError(f"output: cannot write to {self.path}: {error}") from None
        try:
            storage.remove(self.prepared)
            yield self.prepared
        except BaseException:
            with suppress(OSError, InputError):
                self._claim.confirm()
                storage.remove(self.prepared)
                if fresh:
                    for name in ("_prepared", RECORD):
                        storage.remove(f"{self.path}/{name}")
            raise

    @contextmanager
    def training(self, resolved: Config, prepared: Prepared, overwrite: bool) -> Iterator[Job]:
        """The job, with its own checkpoints if it has any. An earlier finished run stays whole meanwhile."""
        self._claim.confirm()
        earlier = _read_record(self.checkpoints)
        if (
            not earlier
            or self._change_since(earlier, _FREE_ON_RESUMING)
            or (overwrite and earlier.get("diverged"))
        ):
            storage.remove(self.checkpoints)
            storage.remove(self.curves)
        self._begin(resolved, prepared)
        try:
            yield Job(resolved, prepared, self.checkpoints, self._claim)
        except InputError as error:
            with suppress(OSError, InputError):
                self._claim.confirm()
                if {LATEST, TRIALS} & set(storage.names_in(self.checkpoints)):
                    self._begin(resolved, prepared, diverged=isinstance(error, Diverged))
                else:
                    storage.remove(self.checkpoints)
                    if not self._has_finished_run():  # A corrected config may take its place.
                        storage.write_json(f"{self.path}/{RECORD}", _MARK)
            raise

    def finish(self, base: Job, job: Job, metrics: dict[str, Any], files: dict[str, bytes]) -> None:
        """Put the job's model in place of any earlier one, and clear the checkpoints away.

        `base` is what `training` gave. In a sweep, `job` is the winning trial's.
        """
        staged, (last, position), curves = f"{self.checkpoints}/model", last_job(job), self.curves
        assert position
        self._claim.confirm()
        storage.remove(staged)
        write_bundle(job.config, last.prepared, f"{last.folder}/{position.best}", staged)
        storage.copy(f"{job.prepared.folder}/learnt.safetensors", f"{staged}/learnt.safetensors")
        storage.flush_to_disk(staged)
        storage.remove(handover := f"{self.checkpoints}/{HANDOVER}")
        if job.config.task != "ranking":
            write_handover(last, position, handover)
            storage.flush_to_disk(handover)
        self._claim.confirm()
        for name in ("metrics.json", *(SWEEP_FILES if _is_sweep(_read_record(self.path)) else ())):
            storage.remove(f"{self.path}/{name}")
        self._describe(base.config, base.prepared.size)
        self._replace_model(staged)
        storage.remove(f"{self.path}/{HANDOVER}")
        if storage.exists(handover):
            storage.move(handover, f"{self.path}/{HANDOVER}")
        if curves != self.curves:
            storage.remove(self.curves)
            if storage.exists(curves):
                storage.move(curves, self.curves)
        for name, content in files.items():
            storage.write_bytes(f"{self.path}/{name}", content)
        storage.write_json(f"{self.path}/metrics.json", metrics)
        self._remove_checkpoints()
        for name in set(storage.names_in(f"{self.path}/_prepared")) - {self._prepared_name}:
            storage.remove(f"{self.path}/_prepared/{name}")

    def _replace_model(self, staged: str) -> None:
        model, aside = f"{self.path}/model", f"{self.checkpoints}/earlier-model"
        if storage.is_local(model) and storage.exists(model):  # Deleting would take longer than renaming.
            storage.remove(aside)
            storage.move(model, aside)
        else:
            storage.remove(f"{model}/{MANIFEST}")
            storage.remove(model)
        storage.move(staged, model, last=MANIFEST)

    def _remove_checkpoints(self) -> None:
        storage.remove(f"{self.checkpoints}/{LATEST}")
        storage.remove(self.checkpoints)

    def _has_finished_run(self) -> bool:
        return storage.exists(f"{self.path}/metrics.json")

    def _begin(self, resolved: Config, prepared: Prepared, diverged: bool = False) -> None:
        storage.write_json(f"{self.checkpoints}/{RECORD}", self._record(resolved, prepared.size, diverged))
        if not self._has_finished_run():
            self._describe(resolved, prepared.size, diverged)

    def _describe(self, resolved: Config, size: Size, diverged: bool = False) -> None:
        storage.write_json(f"{self.path}/{RECORD}", self._record(resolved, size, diverged))
        storage.write_bytes(f"{self.path}/config.yaml", to_yaml(resolved).encode())

    def _record(self, resolved: Config, size: Size, diverged: bool) -> dict[str, Any]:
        record = {"data": self._data_digest, "size": asdict(size), "config": resolved.model_dump()}
        return _MARK | record | {"diverged": diverged}

    def _change_since(self, record: dict[str, Any], free: tuple[str, ...]) -> str | None:
        ignored = (*_INCIDENTAL, *free, *(_FREE_AFTER_DIVERGING if record["diverged"] else ()))
        before = flattened(Config.model_validate(record["config"]).model_dump())
        now = flattened(resolve(self._config, Size(**record["size"])).model_dump())
        for key in now | before:
            if before.get(key) != now.get(key) and not key.startswith(ignored):
                return f"its {key} is {before.get(key)}, not {now.get(key)}"
        return None if record["data"] == self._data_digest else "the data files have changed since"


def _read_record(folder: str) -> dict[str, Any] | None:
    with suppress(ValueError, FileNotFoundError, IsADirectoryError):
        record = storage.read_json(f"{folder}/{RECORD}")
        if isinstance(record, dict) and _MARK.items() <= record.items():
            return record
    return None


def _is_sweep(record: dict[str, Any] | None) -> bool:
    return bool(record and record.get("config", {}).get("tune"))


def _digest(*content: Any) -> str:
    return f"{seed_of(repr(content)):016x}"
