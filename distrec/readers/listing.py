"""Which files a path, a folder or a glob stands for, and what their Hive folders say about them.

Notes and runs that lie beside the data are left out. Any other file is read, or else stops the run.
"""

import csv
import datetime
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatch
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from distrec import storage
from distrec.artifacts.paths import IN_RUN
from distrec.errors import InputError
from distrec.readers.formats import (
    OTHER_FORMATS,
    PARQUET,
    PARQUET_START,
    SEPARATORS,
    compression_of,
    is_text,
    suffix_of,
)
from distrec.readers.table_formats import TableFinder
from distrec.readers.walking import Info, Selection, info_of, real_path

_UUID_OR_NUMBER = re.compile(r"[0-9a-f]{8}(?:-?[0-9a-f]{4}){4}[0-9a-f]{8}|([0-9]+)")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_DAY = re.compile(r"((?:19|20)\d\d)(?:[-_/](\d\d?)[-_/](\d\d?)(?!\d)|(\d\d)(\d\d))")

_NEVER_ROWS = (
    *(".md", ".rst", ".html", ".pdf", ".png", ".jpg", ".jpeg", ".svg"),
    *(".yaml", ".yml", ".toml", ".ipynb", ".py", ".pyc", ".sh", ".crc", ".md5", ".sha256"),
)
_LEFT_BY_TOOLS = ("*$folder$", "~$*", "thumbs.db", "desktop.ini")
_USUALLY_NOTES = ("*.log", "*.metadata", "*manifest", "*-manifest.csv")  # From jobs, Athena and Redshift.
_DOCUMENTS = ("readme", "license", "licence")
_DATA_SUFFIXES = {*SEPARATORS, *PARQUET, *OTHER_FORMATS} - {".txt"}
_RUN_ENTRIES = {*IN_RUN.results, *IN_RUN.sweep_results}
_COLUMN_NAME = re.compile(r"( *[^\W\d][\w.:-]*|[^\W\d]\w*( \w+){1,2})? *")
_BYTES_LOOKED_AT = 1 << 16


def list_files(path: str, tables: TableFinder | None = None) -> dict[str, Info]:
    """Each file's path, in natural order, with what its filesystem says of it.

    A Delta table's files also have their `partitions`. `tables` may be shared by several calls.
    """
    tables = tables or TableFinder()
    if storage.is_file(path):
        return _committed({path: info_of(path)}, Selection(path), tables)
    exists = storage.exists(path)
    selection = Selection(path) if exists else Selection.of_glob(path)
    seen = selection.walk() if exists or (selection.steps and storage.is_folder(selection.base)) else {}
    tables.remember(selection.base, seen)
    taken, runs = {file: info for file, info in seen.items() if selection.takes(file)}, _runs_among(seen)
    files = {file: info for file, info in taken.items() if info["type"] != "directory" and info["size"]}
    files = {file: info for file, info in files.items() if not _is_of_a_run(file, runs)}
    files = _committed(files, selection, tables)
    data = {file: files[file] for file in sorted(files, key=natural_order) if not _is_note(file)}
    if not data:
        problem = "holds no Parquet, CSV or TSV files" if exists or taken else "does not exist"
        raise InputError(f"{path} {problem}.")
    return data


def natural_order(path: str) -> tuple[str, str]:
    """A key by which part-2 comes before part-10."""
    return _UUID_OR_NUMBER.sub(lambda match: match[0].zfill(24), path), path


def partitions_of(path: str) -> dict[str, str | None]:
    pairs = (folder.split("=", 1) for folder in path.split("/")[:-1] if "=" in folder)
    return {unquote(key): None if value == _HIVE_NULL else unquote(value) for key, value in pairs}


def within(paths: list[str], dates: str) -> list[str]:
    """The files of the days `first..last`, of which one may be left open."""
    first, last = dates.split("..")
    days = {path: _day_of(path) for path in paths}
    chosen = [path for path, day in days.items() if first <= day <= (last or day)]
    if not chosen:
        raise InputError(
            f"data.dates is {dates}, but the folders of data.train hold {min(days.values())} "
            f"to {max(days.values())}, and none of those days."
        )
    return chosen


def _committed(files: dict[str, Info], selection: Selection, tables: TableFinder) -> dict[str, Info]:
    """Of the files in a Delta table, those of its latest version, none of which may be missing."""
    kept, real_paths, delta_tables = {}, set(), set()
    for path, info in files.items():
        real = real_path(path)
        table = tables.table_of(real.rpartition("/")[0])
        if table is None or is_text(path):
            kept[path] = info
            continue
        delta_tables.add(table)
        if real in table.partitions:
            table.require_whole(real)
            kept[path] = info | {"partitions": table.partitions[real]}
            real_paths.add(real)
    real_selection = replace(selection, base=real_path(selection.base))
    for table in delta_tables:  # A commit may have come since the folder was listed.
        for real in sorted(filter(real_selection.takes, table.partitions.keys() - real_paths)):
            if not storage.is_file(real):
                raise InputError(f"The Delta table {table.root} lists {real}, which is not there. Repair it.")
            table.require_whole(real)
            path = selection.base + real.removeprefix(real_selection.base)
            kept[path] = info_of(path) | {"partitions": table.partitions[real]}
    if delta_tables and not kept:
        path = "/".join([selection.base, *selection.steps])
        raise InputError(
            f"{path} is not in its Delta table's latest version. Give the table's folder or, if these rows "
            "are not the table's, move them out of it."
        )
    return kept


def _day_of(path: str) -> str:
    """From the innermost folder with a date for its value, or else from year=, month= and day=."""
    values = {key.lower(): value or "" for key, value in partitions_of(path).items()}
    spelt = "-".join(values.get(key, "") for key in ("year", "month", "day"))
    for value in (spelt, *reversed(values.values())):
        if match := _DAY.match(value):
            with suppress(ValueError):
                return str(datetime.date(*map(int, filter(None, match.groups()))))
    raise InputError(f"data.dates needs folders such as dt=2027-01-01/, and {path} is in none.")


def _is_note(path: str) -> bool:
    """A name that data may have too, such as clicks.log or license_plates.txt, is not enough."""
    name = path.rpartition("/")[2].lower()
    if name.endswith(_NEVER_ROWS) or any(fnmatch(name, pattern) for pattern in _LEFT_BY_TOOLS):
        return True
    if name.endswith(".json"):
        return not _holds_json_rows(_start_of(path))
    document = name.startswith(_DOCUMENTS) and not (suffix_of(name) in _DATA_SUFFIXES or compression_of(name))
    if not (document or any(fnmatch(name, pattern) for pattern in _USUALLY_NOTES)):
        return False
    start = _start_of(path)
    return not (PARQUET_START.match(start) or _holds_json_rows(start) or _holds_a_header(start))


def _runs_among(paths: Iterable[str]) -> tuple[str, ...]:
    """The folders that are distrec's runs, each with a slash at its end. Other tools write a run.json too."""
    run_files = (path for path in paths if path.endswith(f"/{IN_RUN.record}"))
    return tuple(path.removesuffix(IN_RUN.record) for path in run_files if _is_distrec_json(path))


def _is_of_a_run(path: str, runs: tuple[str, ...]) -> bool:
    """What distrec wrote there. A run's folder may hold data too."""
    inside = [path.removeprefix(run).partition("/")[0] for run in runs if path.startswith(run)]
    return bool(inside) and (not _RUN_ENTRIES.isdisjoint(inside) or _is_distrec_parquet(path))


def _start_of(path: str) -> bytes:
    return storage.read_bytes(path, 0, _BYTES_LOOKED_AT)


def _holds_json_rows(start: bytes) -> bool:
    """JSON lines, a list of objects, or pandas' columns. A schema's objects each have a name and a type."""
    if re.match(rb'(\xef\xbb\xbf)?\s*({[^\n]*}\s*\n\s*{|{\s*"[^"]*":\s*{\s*"\d+":)', start):
        return True
    first_key = re.match(rb'(?:\xef\xbb\xbf)?\s*\[\s*{\s*("[^"]*":)', start)
    is_schema = b'"name"' in start.lower() and b'"type"' in start.lower()
    return bool(first_key and start.count(first_key[1]) > 1 and not is_schema)


def _holds_a_header(start: bytes) -> bool:
    """A line of column names, over a line with as many cells."""
    text = start.replace(b"\0", b"").decode(errors="ignore").lstrip("\ufeff\r\n")  # UTF-16 has the zeros.
    for separator in ",;\t|\x01":
        rows = list(csv.reader(text.splitlines()[:2], delimiter=separator))
        if rows[1:] and 1 < len(rows[0]) == len(rows[1]) and all(map(_COLUMN_NAME.fullmatch, rows[0])):
            return True
    return False


def _is_distrec_json(path: str) -> bool:
    with suppress(ValueError, IsADirectoryError, FileNotFoundError):
        content = storage.read_json(path)
        return isinstance(content, dict) and content.get("written_by") == "distrec"
    return False


def _is_distrec_parquet(path: str) -> bool:
    """Scores, which are often written into the folder of their run."""
    with suppress(pa.ArrowInvalid, OSError), storage.open_file(path) as file:
        return (pq.read_schema(file).metadata or {}).get(b"written_by") == b"distrec"
    return False
