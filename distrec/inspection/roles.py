"""Which files are the log, which are side tables, and the shortest paths that name them."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from glob import has_magic

from distrec import storage
from distrec.config import Config
from distrec.data.dialect import Dialect
from distrec.data.files import File, require_columns
from distrec.data.sources import id_columns, target_columns
from distrec.data.text import ANY_SEPARATOR
from distrec.errors import InputError
from distrec.inspection.problems import Problems, readable_files

PART_NAMES = {"train": {"train", "training"}, "valid": {"valid", "val", "validation"}, "test": {"test"}}
MOST_NEIGHBOURS = 50


@dataclass(frozen=True)
class Roles:
    given: str
    listed: list[str]
    parts: dict[str, list[File]]
    tables: dict[str, list[list[File]]]
    """By side, the files of each table that has only that side's ID."""
    unused: list[File]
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
        stems += [f"{folder}/{it}" for it in (re.split(r"\d", start)[0], start) if len(paths) > 1]
        shorter = [(it, it[:-1] if it.endswith("/") else f"{it}*") for it in stems]
        for prefix, path in shorter if not has_magic(self.given) else ():
            taken = any(it.startswith(prefix) for it in others) or any(prefix in it for it in self.unreadable)
            if not taken and (prefix.endswith("/") or not has_magic(prefix)):
                return [path]
        return paths


def find_roles(config: Config, dialect: Dialect) -> Roles:
    given, problems = config.data.train[0], Problems()
    files = readable_files([given], dialect, problems)
    needed = id_columns(config) + target_columns(config)
    log = [file for file in files if all(map(file.has, needed))]
    if not log:
        for message in problems.messages:
            raise InputError(message)
        require_columns([max(files, key=lambda file: _likeness(file, needed))], needed)
    parts, tables = _by_part(log, given), side_tables_among(files, config)
    groups = [*parts.values(), *tables["user"], *tables["item"]]
    used = {file.path for group in groups for file in group}
    unused = [file for file in files if file.path not in used]
    return Roles(given, [file.path for file in files], parts, tables, unused, problems.messages)


def side_tables_among(files: Iterable[File], config: Config) -> dict[str, list[list[File]]]:
    """Files with the same columns are parts of one table."""
    tables: dict[str, dict[frozenset[str], list[File]]] = {"user": {}, "item": {}}
    for file in files:
        sides = [side for side, entity in config.entities.items() if file.has(entity.id)]
        if len(sides) == 1 and len(file.columns) > 1:
            tables[sides[0]].setdefault(frozenset(file.columns), []).append(file)
    return {side: list(found.values()) for side, found in tables.items()}


def neighbours(config: Config, dialect: Dialect) -> list[File]:
    """The readable files beside the log, unless there are so many that it is no data set's own folder."""
    folder = config.data.train[0].rsplit("/", 1)[0]
    try:
        names = storage.names_in(folder) if not has_magic(folder) and folder != "s3:/" else []
        paths = [f"{folder}/{name}" for name in names if len(names) <= MOST_NEIGHBOURS]
        return readable_files(list(filter(storage.is_file, paths)), dialect, Problems())
    except (InputError, OSError):  # The user may be allowed to read nothing but the log.
        return []


def _likeness(file: File, needed: list[str]) -> int:
    """How many of the columns it has, or would have with another separator."""
    cells = {it.strip('" ') for name in file.columns for it in re.split(ANY_SEPARATOR, name)}
    return sum(file.has(name) or name in cells for name in needed)


def _by_part(log: list[File], given: str) -> dict[str, list[File]]:
    """Files or folders called train, valid and test keep those roles."""
    parts: dict[str, list[File]] = {}
    for file in log:
        steps = set(file.path.lower().split("/")) - set(given.lower().split("/"))
        stems = {step.partition(".")[0].rpartition("=")[2] for step in steps}
        for part in [part for part, names in PART_NAMES.items() if names & stems][:1]:
            parts.setdefault(part, []).append(file)
    return {part: parts[part] for part in PART_NAMES if part in parts} if "train" in parts else {"train": log}
