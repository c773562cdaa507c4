"""Downloads that have a folder or an archive for each of the publisher's splits."""

import posixpath
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from distrec import storage
from distrec.datasets.download import Download, by_folder, open_files, whole_folders
from distrec.errors import InputError

_SPLIT = re.compile(r"(?<![a-z])(?:train|validation|valid|dev|test)(?![a-z])")


@contextmanager
def open_parts(source: storage.PathLike, patterns: tuple[str, ...]) -> Iterator[list[Download]]:
    """The training part, then the validation part, or whichever is there. Test parts have no labels."""
    path = storage.absolute(source)
    with ExitStack() as stack:
        parts: dict[str, Download] = {}
        for place in _places(path, patterns):
            disk, paths = stack.enter_context(open_files(place, patterns))
            folders = by_folder(paths)
            for folder in whole_folders(patterns, folders, place):
                # What the parts share lies in the folder above them.
                files = folders.get(posixpath.dirname(folder), {}) | folders[folder]
                parts[folder if storage.is_folder(place) else f"{place}/{folder}"] = Download(disk, files)
        # The folders above the download may be called anything.
        above = len(posixpath.commonpath([f"/{name.lstrip('/')}" for name in parts]))
        splits = {name: _SPLIT.findall(f"/{name.lstrip('/')}"[above:]) for name in parts}
        names = [name for name in parts if "test" not in splits[name]] or list(parts)
        names.sort(key=lambda name: "train" not in splits[name])
        for other in names[1:]:
            if _SPLIT.sub("", other) != _SPLIT.sub("", names[0]) or "train" in splits[other]:
                raise InputError(f"Both {names[0]} and {other} hold this set. Give one of them.")
        yield [parts[name] for name in names]


def _places(path: str, patterns: tuple[str, ...]) -> list[str]:
    """A folder in which nothing is unpacked stands for its archives of splits."""
    if not storage.is_folder(path):
        return [path]
    names = [name for name in storage.names_in(path) if name.endswith(".zip") and _SPLIT.search(name)]
    with open_files(path, patterns) as (_, paths):
        unpacked = any(patterns[0] in files for files in by_folder(paths).values())
    return [path] if unpacked or not names else [f"{path}/{name}" for name in sorted(names)]
