"""A run's `output` folder, and the rules that keep one run from destroying another."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from typing import Any

import pyarrow as pa
from safetensors import SafetensorError

from distrec import storage
from distrec.artifacts import owned_files
from distrec.artifacts.encoder import load_encoder
from distrec.artifacts.owned_files import owned_and_other_files, remove_owned, replace_owned
from distrec.artifacts.paths import IN_BUNDLE, IN_JOB, IN_RUN, CurvePaths, PreparedPaths, RunPaths
from distrec.config import Config, to_yaml
from distrec.errors import Diverged, InputError
from distrec.parallel import MapFn
from distrec.prepare.sources import Sources
from distrec.readers.parquet import open_parquet
from distrec.shards.prepared import Prepared, open_prepared
from distrec.tasks.base import task_of
from distrec.tasks.pipeline import last_job, write_bundle
from distrec.training.checkpoints import Job
from distrec.workflows.run_record import MARK, Inputs, RunRecord, changed_since, digest, shaping_digest

Prepare = Callable[[str], Prepared]
"""Prepares shards in the folder that it is given."""


class RunFolder:
    """`run.json` marks the folder as distrec's and names its run. `metrics.json` says that it is done.

    `checkpoints` has a `run.json` of its own: with --overwrite, it belongs to the run that is to come.
    """

    def __init__(
        self, config: Config, sources: Sources, lease: storage.Lease, given: Config | None = None
    ) -> None:
        """`given` is the config before any defaults were filled in."""
        self.path, self._config, self._given, self._lease = RunPaths(config.output), config, given, lease
        self._inputs = Inputs(sources)
        shaping = shaping_digest(config, sources)
        self._shards_name = digest(shaping, config.train.refit, config.train.accept_drift)
        self._resumed: RunRecord | None = None
        """That of the checkpoints, if this run goes on from them."""

    @property
    def prepared(self) -> PreparedPaths:
        return self.path.prepared(self._shards_name)

    @property
    def curves(self) -> CurvePaths:
        return (self.path.checkpoints if self._has_finished_run() else self.path).curves

    def finished_metrics(self, overwrite: bool) -> dict[str, Any] | None:
        """This run's metrics if it is done already. Stops if the folder holds anything else."""
        names, record = storage.names_in(self.path), RunRecord.read(self.path)
        at_risk = {*IN_RUN.results, IN_RUN.all_prepared} if record is None else set()
        if self._config.tune and not (record and record.is_of_sweep):
            at_risk |= set(IN_RUN.sweep_results)
        for name in sorted(at_risk & set(names)):
            raise InputError(f"output: distrec did not write {self.path.entry(name)}. Give another folder.")
        if overwrite or not record or not record.names_a_run:
            return None
        finished = IN_RUN.metrics in names
        if change := record.change(self._config, self._given, self._inputs, finished):
            raise InputError(
                f"{self.path} holds another run: {change}. Give another output, or --overwrite to replace it."
            )
        return storage.read_json(self.path.metrics) if finished else None

    def clear_up(self) -> None:
        """A finished run may have been killed before it had done so."""
        if RunRecord.read(self.path.checkpoints) == RunRecord.read(self.path):
            self._remove_checkpoints()

    def shards(self, prepare: Prepare, map_fn: MapFn, overwrite: bool) -> Prepared:
        """Those that the checkpoints were trained on, or any others that are this run's and whole."""
        self._inputs.contents(map_fn)  # Before they are prepared, so that any later change shows.
        record = self._resumable_record(overwrite)
        if record and (prepared := self._shards_of(record, map_fn, overwrite)):
            self._resumed, self._shards_name = record, record.shards_name(self._inputs.sources)
            return prepared
        prepared = _sealed_shards(self.prepared, map_fn) or self._prepare(prepare, map_fn)
        if record and record.can_prepare_again:
            self._resumed = record.updated(shards=self._shards_name)
        return prepared

    def _prepare(self, prepare: Prepare, map_fn: MapFn) -> Prepared:
        """If it fails, everything is left as it was."""
        folder, fresh = self.prepared, not storage.exists(self.path.record)
        try:
            if fresh:
                RunRecord(MARK).write(self.path)
        except OSError as error:
            raise InputError(f"output: cannot write to {self.path}: {error}") from None
        remove_owned(folder, owned_files.SHARD_FILES)
        kept = storage.files_under(folder)
        try:
            prepared = prepare(folder)
            storage.seal(folder, map_fn, but=kept)
            return prepared
        except BaseException:
            with suppress(OSError, InputError):
                self._lease.confirm()
                if kept:
                    remove_owned(folder, owned_files.SHARD_FILES)
                else:
                    storage.remove(folder)
                if fresh:
                    storage.remove(self.path.all_prepared)
                    storage.remove(self.path.record)
            raise

    @contextmanager
    def training(self, resolved: Config, prepared: Prepared) -> Iterator[Job]:
        """The job, with its checkpoints if it has any. The run that it replaces stays whole meanwhile.

        A job that an earlier version began has that version's behaviour for the keys that are newer.
        """
        self._lease.confirm()
        if self._resumed:
            self._record = self._resumed.going_on_with(self._resumed.resolve(self._config))
            resolved = self._record.config
        else:
            self._remove_checkpoints()
            remove_owned(self.curves, owned_files.CURVE_FILES)
            self._record = RunRecord.of(resolved, asdict(prepared.size), self._inputs, self._shards_name)
        self._begin()
        try:
            yield Job(resolved, prepared, self.path.checkpoints, self._lease)
        except InputError as error:
            with suppress(OSError, InputError):
                self._lease.confirm()
                if self._has_checkpoint():
                    self._begin(diverged=isinstance(error, Diverged))
                else:
                    self._remove_checkpoints()
                    if not self._has_finished_run():  # A corrected config may take its place.
                        RunRecord(MARK).write(self.path)
            raise

    def finish(self, job: Job, metrics: dict[str, Any], files: dict[str, bytes]) -> None:
        """Put the job's model in place of any earlier one, and clear the checkpoints away.

        In a sweep, `job` is the winning trial's. Without `metrics.json` a run cannot be warm-started, so
        that file is away for as long as the model and the handover could be of different runs.
        """
        staged, curves, (last, position) = self.path.checkpoints.staged, self.curves, last_job(job)
        assert position
        self._lease.confirm()
        storage.remove(staged)
        write_bundle(job, last.folder.state(position.best), staged.model)
        has_handover = task_of(job.config).save_warm_start_state(last, position, staged.handover)
        storage.flush_to_disk(staged)
        self._lease.confirm()
        replaced = RunRecord.read(self.path)
        storage.remove(self.path.metrics)
        for path in self.path.sweep_results if replaced and replaced.is_of_sweep else ():
            storage.remove(path)
        self._describe()
        replace_owned(staged.model, self.path.model, owned_files.MODEL_FILES, last=IN_BUNDLE.manifest)
        if has_handover:
            replace_owned(staged.handover, self.path.handover, owned_files.HANDOVER_FILES, storage.CHECKSUMS)
        else:
            remove_owned(self.path.handover, owned_files.HANDOVER_FILES)
        storage.remove(staged)
        if curves != self.curves:
            remove_owned(self.curves, owned_files.CURVE_FILES)
            for name in owned_and_other_files(curves, owned_files.CURVE_FILES)[0]:
                storage.copy(curves.entry(name), self.curves.entry(name))
        for path, content in files.items():
            storage.write_bytes(path, content)
        storage.write_json(self.path.metrics, metrics)
        self._remove_checkpoints()
        storage.clear_abandoned(self.path)
        self._remove_unused_inputs()
        for name in storage.names_in(self.path.all_prepared):
            if name != self._shards_name and re.fullmatch("[0-9a-f]{16}", name):
                remove_owned(self.path.prepared(name), owned_files.SHARD_FILES)

    def _resumable_record(self, overwrite: bool) -> RunRecord | None:
        record = RunRecord.read(self.path.checkpoints)
        if not record or (overwrite and record.saved["diverged"]):
            return None
        if not (record.can_prepare_again or self._has_checkpoint()):  # Older shards would gain nothing.
            return None
        return None if record.change(self._config, self._given, self._inputs, finished=False) else record

    def _shards_of(self, record: RunRecord, map_fn: MapFn, overwrite: bool) -> Prepared | None:
        folder = self.path.prepared(record.shards_name(self._inputs.sources))
        if not record.is_format_1:
            return _sealed_shards(folder, map_fn)
        prepared = _unsealed_shards(folder, record.config)
        stale = prepared and overwrite and changed_since(self._inputs.sources, folder.manifest)
        return None if stale else prepared

    def _remove_checkpoints(self) -> None:
        storage.remove(self.path.checkpoints.latest)
        remove_owned(self.path.checkpoints, owned_files.CHECKPOINT_FILES)

    def _remove_unused_inputs(self) -> None:
        folder, used = self.path.inputs, {file.path for file in self._inputs.sources.files}
        stored = {folder.entry(name) for name in owned_and_other_files(folder, owned_files.INPUT_FILES)[0]}
        storage.remove_files(sorted(stored - used))

    def _has_checkpoint(self) -> bool:
        return bool({IN_JOB.latest, IN_JOB.trials} & set(storage.names_in(self.path.checkpoints)))

    def _has_finished_run(self) -> bool:
        return storage.exists(self.path.metrics)

    def _begin(self, diverged: bool = False) -> None:
        self._record = self._record.updated(diverged=diverged)
        self._record.write(self.path.checkpoints)
        if not self._has_finished_run():
            self._describe()

    def _describe(self) -> None:
        self._record.write(self.path)
        storage.write_bytes(self.path.config, to_yaml(self._record.config).encode())


def _sealed_shards(folder: PreparedPaths, map_fn: MapFn) -> Prepared | None:
    with suppress(storage.Damaged):
        storage.Checksums.load(folder, required=True).verify(map_fn=map_fn)
        return open_prepared(folder)
    return None


def _unsealed_shards(folder: PreparedPaths, config: Config) -> Prepared | None:
    """Format 1 has no checksums, so its shards count as whole if all of them open."""
    with suppress(OSError, KeyError, ValueError, pa.ArrowException, SafetensorError):
        if prepared := open_prepared(folder):
            load_encoder(config, prepared.folder.encoder)
            for side in config.entities:
                prepared.interactions.catalogue(side)
            rows = {block.path for blocks in prepared.parts.values() for block in blocks}
            for path in rows.union(prepared.interactions.shard_paths):
                open_parquet(path).close()
            return prepared
    return None
