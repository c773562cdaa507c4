"""From a run's folder to its trained model."""

import weakref
from functools import lru_cache, partial

from distrec import storage
from distrec.artifacts import bundle
from distrec.errors import InputError
from distrec.inference.model import TrainedModel
from distrec.tasks.base import task_of


def load(run: storage.PathLike) -> TrainedModel:
    """The model of a run's folder, or of a `model` folder that was copied out of one."""
    folder = bundle.find_bundle(storage.absolute(run))
    manifest, config, stamp = bundle.read_manifest(folder)
    check_unchanged = partial(bundle.check_unchanged, folder, stamp)
    copy = None if storage.is_local(folder) else bundle.LocalCopy(folder, stamp, check_unchanged)
    try:
        with bundle.reading_bundle(folder):
            checksums = bundle.verified_checksums(copy.folder if copy else folder, manifest, folder)
            model = task_of(config).trained_model(config, manifest, checksums)
    except InputError:
        if copy:
            copy.release()
        raise
    finally:  # Files of two models look like damage, so this has the last word.
        check_unchanged()
    model.folder, model.reload = folder, (_load_once, (folder, stamp))
    if copy:
        weakref.finalize(model, copy.release)
    return model


@lru_cache(maxsize=1)
def _load_once(folder: str, stamp: str) -> TrainedModel:
    bundle.check_unchanged(folder, stamp)
    return load(folder)
