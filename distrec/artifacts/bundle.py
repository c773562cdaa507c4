"""Finding, verifying, sealing and caching a bundle: the folder that scoring needs (see docs/scoring.md)."""

import fcntl
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from distrec import storage
from distrec.artifacts.paths import BUNDLE_VERSION, IN_BUNDLE, BundlePaths, RunPaths
from distrec.config import Config, stored_config
from distrec.errors import InputError
from distrec.hashing import seed_of


def read_manifest(folder: str) -> tuple[dict[str, Any], Config, str]:
    """The whole manifest, and then its config and its stamp."""
    with reading_bundle(folder):
        manifest = storage.read_json(BundlePaths(folder).manifest)
        if manifest["format_version"] > BUNDLE_VERSION:
            raise InputError(
                f"{folder} has format {manifest['format_version']}, and this distrec reads up to "
                f"{BUNDLE_VERSION}. Upgrade distrec."
            )
        return manifest, stored_config(manifest["config"]), manifest["stamp"]


def check_unchanged(folder: str, stamp: str) -> None:
    with suppress(FileNotFoundError):
        if storage.read_json(BundlePaths(folder).manifest)["stamp"] == stamp:
            return
    raise InputError(f"The model in {folder} was replaced while it was being read. Try again.")


@contextmanager
def reading_bundle(folder: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, EOFError, KeyError, TypeError, ValueError, SafetensorError) as error:
        raise InputError(f"The model in {folder} is damaged or partly copied: {error}") from None


def find_bundle(path: str) -> BundlePaths:
    """In a run's folder, or a `model` folder that was copied out of one."""
    places = [RunPaths(path).model, BundlePaths(path)]
    if storage.is_local(path):
        places += [BundlePaths(storage.standing_aside(place)) for place in places]
    for place in places:
        if storage.exists(place.manifest):
            return place
    raise InputError(f"There is no trained model in {path}. Give the `output` of a finished run.")


def verified_checksums(folder: str, manifest: dict[str, Any], origin: str) -> storage.Checksums:
    """Format 1 has none. `origin` is where a local copy came from."""
    checksums = storage.Checksums.load(folder, manifest["format_version"] > 1, origin=origin)
    checksums.verify(name for name in checksums.files if not _is_verified_in_use(name))
    return checksums


def seal_bundle(folder: BundlePaths, config: Config, described: dict[str, Any]) -> None:
    """Write the manifest, with what the task has `described`, and the checksums of all in the folder."""
    manifest = {"format_version": BUNDLE_VERSION, "stamp": uuid.uuid4().hex, **described}
    storage.write_json(folder.manifest, manifest | {"config": config.model_dump(exclude=config.unused_keys)})
    storage.seal(folder)


class LocalCopy:
    """A bundle from S3 on the local disk, where its tables can be mapped. A machine's processes share one.

    Each holds a shared lock, which ends with it. A copy that nobody holds is deleted.
    """

    def __init__(self, source: str, stamp: str, verify: Callable[[], None]) -> None:
        self._cache = Path(tempfile.gettempdir(), f"distrec-models-{os.getuid()}")
        self._cache.mkdir(mode=0o700, exist_ok=True)
        if self._cache.lstat().st_uid != os.getuid():
            raise InputError(f"{self._cache} belongs to another user. Set TMPDIR to a folder of your own.")
        self.folder = str(self._cache / f"{seed_of(source, stamp):016x}")
        with _Lock(self._cache, fcntl.LOCK_EX):
            self._delete_unused(spare=self.folder)
            if not os.path.exists(self.folder):
                storage.copy(source, f"{self.folder}.partial")
                verify()
                os.rename(f"{self.folder}.partial", self.folder)
            self._hold = _Lock(self.folder, fcntl.LOCK_SH)

    def release(self) -> None:
        self._hold.__exit__()
        with suppress(OSError), _Lock(self._cache, fcntl.LOCK_EX | fcntl.LOCK_NB):
            self._delete_unused()

    def _delete_unused(self, spare: str = "") -> None:
        for copy in self._cache.iterdir():
            with suppress(BlockingIOError), _Lock(copy, fcntl.LOCK_EX | fcntl.LOCK_NB):
                if str(copy) != spare:
                    shutil.rmtree(copy)


def _is_verified_in_use(name: str) -> bool:
    """The files that can be far larger than what scoring reads of them. Each is opened as a `MappedFile`."""
    return name == IN_BUNDLE.seen or bool(re.fullmatch(r"(\w+/)?(tables/\d+|factors)\.npy", name))


class _Lock:
    def __init__(self, folder: storage.PathLike, how: int) -> None:
        self._handle = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(self._handle, how)
        except OSError:
            os.close(self._handle)
            raise

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: object) -> None:
        os.close(self._handle)
