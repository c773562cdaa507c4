"""KuaiRand-Pure, -1K and -27K: the standard log's clicks."""

import pyarrow as pa
import pyarrow.compute as pc

from distrec.datasets.download import Columns, Converted, Download

CREDIT = "KuaiRand, by Gao et al. and Kuaishou (CIKM 2022), CC BY-SA 4.0."
# video_features_statistic_* is not among them, because it counts the clicks of the log's own days.
FILES = _LOGS, _USERS, _VIDEOS = "log_standard_*.csv", "user_features_*.csv", "video_features_basic_*.csv"

REACTIONS = (
    *("is_like", "is_follow", "is_comment", "is_forward", "is_hate", "is_profile_enter"),
    *("long_view", "play_time_ms", "profile_stay_time", "comment_stay_time"),
)
"""Columns of the log that give the click away."""
_LOG = dict.fromkeys(["user_id", "video_id", "date", "time_ms", "is_click", "tab", "hourmin"], pa.int64())
_USER = {
    **dict.fromkeys(
        ["user_active_degree", "is_lowactive_period", "is_live_streamer", "is_video_author"], "category"
    ),
    **{
        name: kind
        for count in ("follow_user_num", "fans_user_num", "friend_user_num", "register_days")
        for name, kind in ((count, "number"), (f"{count}_range", "category"))
    },
    **{f"onehot_feat{number}": "category" for number in range(18)},
}
_VIDEO = {
    **dict.fromkeys(["author_id", "video_type", "upload_dt", "upload_type", "visible_status"], "category"),
    "video_duration": "number",
    **dict.fromkeys(["server_width", "server_height", "music_id", "music_type"], "category"),
    "tag": "set",
}
_TEXTS = ("user_active_degree", "_range", "video_type", "upload_dt", "upload_type", "tag")


def kuairand(download: Download, reactions: bool = False) -> Converted:
    columns = _LOG | dict.fromkeys(REACTIONS if reactions else (), pa.int64())
    log = download.batches(_LOGS, columns, header=True)
    videos = download.batches(_VIDEOS, _columns("video_id", _VIDEO), header=True)
    return Converted(
        (rows.drop_columns("hourmin").append_column("hour", pc.divide(rows["hourmin"], 100)) for rows in log),
        download.batches(_USERS, _columns("user_id", _USER), header=True),
        map(_with_tag_lists, videos),
        {
            "task": "click",
            "data": {"label": "is_click", "time": "time_ms"},
            "user": {"id": "user_id", "features": _USER},
            "item": {"id": "video_id", "features": _VIDEO},
            "context": {"features": {"tab": "category", "hour": "category"}},
        },
    )


def _with_tag_lists(videos: pa.Table) -> pa.Table:
    return videos.drop_columns("tag").append_column("tag", pc.split_pattern(videos["tag"], ","))


def _columns(id_column: str, features: dict[str, str]) -> Columns:
    """Codes are read as floats, which is how the publisher writes a column that has gaps."""
    types = {name: pa.string() if name.endswith(_TEXTS) else pa.float64() for name in features}
    return {id_column: pa.int64()} | types
