"""Which files are the log, which are side tables, and the shortest paths that name them."""

import operator
import os
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from glob import has_magic

from distrec import storage
from distrec.config import Config
from distrec.config.schema import id_columns, target_columns
from distrec.errors import InputError
from distrec.inspection.names import words_of
from distrec.inspection.sample import Problems, readable_files
from distrec.readers.files import File, require_columns
from distrec.readers.formats import Dialect
from distrec.readers.text import ANY_SEPARATOR

PART_NAMES = {
    "train": "train training trainset traindata",
    "valid": "valid val validation validate validset valset dev devset eval",
    "test": "test testing testset testdata holdout",
}
MAX_NEIGHBOURS = 50


@dataclass(frozen=True)
class Roles:
    given: str
    listed: list[str]
    parts: dict[str, list[File]]
    others: list[list[File]]
    """The files that are not the log's, by table."""
    unused: list[File]
    """Files of the log that have no part."""
    unreadable: list[str]

    def paths_of(self, files: list[File]) -> list[str]:
        """A folder or a pattern where one stands for just these files, so that it takes in later ones."""
        paths = [file.path for file in files]
        others = set(self.listed) - set(paths)
        if not (others or self.unreadable):
            return [self.given]
        common = os.path.commonprefix(paths)  # noqa: RUF071
        folder, start = common.rsplit("/", 1)
        # Later files have other numbers and Hive values, so a pattern ends before those if it can.
        hive = common.find("=", len(self.given))
        stems = [common[: common.rfind("/", 0, hive) + 1], common[: hive + 1]] if hive >= 0 else []
        stems += [f"{folder}/"]
        stems += [f"{folder}/{stem}" for stem in (re.split(r"\d", start)[0], start) if len(paths) > 1]
        shorter = [(stem, stem[:-1] if stem.endswith("/") else f"{stem}*") for stem in stems]
        for prefix, path in shorter if not has_magic(self.given) else ():
            taken = any(other.startswith(prefix) for other in others)
            taken = taken or any(prefix in message for message in self.unreadable)
            if not taken and (prefix.endswith("/") or not has_magic(prefix)):
                return [path]
        return paths


def find_roles(config: Config, dialect: Dialect) -> Roles:
    given, problems = config.data.train[0], Problems()
    files = readable_files([given], dialect, problems)
    needed = id_columns(config) + target_columns(config)
    log = [file for file in files if all(map(file.has, needed))]
    if not log:
        _refuse(files, needed, problems.messages)
    parts = _by_part(log)
    used = {file.path for group in parts.values() for file in group}
    others = by_table(file for file in files if not all(map(file.has, needed)))
    unused = [file for file in log if file.path not in used]
    return Roles(given, [file.path for file in files], parts, others, unused, problems.messages)


def by_table(files: Iterable[File]) -> list[list[File]]:
    """Files with the same columns are parts of one table."""
    tables: dict[frozenset[str], list[File]] = {}
    for file in files:
        tables.setdefault(frozenset(file.columns), []).append(file)
    return list(tables.values())


def part_names(paths: list[str]) -> list[str | None]:
    """The part that each path names. Words that all the paths have, as in ab_test/, name none."""
    parts = {word: part for part, words in PART_NAMES.items() for word in words.split()}
    named = [Counter(parts[word] for word in words_of(path) if word in parts) for path in paths]
    common = reduce(operator.and_, named)
    return [next(iter(counts - common), None) for counts in named]


def neighbours(config: Config, dialect: Dialect) -> list[File]:
    """The readable files beside the log, unless there are so many that it is no data set's own folder."""
    folder = config.data.train[0].rsplit("/", 1)[0]
    try:
        names = storage.names_in(folder) if not has_magic(folder) and folder != "s3:/" else []
        paths = [f"{folder}/{name}" for name in names if len(names) <= MAX_NEIGHBOURS]
        return readable_files(list(filter(storage.is_file, paths)), dialect, Problems())
    except (InputError, OSError):  # The user may be allowed to read nothing but the log.
        return []


def _refuse(files: list[File], needed: list[str], unreadable: list[str]) -> None:
    """No file is the log. The message is about the one that was most likely meant as it."""
    likeliest = max(files, key=lambda file: _likeness(file, needed), default=None)
    # A side table has one of the columns, and then the log may well be what could not be read.
    if likeliest is None or (unreadable and _likeness(likeliest, needed) < min(len(needed), 2)):
        raise InputError(unreadable[0])
    require_columns([likeliest], needed)


def _likeness(file: File, needed: list[str]) -> int:
    """How many of the columns it has, or would have with another separator."""
    cells = {cell.strip('" ') for name in file.columns for cell in re.split(ANY_SEPARATOR, name)}
    return sum(file.has(name) or name in cells for name in needed)


def _by_part(log: list[File]) -> dict[str, list[File]]:
    """Files or folders with train, valid and test in their names keep those roles."""
    named = part_names([file.path for file in log])
    if "train" not in named:
        return {"train": log}
    pairs = list(zip(log, named, strict=True))
    return {part: [file for file, name in pairs if name == part] for part in PART_NAMES if part in named}
