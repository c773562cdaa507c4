"""What kind of file a name, or the first bytes, stand for."""

import re
from pathlib import PurePosixPath

from distrec import storage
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
    for signature, cure in _OTHER_STARTS.items():
        if start.startswith(signature):
            raise InputError(f"Cannot read {path}: it is {cure}.")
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
