"""What kind of file a name or its first bytes stand for, and the dialect of a text file."""

import re
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any, Literal, Self

from distrec import storage
from distrec.config import Config, Data
from distrec.config.loading import with_settings
from distrec.errors import InputError

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
SEPARATORS = {
    **dict.fromkeys([".csv", ".txt", ".dat"], ","),
    **dict.fromkeys([".tsv", ".tab"], "\t"),
    **dict.fromkeys([".inter", ".user", ".item"], "\t"),  # RecBole's.
    ".psv": "|",
}
PARQUET = (".parquet", ".parq", ".pq")
OTHER_FORMATS = (
    *(".json", ".jsonl", ".ndjson", ".xlsx", ".xls", ".ods", ".avro", ".orc", ".feather", ".arrow"),
    *(".zip", ".xz", ".tar", ".tgz", ".pkl"),
)
PARQUET_START = re.compile(rb"PAR1[\x00-\x08\x15-\x1f]")  # No header of a text file goes on like this.
_OTHER_STARTS = {
    b"PK\x03\x04": "a zip archive or a workbook. Unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "a workbook. Save it as CSV",
    b"Obj\x01": "Avro. Convert it to Parquet",
    b"ARROW1\0": "an Arrow file. Convert it to Parquet",
    b"SQLite format 3\0": "a database. Export its table as Parquet or CSV",
}
_COMPRESSED_STARTS = {b"\x1f\x8b": ".gz", b"\x28\xb5\x2f\xfd": ".zst"}
_LEFT_OVER = re.compile(r"\.(bak|backup|old|orig|te?mp|part|partial|crdownload|_copying_)$|~$")

# Not NA or None, which are also a country's code and an ordinary category.
NULLS = ["", "\\N", "NULL", "null", "nan", "NaN", "NaT", "<NA>", "#N/A"]


def is_text(path: str) -> bool:
    """By its name alone."""
    return suffix_of(path) in SEPARATORS


def is_parquet(path: str) -> bool:
    """Otherwise it is text. Hive, Athena and BigQuery name their parts 000000_0, whatever is in them."""
    suffix = suffix_of(path)
    if suffix in OTHER_FORMATS:
        raise InputError(f"Cannot read {path}: convert {suffix} files to Parquet, CSV or TSV.")
    if suffix in PARQUET:
        return True
    start = storage.read_bytes(path, 0, 16)
    for signature, hint in _OTHER_STARTS.items():
        if start.startswith(signature):
            raise InputError(f"Cannot read {path}: it is {hint}.")
    for signature, ending in _COMPRESSED_STARTS.items():
        if start.startswith(signature) and not compression_of(path):
            raise InputError(f"Cannot read {path}: it is compressed. Add {ending} to its name.")
    if PARQUET_START.match(start):
        return True
    if _LEFT_OVER.search(suffix):
        raise InputError(f"{path} seems to be a backup or unfinished. Move it away, or end its name in .csv.")
    return False


def suffix_of(path: str) -> str:
    """Of the file that is left when it is decompressed."""
    name = PurePosixPath(path.lower())
    return name.with_suffix("").suffix if name.suffix in COMPRESSIONS else name.suffix


def compression_of(path: str) -> str | None:
    return COMPRESSIONS.get(PurePosixPath(path).suffix.lower())


@dataclass(frozen=True)
class Dialect:
    separator: str | None
    encoding: str
    decimal: str | None
    quoted: bool | Literal["backslash"] | None
    by_options: bool = False
    """Whether the command's options describe it. Otherwise the config does."""

    @classmethod
    def of(cls, data: Data, by_options: bool = False) -> Self:
        return cls(data.separator, data.encoding, data.decimal, data.quoted, by_options)

    @classmethod
    def to_score(cls, config: Config, **options: Any) -> Self:
        """The training files' dialect, but for the options that are given."""
        given = {f"data.{key}": value for key, value in options.items() if value is not None}
        # A file with another separator has another origin, in which 1.234 may mean something else.
        inherited = {"data.decimal": None} if "data.separator" in given else {}
        try:
            return cls.of(with_settings(config, inherited | given).data if given else config.data, True)
        except InputError as error:
            raise InputError(str(error).replace("data.", "--")) from None

    def hint(self, key: str, value: str) -> str:
        return f"give --{key} {value}" if self.by_options else f"set data.{key}={value}"
