"""Criteo's display ads: the Kaggle week, or any days of the terabyte log."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from distrec.datasets.download import Converted, Download
from distrec.datasets.writing import ROWS_GATHERED
from distrec.readers.chunks import joined

CREDIT = "Criteo's click logs, by Criteo AI Lab. Its terms apply."
FILES = (LOG,) = ("train.txt|day_*[0-9]",)

_COUNTS = [f"I{number}" for number in range(1, 14)]
# Hashes in hexadecimal. They stay text, since some look like numbers.
_CATEGORIES = [f"C{number}" for number in range(1, 27)]
_COLUMNS = {"click": pa.int8()} | dict.fromkeys(_COUNTS, pa.int64()) | dict.fromkeys(_CATEGORIES, pa.string())


def criteo(download: Download) -> Converted:
    features = dict.fromkeys(_COUNTS, "number") | dict.fromkeys(_CATEGORIES, "category")
    settings = {"task": "click", "data": {"label": "click", "time": "row"}, "context": {"features": features}}
    log = joined(download.batches(LOG, _COLUMNS, separator="\t"), ROWS_GATHERED)
    return Converted(_numbered(log), None, None, settings)


def _numbered(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """The rows have no times, but they are in order of time."""
    done = 0
    for rows in tables:
        yield rows.append_column("row", pa.array(np.arange(rows.num_rows) + done + 1))
        done += rows.num_rows
