"""ZhihuRec: clicks on the answers of a question site."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from distrec.datasets.download import Columns, Converted, Download

CREDIT = "ZhihuRec, by Hao et al. (2021), of THUIR at Tsinghua University and Zhihu. For research only."
FILES = _LOG, _USERS, _ANSWERS = "inter_impression.csv", "info_user.csv", "info_answer.csv"


def _all(kind: str, names: str) -> dict[str, Any]:
    return dict.fromkeys(names.split(), kind)


# In the order of the files' columns.
_USER = {
    "register_time": "number",
    **_all("category", "gender login_frequency"),
    **_all("number", "followers topics_followed questions_followed answers questions comments_written"),
    **_all("number", "thanks_received comments_received likes_received dislikes_received"),
    **_all("category", "register_type register_platform on_android on_iphone on_ipad on_pc on_mobile_web"),
    **_all("category", "device_model device_brand platform province city"),
    "user_topics": {"kind": "set", "separator": " "},
}
_ANSWER = {
    **_all("category", "question_id anonymous author_id high_value editors_pick"),
    "creation_time": "number",
    **_all("category", "has_pictures has_videos"),
    **_all("number", "thanks likes comments collections dislikes reports unhelpful_marks"),
    # Every prepared row has a slot for each token that is read.
    "tokens": {"kind": "set", "separator": " ", "max_length": 32},
    "answer_topics": {"kind": "set", "separator": " "},
}


def zhihurec(download: Download) -> Converted:
    log = download.batches(_LOG, dict.fromkeys(["user_id", "answer_id", "time", "click_time"], pa.int64()))
    return Converted(
        map(_labelled, log),
        download.batches(_USERS, _columns("user_id", _USER)),
        download.batches(_ANSWERS, _columns("answer_id", _ANSWER)),
        {
            "task": "click",
            "data": {"label": "click", "time": "time"},
            "user": {"id": "user_id", "features": _USER},
            "item": {"id": "answer_id", "features": _ANSWER},
        },
    )


def _labelled(rows: pa.Table) -> pa.Table:
    clicks = pc.greater(rows["click_time"].fill_null(0), 0).cast(pa.int8())
    return rows.drop_columns("click_time").append_column("click", clicks)


def _columns(id_column: str, features: dict[str, Any]) -> Columns:
    types = {name: pa.float64() if kind == "number" else pa.string() for name, kind in features.items()}
    return {id_column: pa.int64()} | types
