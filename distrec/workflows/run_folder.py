"""A run's `output` folder, and the rules that keep one run from destroying another."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from typing import Any

from distrec import storage
from distrec.config import Config, to_yaml
from distrec.data.prepared import Prepared, Size
from distrec.data.sources import Sources
from distrec.errors import InputError
from distrec.hashing import seed_of
from distrec.inference.bundle import FORMAT_VERSION, write_bundle
from distrec.training.defaults import resolve

RECORD = "run.json"
_MARK: dict[str, Any] = {"written_by": "distrec"}
# The underscore keeps the shards from being read as input, should the run lie inside the data's folder.
WRITTEN = ("config.yaml", "metrics.json", "model", "checkpoints", "_prepared")


class RunFolder:
    """`run.json` marks the folder as distrec's and names its run. `metrics.json` says that it is done."""

    def __init__(self, config: Config, sources: Sources) -> None:
        self.path, self._config = config.output, config
        self._data_digest = _digest(sources.versions)
        shaping = config.model_dump(include={"task", "data", "user", "item", "context", "crosses"})
        self._prepared_name = _digest(FORMAT_VERSION, sources.versions, shaping, config.model.track_records)
        self.prepared = f"{self.path}/_prepared/{self._prepared_name}"
        self._weights = f"{self.path}/checkpoints/best"

    def finished_metrics(self, overwrite: bool) -> dict[str, Any] | None:
        """This run's metrics if it is done already. Stops if the folder holds anything else."""
        names = storage.names_in(self.path)
        record = self._read_record() if RECORD in names else None
        if record is None:
            for name in {*WRITTEN, RECORD} & set(names):
                raise InputError(f"output: distrec did not write {self.path}/{name}. Give another folder.")
        if overwrite or not record or "config" not in record:
            return None
        finished = "metrics.json" in names
        if change := self._change_since(record, finished):
            raise InputError(
                f"{self.path} holds another run: {change}. Give another output, or --overwrite to replace it."
            )
        return storage.read_json(f"{self.path}/metrics.json") if finished else None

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
            with suppress(OSError):
                storage.remove(self.prepared)
                if fresh:
                    for name in ("_prepared", RECORD):
                        storage.remove(f"{self.path}/{name}")
            raise

    @contextmanager
    def training(self, resolved: Config, prepared: Prepared) -> Iterator[str]:
        """Gives the folder for weights. An earlier finished run stays whole until `finish` replaces it."""
        checkpoints = f"{self.path}/checkpoints"
        storage.remove(checkpoints)
        if not storage.exists(f"{self.path}/metrics.json"):
            self._describe(resolved, prepared)
        try:
            yield self._weights
        except InputError:
            if not storage.exists(f"{self.path}/metrics.json"):  # A corrected config may take its place.
                storage.write_json(f"{self.path}/{RECORD}", _MARK)
            raise
        finally:
            with suppress(OSError):
                storage.remove(checkpoints)

    def finish(self, resolved: Config, prepared: Prepared, metrics: dict[str, Any]) -> None:
        staged = f"{self.path}/checkpoints/model"
        write_bundle(resolved, prepared, self._weights, staged)
        for name in ("metrics.json", "model"):
            storage.remove(f"{self.path}/{name}")
        self._describe(resolved, prepared)
        storage.move(staged, f"{self.path}/model")
        storage.write_json(f"{self.path}/metrics.json", metrics)
        for name in set(storage.names_in(f"{self.path}/_prepared")) - {self._prepared_name}:
            storage.remove(f"{self.path}/_prepared/{name}")

    def _describe(self, resolved: Config, prepared: Prepared) -> None:
        record = {"data": self._data_digest, "size": asdict(prepared.size), "config": resolved.model_dump()}
        storage.write_json(f"{self.path}/{RECORD}", _MARK | record)
        storage.write_bytes(f"{self.path}/config.yaml", to_yaml(resolved).encode())

    def _read_record(self) -> dict[str, Any] | None:
        with suppress(ValueError):
            record = storage.read_json(f"{self.path}/{RECORD}")
            if isinstance(record, dict) and _MARK.items() <= record.items():
                return record
        return None

    def _change_since(self, record: dict[str, Any], finished: bool) -> str | None:
        # A run may be moved, and an unfinished one may go on with other workers.
        ignored = {"output"} if finished else {"output", "cluster"}
        before = _flat(Config.model_validate(record["config"]).model_dump(exclude=ignored))
        now = _flat(resolve(self._config, Size(**record["size"])).model_dump(exclude=ignored))
        for key in now | before:
            if before.get(key) != now.get(key):
                return f"its {key} is {before.get(key)}, not {now.get(key)}"
        return None if record["data"] == self._data_digest else "the data files have changed since"


def _digest(*content: Any) -> str:
    return f"{seed_of(repr(content)):016x}"


def _flat(settings: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        flat |= _flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat
