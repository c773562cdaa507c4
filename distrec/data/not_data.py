"""What lies beside data without being data. Any other file is read, or else stops the run."""

import csv
import re
from collections.abc import Iterable
from contextlib import suppress
from fnmatch import fnmatch

import pyarrow as pa
import pyarrow.parquet as pq

from distrec import storage
from distrec.data.formats import OTHER_FORMATS, PARQUET, PARQUET_START, SEPARATORS, compression_of, suffix_of

_NEVER_ROWS = (
    *(".md", ".rst", ".html", ".pdf", ".png", ".jpg", ".jpeg", ".svg"),
    *(".yaml", ".yml", ".toml", ".ipynb", ".py", ".pyc", ".sh", ".crc", ".md5", ".sha256"),
)
_LEFT_BY_TOOLS = ("*$folder$", "~$*", "thumbs.db", "desktop.ini")
_USUALLY_NOTES = ("*.log", "*.metadata", "*manifest", "*-manifest.csv")  # From jobs, Athena and Redshift.
_DOCUMENTS = ("readme", "license", "licence")
_DATA_SUFFIXES = {*SEPARATORS, *PARQUET, *OTHER_FORMATS} - {".txt"}
_RUN_ENTRIES = {
    *("run.json", "config.yaml", "metrics.json", "report.html", "best.yaml", "trials.csv", "trials.png"),
    *("model", "handover", "checkpoints", "tensorboard"),
}
_COLUMN_NAME = re.compile(r"( *[^\W\d][\w.:-]*|[^\W\d]\w*( \w+){1,2})? *")
_BYTES_LOOKED_AT = 1 << 16


def is_note(path: str) -> bool:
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


def runs_among(paths: Iterable[str]) -> tuple[str, ...]:
    """The folders that are distrec's runs, each with a slash at its end. Other tools write a run.json too."""
    records = (path for path in paths if path.endswith("/run.json"))
    return tuple(path.removesuffix("run.json") for path in records if _is_own_record(path))


def is_of_a_run(path: str, runs: tuple[str, ...]) -> bool:
    """What distrec wrote there. A run's folder may hold data too."""
    inside = [path.removeprefix(run).partition("/")[0] for run in runs if path.startswith(run)]
    return bool(inside) and (not _RUN_ENTRIES.isdisjoint(inside) or _is_own_parquet(path))


def _start_of(path: str) -> bytes:
    return storage.read_bytes(path, 0, _BYTES_LOOKED_AT)


def _holds_json_rows(start: bytes) -> bool:
    """JSON lines, a list of records, or pandas' columns. A schema's records each have a name and a type."""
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


def _is_own_record(path: str) -> bool:
    with suppress(ValueError, IsADirectoryError, FileNotFoundError):
        record = storage.read_json(path)
        return isinstance(record, dict) and record.get("written_by") == "distrec"
    return False


def _is_own_parquet(path: str) -> bool:
    """Scores, which are often written into the folder of their run."""
    with suppress(pa.ArrowInvalid, OSError), storage.open_file(path) as file:
        return (pq.read_schema(file).metadata or {}).get(b"written_by") == b"distrec"
    return False
