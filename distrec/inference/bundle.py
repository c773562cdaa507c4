"""The model bundle: a folder with all that scoring needs. docs/scoring.md describes its files."""

import re
import uuid
import weakref
from contextlib import suppress
from functools import lru_cache
from typing import Any

from distrec import storage
from distrec.config import Config, stored_config
from distrec.data.learnt import LEARNT
from distrec.data.prepared import Prepared
from distrec.errors import InputError
from distrec.inference.factorised import FactorisedModel
from distrec.inference.local_copy import LocalCopy
from distrec.inference.pointwise import PointwiseModel
from distrec.inference.seen import SEEN
from distrec.inference.trained import TrainedModel, reading_bundle
from distrec.inference.weights import TABLES

FORMAT_VERSION = 2
MANIFEST = "model.json"


def write_bundle(config: Config, prepared: Prepared, weights_folder: str, folder: str) -> None:
    """Gather what preparing and the workers wrote. Whatever is in the folder by the end is sealed."""
    if storage.exists(f"{prepared.folder}/{LEARNT}"):  # Shards of format 1 have it in their handover.
        storage.copy(f"{prepared.folder}/{LEARNT}", f"{folder}/{LEARNT}")
    prepared = prepared.final
    storage.Checksums.load(prepared.folder).copy("encoder", f"{folder}/encoder")
    for side in config.entities:
        prepared.directory.catalogue(side).only_listed().save(f"{folder}/catalogue/{side}.arrow")
    own = _kind(config).gather(config, prepared, weights_folder, folder)
    manifest = {
        "format_version": FORMAT_VERSION,
        "stamp": uuid.uuid4().hex,
        **own,
        "config": config.model_dump(exclude=config.unused_keys),
    }
    storage.write_json(f"{folder}/{MANIFEST}", manifest)
    storage.seal(folder)


def load(run: storage.PathLike) -> TrainedModel:
    """The model of a run's folder, or of a `model` folder that was copied out of one."""
    path = storage.absolute(run)
    places = [f"{path}/model", path]
    if storage.is_local(path):
        places += [storage.standing_aside(place) for place in places]
    folder = next((it for it in places if storage.exists(f"{it}/{MANIFEST}")), None)
    if folder is None:
        raise InputError(f"There is no trained model in {path}. Give the `output` of a finished run.")
    manifest, config, stamp = read_manifest(folder)
    copy = (
        None
        if storage.is_local(folder)
        else LocalCopy(folder, stamp, lambda: _check_unchanged(folder, stamp))
    )
    try:
        with reading_bundle(folder):
            sealed = manifest["format_version"] > 1
            checksums = storage.Checksums.load(copy.folder if copy else folder, sealed, origin=folder)
            checksums.verify(name for name in checksums.files if not _is_verified_in_use(name))
            model = _kind(config)(config, manifest, checksums)
    except InputError:
        if copy:
            copy.release()
        raise
    finally:  # Files of two models look like damage, so this has the last word.
        _check_unchanged(folder, stamp)
    model.folder, model.reload = folder, (_load_once, (folder, stamp))
    if copy:
        weakref.finalize(model, copy.release)
    return model


def read_manifest(folder: str) -> tuple[dict[str, Any], Config, str]:
    """All that it says, then its config and its stamp."""
    with reading_bundle(folder):
        manifest = storage.read_json(f"{folder}/{MANIFEST}")
        if manifest["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{folder} has format {manifest['format_version']}, and this distrec reads up to "
                f"{FORMAT_VERSION}. Upgrade distrec."
            )
        return manifest, stored_config(manifest["config"]), manifest["stamp"]


@lru_cache(maxsize=1)
def _load_once(folder: str, stamp: str) -> TrainedModel:
    _check_unchanged(folder, stamp)
    return load(folder)


def _check_unchanged(folder: str, stamp: str) -> None:
    with suppress(FileNotFoundError):
        if storage.read_json(f"{folder}/{MANIFEST}")["stamp"] == stamp:
            return
    raise InputError(f"The model in {folder} was replaced while it was being read. Try again.")


def _is_verified_in_use(name: str) -> bool:
    """The files that can be far larger than what scoring reads of them. Each is opened as a `MappedFile`."""
    return name == SEEN or bool(re.fullmatch(rf"(\w+/)?({TABLES}/\d+|factors)\.npy", name))


def _kind(config: Config) -> type[FactorisedModel] | type[PointwiseModel]:
    return FactorisedModel if config.task == "ranking" else PointwiseModel
