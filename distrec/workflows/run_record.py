"""A `run.json`, which says what config and files a run is of, and the digests that identify them."""

import os
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatch
from typing import Any, Self

from distrec import storage
from distrec.artifacts.paths import PREPARED_VERSION, JobPaths, RunPaths
from distrec.config import Config, Key, flattened, stored_config
from distrec.config.section import is_under
from distrec.hashing import seed_of
from distrec.parallel import MapFn
from distrec.prepare.sources import Sources
from distrec.readers.files import File, reading
from distrec.shards.prepared import Size
from distrec.tasks.settings import resolve, settings_with

MARK: dict[str, Any] = {"written_by": "distrec"}
_SHAPING_IN_FORMAT_1 = ("task", "data", "user", "item", "context", "crosses")


class Inputs:
    """Tells whether the files are those of a record.

    A file whose stamp is the same is unchanged. Copying it or changing its owner also gives it a new stamp,
    so then its content decides.
    """

    def __init__(self, sources: Sources) -> None:
        self.sources = sources
        self.versions = digest(sources.versions)
        self.stamps = digest([(file.path, file.stamp) for file in sources.files])
        self._contents = ""

    def contents(self, map_fn: MapFn | None = None) -> str:
        """On S3, a file's version follows from its content already."""
        if not self._contents:
            sizes = {file.path: file.size for file in self.sources.files if storage.is_local(file.path)}
            with reading("the data files"):
                checksums = storage.checksums_of(sizes, map_fn)
            self._contents = digest([checksum.digests for checksum in checksums])
        return self._contents


@dataclass(frozen=True)
class RunRecord:
    saved: dict[str, Any]

    @classmethod
    def read(cls, folder: RunPaths | JobPaths) -> Self | None:
        with suppress(ValueError, FileNotFoundError, NotADirectoryError, IsADirectoryError):
            saved = storage.read_json(folder.record)
            if isinstance(saved, dict) and MARK.items() <= saved.items():
                return cls(saved)
        return None

    @classmethod
    def of(cls, resolved: Config, size: dict[str, Any], inputs: Inputs, shards: str) -> Self:
        files = {"data": inputs.versions, "stamps": inputs.stamps, "contents": inputs.contents()}
        prepared = {"shards": shards, "prepared_version": PREPARED_VERSION, "size": size}
        return cls(MARK | files | prepared | {"config": resolved.model_dump(), "diverged": False})

    def write(self, folder: RunPaths | JobPaths) -> None:
        storage.write_json(folder.record, self.saved)

    def updated(self, **changes: Any) -> Self:
        return type(self)(self.saved | changes)

    @property
    def names_a_run(self) -> bool:
        """Until its shards are prepared, a record only marks the folder as distrec's."""
        return "config" in self.saved

    @property
    def is_of_sweep(self) -> bool:
        return bool(self.saved.get("config", {}).get("tune"))

    @property
    def is_format_1(self) -> bool:
        """Such a record has no stamps, and its shards have no checksums."""
        return "stamps" not in self.saved

    @property
    def can_prepare_again(self) -> bool:
        """Whether this version would prepare the same shards."""
        return self.saved.get("prepared_version") == PREPARED_VERSION

    @property
    def config(self) -> Config:
        return stored_config(self.saved["config"])

    @property
    def size(self) -> Size:
        return Size(**self.saved["size"])

    def resolve(self, config: Config) -> Config:
        """With the defaults that this run was given."""
        return resolve(config, self.size, self.config.on_gpus)

    def going_on_with(self, resolved: Config) -> Self:
        """With the settings that a resumed run may change. Keys that are newer than the record stay out."""
        return self.updated(config=_with_keys_of(self.saved["config"], resolved.model_dump()))

    def shards_name(self, sources: Sources) -> str:
        """Their folder in `_prepared`. Format 1 does not store it, so it is worked out as it was then."""
        if not self.is_format_1:
            return self.saved["shards"]
        config = self.saved["config"]
        shaping = {key: value for key, value in config.items() if key in _SHAPING_IN_FORMAT_1}
        more = config["model"]["track_records"], config["train"]["forget_after"]
        return digest(1, self._format_1_versions(sources), shaping, *more)

    def change(self, config: Config, given: Config | None, inputs: Inputs, finished: bool) -> str | None:
        """How a run differs from this one. A key that is newer than the record counts only if it is given."""
        flags = Key.INCIDENTAL if finished else Key.INCIDENTAL | Key.FREE_ON_RESUMING
        ignored = Config.keys_with(flags | Key.FREE_AFTER_DIVERGING if self.saved["diverged"] else flags)
        stored, resolved = self.config, self.resolve(config)
        # Format 1 lists every model's keys.
        foreign = set(stored.model.model_extra or ()) - set(resolved.model.model_extra or ())
        before = flattened(stored.model_dump(exclude={"model": foreign}))
        after = flattened(resolved.model_dump())
        asked = flattened(given.model_dump(exclude_unset=True)) if given else {}
        newer = before.keys() - flattened(self.saved["config"]).keys() - asked.keys()
        for key in after | before:
            if before.get(key) != after.get(key) and not is_under(key, ignored) and key not in newer:
                return f"its {key} is {before.get(key)}, not {after.get(key)}"
        return None if self._is_of(inputs) else "the data files have changed since"

    def _is_of(self, inputs: Inputs) -> bool:
        if self.is_format_1:
            return self.saved["data"] == digest(self._format_1_versions(inputs.sources))
        return self.saved["data"] == inputs.versions and (
            self.saved["stamps"] == inputs.stamps or self.saved["contents"] == inputs.contents()
        )

    def _format_1_versions(self, sources: Sources) -> list[tuple[str, str]]:
        """Format 1 took the files of each of a key's paths in the order of their names' characters."""
        config = self.saved["config"]
        groups = [(config["data"].get(part), files) for part, files in sources.parts.items()]
        groups += [(config[side]["table"], files) for side, files in sources.side_tables.items()]
        groups += [(config[side]["vectors"], files) for side, files in sources.vectors.items()]
        ordered = [file for paths, files in groups for file in _by_path_and_name(files, paths or [])]
        return [(file.path, file.version) for file in ordered] + sources.versions[len(ordered) :]


def changed_since(sources: Sources, path: str) -> bool:
    """Whether a local input was touched after a local file was written."""
    inputs = [file.path for file in sources.files if storage.is_local(file.path)]
    return storage.is_local(path) and any(os.path.getctime(file) > os.path.getmtime(path) for file in inputs)


def shaping_digest(config: Config, sources: Sources) -> str:
    """Names all that the shards depend on, but for whether they include a refit."""
    shaping, files = settings_with(config, Key.SHAPES_DATA), Inputs(sources)
    return digest(PREPARED_VERSION, files.versions, files.stamps, shaping)


def digest(*content: Any) -> str:
    return f"{seed_of(repr(content)):016x}"


def _by_path_and_name(files: list[File], paths: list[str]) -> list[File]:
    def place(file: File) -> tuple[int, str]:
        name = f"{file.path}/"
        matches = (name.startswith(f"{path}/") or fnmatch(name, f"{path}/*") for path in paths)
        return next((index for index, matched in enumerate(matches) if matched), 0), file.path

    return sorted(files, key=place)


def _with_keys_of(model: Any, settings: Any) -> Any:
    if not (isinstance(model, dict) and isinstance(settings, dict)):
        return settings
    return {key: _with_keys_of(value, settings[key]) for key, value in model.items() if key in settings}
