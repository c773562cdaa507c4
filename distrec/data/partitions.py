"""What Hive folders, such as dt=2027-01-01/, say about the files in them."""

import datetime
import re
from contextlib import suppress
from urllib.parse import unquote

from distrec.errors import InputError

_DAY = re.compile(r"((?:19|20)\d\d)(?:[-_/](\d\d?)[-_/](\d\d?)(?!\d)|(\d\d)(\d\d))")


def partitions_of(path: str) -> dict[str, str | None]:
    return {
        unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for key, equals, value in (folder.partition("=") for folder in path.split("/")[:-1])
        if equals
    }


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


def _day_of(path: str) -> str:
    """From the innermost folder with a date for its value, or else from year=, month= and day=."""
    values = {key.lower(): value or "" for key, value in partitions_of(path).items()}
    spelt = "-".join(values.get(key, "") for key in ("year", "month", "day"))
    for value in (spelt, *reversed(values.values())):
        if found := _DAY.match(value):
            with suppress(ValueError):
                return str(datetime.date(*map(int, filter(None, found.groups()))))
    raise InputError(f"data.dates needs folders such as dt=2027-01-01/, and {path} is in none.")
