"""Gathering every problem, where training stops at the first."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial

from distrec.data.dialect import Dialect
from distrec.data.files import File, find_files, reading
from distrec.data.listing import list_files
from distrec.data.partitions import within
from distrec.data.table_formats import TableFinder
from distrec.errors import InputError, Refused


class Problems:
    def __init__(self) -> None:
        self._by_subject: dict[str, dict[str, str]] = {}

    @contextmanager
    def noting(self, subject: str = "", path: str = "") -> Iterator[None]:
        """Keep an InputError and go on. Those about one subject make one message, however many files."""
        try:
            yield
        except Refused:  # Nothing is known to be wrong with the data.
            raise
        except InputError as error:
            self._by_subject.setdefault(subject or str(error), {}).setdefault(path, str(error))

    def __contains__(self, subject: str) -> bool:
        return subject in self._by_subject

    @property
    def messages(self) -> list[str]:
        messages = []
        for by_path in self._by_subject.values():
            first, *others = by_path.values()
            more = f" Likewise {len(others):,} more file{'s' * (len(others) > 1)}." if others else ""
            messages.append(first + more)
        return list(dict.fromkeys(messages))


def readable_files(
    paths: list[str], dialect: Dialect, problems: Problems, dates: str | None = None
) -> list[File]:
    """As `find_files`, but each path or file that cannot be read is a problem of its own."""
    tables = TableFinder()
    with suppress(InputError):
        return find_files(paths, dialect, dates, tables)
    listed: list[str] = []
    for path in paths:
        with problems.noting(), reading(path):
            listed += list_files(path, tables)
    files: list[File] = []
    with problems.noting(), ThreadPoolExecutor(16) as threads:
        chosen = within(listed, dates) if dates and listed else listed
        find = partial(find_files, data=dialect, tables=tables)
        for found in [threads.submit(find, [path]) for path in dict.fromkeys(chosen)]:
            with problems.noting():
                files += [file for file in found.result() if file.parquet is None or any(file.row_groups)]
    return files
