"""Avazu's ten days of clicks on mobile ads."""

import pyarrow as pa
import pyarrow.compute as pc

from distrec.datasets.download import Converted, Download
from distrec.datasets.writing import ROWS_GATHERED
from distrec.readers.chunks import joined

CREDIT = "Avazu's click log, by Avazu, from its Kaggle competition. The competition's rules apply."
FILES = (LOG,) = ("train.csv|train",)

# Most are hashes in hexadecimal. They stay text, since some look like numbers.
_CATEGORIES = [
    *("C1", "banner_pos", "site_id", "site_domain", "site_category", "app_id", "app_domain", "app_category"),
    *("device_id", "device_ip", "device_model", "device_type", "device_conn_type"),
    *(f"C{number}" for number in range(14, 22)),
]
_COLUMNS = {"id": pa.uint64(), "click": pa.int8(), "hour": pa.timestamp("s")}
_COLUMNS |= dict.fromkeys(_CATEGORIES, pa.string())


def avazu(download: Download) -> Converted:
    log = download.batches(LOG, _COLUMNS, header=True, date_format="%y%m%d%H")
    context = {"features": dict.fromkeys(["hour", *_CATEGORIES], "category")}
    settings = {"task": "click", "data": {"label": "click", "time": "time"}, "context": context}
    return Converted(map(_with_time, joined(log, ROWS_GATHERED)), None, None, settings)


def _with_time(rows: pa.Table) -> pa.Table:
    """The publisher's `hour` is the whole time. Only the hour of the day comes again in later rows."""
    return rows.rename_columns({"hour": "time"}).append_column("hour", pc.hour(rows["hour"]))
