"""A run's `output` folder, and the rules that keep one run from destroying another."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from typing import Any

import pyarrow as pa
from safetensors import SafetensorError

from distrec import storage
from distrec.config import Config, to_yaml
from distrec.data.handover import HANDOVER
from distrec.data.parquet import open_parquet
from distrec.data.prepared import PREPARED_VERSION, Prepared, open_prepared
from distrec.data.sources import Sources
from distrec.data.tasks import TaskMap
from distrec.errors import Diverged, InputError
from distrec.features.encoder import load_encoder
from distrec.inference.bundle import MANIFEST, write_bundle
from distrec.training.checkpoints import LATEST, TRIALS
from distrec.training.handing_over import write_handover
from distrec.training.job import Job
from distrec.training.refit import last_job
from distrec.training.run_files import (
    CHECKPOINT_FILES,
    CURVE_FILES,
    HANDOVER_FILES,
    MODEL_FILES,
    SHARD_FILES,
    STAGED,
    own_and_other_files,
    remove_own,
    replace_own,
)
from distrec.workflows.frames import INPUT_FILES, INPUTS
from distrec.workflows.run_record import MARK, RECORD, SHAPING, Inputs, Record, changed_since, digest

CURVES = "tensorboard"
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

Prepare = Callable[[str], Prepared]
"""Prepares shards in the folder that it is given."""


def shaping_digest(config: Config, sources: Sources) -> str:
    """Names all that the shards depend on, but for whether they include a refit."""
    shaping, files = config.model_dump(include=set(SHAPING)), Inputs(sources)
    more = config.model.track_records, config.train.forget_after
    return digest(PREPARED_VERSION, files.versions, files.stamps, shaping, *more)


class RunFolder:
    """`run.json` marks the folder as distrec's and names its run. `metrics.json` says that it is done.

    `checkpoints` has a `run.json` of its own: with --overwrite, it belongs to the run that is to come.
    """

    def __init__(
        self, config: Config, sources: Sources, claim: storage.Claim, given: Config | None = None
    ) -> None:
        """`given` is the config before any defaults were filled in."""
        self.path, self._config, self._given, self._claim = config.output, config, given, claim
        self.checkpoints, self._inputs = f"{self.path}/checkpoints", Inputs(sources)
        self._shards_name = digest(
            shaping_digest(config, sources), config.train.refit, config.train.accept_drift
        )
        self._resumed: Record | None = None
        """That of the checkpoints, if this run goes on from them."""

    @property
    def prepared(self) -> str:
        return f"{self.path}/_prepared/{self._shards_name}"

    @property
    def curves(self) -> str:
        return f"{self.checkpoints if self._has_finished_run() else self.path}/{CURVES}"

    def finished_metrics(self, overwrite: bool) -> dict[str, Any] | None:
        """This run's metrics if it is done already. Stops if the folder holds anything else."""
        names, record = storage.names_in(self.path), Record.read(self.path)
        at_risk = {*WRITTEN, RECORD} if record is None else set()
        at_risk |= set(SWEEP_FILES if self._config.tune and not (record and record.is_of_sweep) else ())
        for name in sorted(at_risk & set(names)):
            raise InputError(f"output: distrec did not write {self.path}/{name}. Give another folder.")
        if overwrite or not record or not record.names_a_run:
            return None
        finished = "metrics.json" in names
        if change := record.change(self._config, self._given, self._inputs, finished):
            raise InputError(
                f"{self.path} holds another run: {change}. Give another output, or --overwrite to replace it."
            )
        return storage.read_json(f"{self.path}/metrics.json") if finished else None

    def clear_up(self) -> None:
        """A finished run may have been killed before it had done so."""
        if Record.read(self.checkpoints) == Record.read(self.path):
            self._remove_checkpoints()

    def shards(self, prepare: Prepare, task_map: TaskMap, overwrite: bool) -> Prepared:
        """Those that the checkpoints were trained on, or any others that are this run's and whole."""
        self._inputs.contents(task_map)  # Before they are prepared, so that any later change shows.
        record = self._resumable_record(overwrite)
        if record and (prepared := self._shards_of(record, task_map, overwrite)):
            self._resumed, self._shards_name = record, record.shards_name(self._inputs.sources)
            return prepared
        prepared = _sealed_shards(self.prepared, task_map) or self._prepare(prepare, task_map)
        if record and record.can_prepare_again:
            self._resumed = record.updated(shards=self._shards_name)
        return prepared

    def _prepare(self, prepare: Prepare, task_map: TaskMap) -> Prepared:
        """If it fails, everything is left as it was."""
        folder, fresh = self.prepared, not storage.exists(f"{self.path}/{RECORD}")
        try:
            if fresh:
                Record(MARK).write(self.path)
        except OSError as error:
            raise InputError(f"output: cannot write to {self.path}: {error}") from None
        remove_own(folder, SHARD_FILES)
        kept = storage.files_under(folder)
        try:
            prepared = prepare(folder)
            storage.seal(folder, task_map, but=kept)
            return prepared
        except BaseException:
            with suppress(OSError, InputError):
                self._claim.confirm()
                if kept:
                    remove_own(folder, SHARD_FILES)
                else:
                    storage.remove(folder)
                if fresh:
                    for name in ("_prepared", RECORD):
                        storage.remove(f"{self.path}/{name}")
            raise

    @contextmanager
    def training(self, resolved: Config, prepared: Prepared) -> Iterator[Job]:
        """The job, with its own checkpoints if it has any. An earlier finished run stays whole meanwhile.

        A job that an earlier version began has that version's behaviour for the keys that are newer.
        """
        self._claim.confirm()
        if self._resumed:
            self._record = self._resumed.going_on_with(self._resumed.resolve(self._config))
            resolved = self._record.config
        else:
            self._remove_checkpoints()
            remove_own(self.curves, CURVE_FILES)
            self._record = Record.of(resolved, asdict(prepared.size), self._inputs, self._shards_name)
        self._begin()
        try:
            yield Job(resolved, prepared, self.checkpoints, self._claim)
        except InputError as error:
            with suppress(OSError, InputError):
                self._claim.confirm()
                if self._has_checkpoint():
                    self._begin(diverged=isinstance(error, Diverged))
                else:
                    self._remove_checkpoints()
                    if not self._has_finished_run():  # A corrected config may take its place.
                        Record(MARK).write(self.path)
            raise

    def finish(self, job: Job, metrics: dict[str, Any], files: dict[str, bytes]) -> None:
        """Put the job's model in place of any earlier one, and clear the checkpoints away.

        In a sweep, `job` is the winning trial's. Without `metrics.json` a run cannot be warm-started, so
        that file is away for as long as the model and the handover could be of different runs.
        """
        staged, curves, (last, position) = f"{self.checkpoints}/{STAGED}", self.curves, last_job(job)
        assert position
        self._claim.confirm()
        storage.remove(staged)
        write_bundle(job.config, job.prepared, f"{last.folder}/{position.best}", f"{staged}/model")
        if job.config.task != "ranking":
            write_handover(last, position, f"{staged}/{HANDOVER}")
            storage.seal(f"{staged}/{HANDOVER}")
        storage.flush_to_disk(staged)
        self._claim.confirm()
        earlier = Record.read(self.path)
        for name in ("metrics.json", *(SWEEP_FILES if earlier and earlier.is_of_sweep else ())):
            storage.remove(f"{self.path}/{name}")
        self._describe()
        replace_own(f"{staged}/model", f"{self.path}/model", MODEL_FILES, last=MANIFEST)
        if job.config.task != "ranking":
            replace_own(f"{staged}/{HANDOVER}", f"{self.path}/{HANDOVER}", HANDOVER_FILES, storage.CHECKSUMS)
        else:
            remove_own(f"{self.path}/{HANDOVER}", HANDOVER_FILES)
        storage.remove(staged)
        if curves != self.curves:
            remove_own(self.curves, CURVE_FILES)
            for name in own_and_other_files(curves, CURVE_FILES)[0]:
                storage.copy(f"{curves}/{name}", f"{self.curves}/{name}")
        for name, content in files.items():
            storage.write_bytes(f"{self.path}/{name}", content)
        storage.write_json(f"{self.path}/metrics.json", metrics)
        self._remove_checkpoints()
        storage.clear_abandoned(self.path)
        self._remove_unused_inputs()
        for name in storage.names_in(f"{self.path}/_prepared"):
            if name != self._shards_name and re.fullmatch("[0-9a-f]{16}", name):
                remove_own(f"{self.path}/_prepared/{name}", SHARD_FILES)

    def _resumable_record(self, overwrite: bool) -> Record | None:
        record = Record.read(self.checkpoints)
        if not record or (overwrite and record.saved["diverged"]):
            return None
        if not (record.can_prepare_again or self._has_checkpoint()):  # Older shards would gain nothing.
            return None
        return None if record.change(self._config, self._given, self._inputs, finished=False) else record

    def _shards_of(self, record: Record, task_map: TaskMap, overwrite: bool) -> Prepared | None:
        folder = f"{self.path}/_prepared/{record.shards_name(self._inputs.sources)}"
        if not record.is_format_1:
            return _sealed_shards(folder, task_map)
        prepared = _unsealed_shards(folder, record.config)
        stale = prepared and overwrite and changed_since(self._inputs.sources, f"{folder}/manifest.json")
        return None if stale else prepared

    def _remove_checkpoints(self) -> None:
        storage.remove(f"{self.checkpoints}/{LATEST}")
        remove_own(self.checkpoints, CHECKPOINT_FILES)

    def _remove_unused_inputs(self) -> None:
        folder, used = f"{self.path}/{INPUTS}", {file.path for file in self._inputs.sources.files}
        stored = {f"{folder}/{name}" for name in own_and_other_files(folder, INPUT_FILES)[0]}
        storage.remove_files(sorted(stored - used))

    def _has_checkpoint(self) -> bool:
        return bool({LATEST, TRIALS} & set(storage.names_in(self.checkpoints)))

    def _has_finished_run(self) -> bool:
        return storage.exists(f"{self.path}/metrics.json")

    def _begin(self, diverged: bool = False) -> None:
        self._record = self._record.updated(diverged=diverged)
        self._record.write(self.checkpoints)
        if not self._has_finished_run():
            self._describe()

    def _describe(self) -> None:
        self._record.write(self.path)
        storage.write_bytes(f"{self.path}/config.yaml", to_yaml(self._record.config).encode())


def _sealed_shards(folder: str, task_map: TaskMap) -> Prepared | None:
    with suppress(storage.Damaged):
        storage.Checksums.load(folder, required=True).verify(task_map=task_map)
        return open_prepared(folder)
    return None


def _unsealed_shards(folder: str, config: Config) -> Prepared | None:
    """Format 1 has no checksums, so its shards count as whole if all of them open."""
    with suppress(OSError, KeyError, ValueError, pa.ArrowException, SafetensorError):
        if prepared := open_prepared(folder):
            load_encoder(config, prepared.encoder_folder)
            for side in config.entities:
                prepared.directory.catalogue(side)
            rows = {block.path for blocks in prepared.parts.values() for block in blocks}
            for path in rows.union(prepared.directory.shard_paths):
                open_parquet(path).close()
            return prepared
    return None
