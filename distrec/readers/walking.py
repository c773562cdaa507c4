"""Walking a folder or a glob. Unlike fsspec's, this walk follows links, and stops where it cannot read."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from glob import has_magic
from pathlib import PurePath
from typing import Any, Self

from fsspec.utils import glob_translate

from distrec import storage
from distrec.errors import InputError

Info = dict[str, Any]
"""What a filesystem says of a file."""


@dataclass(frozen=True)
class Selection:
    """A path, as the part before any wildcard and the names from there on."""

    base: str
    steps: tuple[str, ...] = ()

    @classmethod
    def of_glob(cls, path: str) -> Self:
        names = path.split("/")
        first = next((place for place, name in enumerate(names) if has_magic(name)), len(names))
        if any("**" in name and name != "**" for name in names):
            raise InputError(f"{path}: ** must stand alone between slashes, as in logs/**/*.parquet.")
        return cls("/".join(names[:first]) or "/", tuple(names[first:]))

    def takes(self, path: str) -> bool:
        """Whether the file, or a folder above it, is selected."""
        names = path[len(self.base) :].strip("/").split("/")
        return bool(self._pattern.match(path)) and not any(map(self._hides, names))

    def walk(self) -> dict[str, Info]:
        """All that lies in the folders on the way, whether it is selected or not."""
        return dict(self._walk(self.base, self.steps))

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        glob = "/".join(self.steps)
        below = f"/(?:{glob_translate(glob)}|{glob_translate(f'{glob}/**')})" if glob else r"(?:/|\Z)"
        return re.compile(re.escape(self.base.rstrip("/")) + below)

    def _hides(self, name: str) -> bool:
        """As Spark and Hive hide their own, such as _SUCCESS and _temporary/, unless a glob asks for them."""
        hidden = name.startswith(".") or (name.startswith("_") and "=" not in name) or name == "lost+found"
        return hidden and not any(step[:1] == name[0] and fnmatchcase(name, step) for step in self.steps)

    def _walk(self, folder: str, steps: tuple[str, ...]) -> Iterator[tuple[str, Info]]:
        disk, scheme = storage.filesystem(folder), storage.scheme_of(folder)
        to_any_depth = not steps or steps[0] == "**"
        if scheme and to_any_depth:
            yield from ((scheme + name, info) for name, info in disk.find(folder, detail=True).items())
            return
        for info in disk.ls(folder, detail=True):
            path = scheme + info["name"].rstrip("/")
            name = path.rpartition("/")[2]
            if path == folder:  # On S3, the empty object that marks a folder.
                continue
            if self._hides(name) or not (to_any_depth or fnmatchcase(name, steps[0])):
                yield path, info
                continue
            yield path, (target := _followed(path, info))
            if target["type"] == "directory" and not (info.get("islink") and _leads_back(path)):
                yield from self._walk(path, steps if to_any_depth else steps[1:])


def info_of(path: str) -> Info:
    """Of a link's target, whose changes are the ones that matter."""
    return storage.filesystem(path).info(real_path(path))


def real_path(path: str) -> str:
    return os.path.realpath(path) if storage.is_local(path) else path


def _followed(path: str, info: Info) -> Info:
    """A broken link keeps a size, so that reading it stops the run."""
    if not info.get("islink"):
        return info
    return info_of(path) if storage.exists(path) else info | {"size": 1}


def _leads_back(link: str) -> bool:
    return os.path.realpath(link) in map(os.path.realpath, PurePath(link).parents)
