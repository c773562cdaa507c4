"""Telling the files that distrec wrote in a run's folders from those that the user has put among them.

A sealed folder lists its files. The patterns here cover the rest: what format 1 wrote, what is added to a
state after it is sealed, and what a killed run left unsealed.
"""

import os
import re
from contextlib import suppress

from distrec import storage
from distrec.artifacts.paths import IN_JOB

_SIDE = "(user|item)"
_ENCODER = rf"encoder/(fields\.json|codings\.safetensors|{_SIDE}\.arrow)"
_WEIGHTS = rf"(weights|imputation)\.safetensors|{_SIDE}/(weights\.safetensors|factors\.npy)"
_COUNTERS = r"counters/(counters\.json|newest-rows\.safetensors|[0-9a-f]{16}\.npy)"
_SEAL = re.escape(storage.CHECKSUMS)
MODEL_FILES = (
    rf"model\.json|learnt\.safetensors|{_SEAL}|{_ENCODER}|{_WEIGHTS}|({_SIDE}/)?tables/\d+\.npy"
    rf"|catalogue/({_SIDE}|seen)\.arrow|{_COUNTERS}"
)
STATE_FILES = (
    rf"{_SEAL}|replicated\.safetensors|(samplers|calibration)\.json|{_WEIGHTS}"
    rf"|(({_SIDE}-)?tables/\d+/(rows|squares)|{_SIDE}-factors)/\d{{10}}"
)
HANDOVER_FILES = (
    rf"handover\.json|{_SEAL}|(counts|last-runs|learnt|occurrences)\.safetensors|held-out/[\d-]+\.parquet"
    rf"|state/({STATE_FILES})"
)
INPUT_FILES = r"\w+\.\w+-[0-9a-f]{16}\.parquet"
CURVE_FILES = r"events\.out\.tfevents\.\d+\.\d{6}"
SHARD_FILES = (
    rf"(refit/)?(manifest\.json|{_SEAL}|(origins|learnt)\.safetensors|{_ENCODER}|scratch/.*"
    rf"|(train|(valid|test)(-live|-age-\w+)?|earlier-test|directory/pairs)/\d+\.parquet"
    rf"|handover/({HANDOVER_FILES})|directory/(directory\.json|{_SIDE}\.arrow)"
    rf"|pretrained/{_SIDE}/\d+\.safetensors|{_COUNTERS})"
)
STATE_NAME = r"state-\d+-\d+-[0-9a-f]+"
CHECKPOINT_FILES = (
    rf"(trials/\d+/)?(refit/)?((run|latest)\.json|mlflow|ray/.*|{STATE_NAME}/({STATE_FILES}))"
    rf"|trials/(ledger\.json|\d+/prepared/.*)|tensorboard/{CURVE_FILES}|{re.escape(IN_JOB.staged)}/.*"
    rf"|(earlier-)?model/({MODEL_FILES})|handover/({HANDOVER_FILES})"
)
_HALF_WRITTEN = rf"(.*/)?({storage.TEMPORARY_NAME}|\.[\w.-]+\.(json|safetensors)\.[0-9a-f]{{32}})"


def owned_and_other_files(folder: str, pattern: str) -> tuple[list[str], list[str]]:
    """The paths within a folder that distrec wrote, and all others."""
    names = list(storage.files_under(folder))
    known = re.compile(rf"({pattern})({re.escape(storage.PENDING)})?|{_HALF_WRITTEN}")
    owned = set(filter(known.fullmatch, names))
    # Only a list in its proper place counts. One in the user's copy of a model is the user's.
    for name in [name for name in owned if name.rpartition("/")[2] == storage.CHECKSUMS]:
        inside = name.removesuffix(storage.CHECKSUMS)
        with suppress(storage.Damaged):
            listed = storage.Checksums.load(f"{folder}/{inside}".rstrip("/")).files
            owned.update(inside + file for file in listed)
    return [name for name in names if name in owned], [name for name in names if name not in owned]


def remove_owned(folder: str, pattern: str) -> None:
    """Delete what distrec wrote in a folder, and the folder too if that leaves it empty."""
    owned, others = owned_and_other_files(folder, pattern)
    if not (others or storage.is_local(folder)):
        return storage.remove(folder)
    # A list goes last, so that a kill leaves none of its files behind as the user's.
    seals = [name for name in owned if name.rpartition("/")[2] == storage.CHECKSUMS]
    for names in (set(owned).difference(seals), seals):
        storage.remove_files([f"{folder}/{name}" for name in names])
    if storage.is_local(folder):
        for inner, _, _ in os.walk(folder, topdown=False):
            with suppress(OSError):  # This fails unless it is empty.
                os.rmdir(inner)


def replace_owned(source: str, target: str, pattern: str, last: str) -> None:
    """Put a folder in place of distrec's files in another. The name `last` marks a whole one."""
    if not storage.is_local(target):
        storage.remove(f"{target}/{last}")
        remove_owned(target, pattern)
        storage.move(source, target, last=last)
        return
    current = target if os.path.lexists(target) else storage.standing_aside(target)
    for name in owned_and_other_files(current, pattern)[1]:
        if not os.path.lexists(f"{source}/{name}"):
            storage.duplicate(f"{current}/{name}", f"{source}/{name}")
    storage.replace_folder(source, target)
