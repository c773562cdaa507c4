"""Which column says that rows were shown together, and which gives their position in that list."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from distrec.config import Feature
from distrec.errors import InputError
from distrec.features.keys import MISSING
from distrec.features.parsing.columns import as_numbers
from distrec.features.values import id_keys
from distrec.inspection import names
from distrec.inspection.cells import distinct_keys, is_numbers
from distrec.inspection.init.draft import Line
from distrec.inspection.init.profiles import Profile
from distrec.inspection.owners import MIN_CHANGES, pairs_of
from distrec.inspection.requests import SAME_TIME_SECONDS, RequestSpans
from distrec.inspection.sample import Sample

MIN_REQUESTS, MAX_LIST_LENGTH, MAX_STRAY_SHARE = 20, 1000, 0.05
SCROLLING_SECONDS = 60.0
"""A log may stamp each row as it comes into view. Only the name tells such a request from a short session."""


@dataclass(frozen=True)
class RequestColumn:
    name: str
    keys: np.ndarray
    spans: RequestSpans

    def line(self) -> Line:
        if self.spans.share_longer() > 0.5:
            doubt = "its rows are some seconds apart. If they were not shown together, take this line out."
            return Line("request", self.name, f"doubtful: {doubt}")
        return Line("request", self.name, "Rows that share it were shown together.")


def choose_request(
    profiles: list[Profile], sample: Sample, ids: dict[str, np.ndarray], time: Profile | None
) -> RequestColumn | None:
    """Of the columns that fit, one with a request's name, or else the finest."""
    times = time.times if time else None
    # A time to the minute or the day is shared by a whole visit, so it proves nothing.
    values_can_tell = times is not None and bool((times % 60).any() and (ids["user"] != MISSING).any())
    candidates = [
        profile
        for profile in profiles
        if names.is_request_id(profile.name) or (values_can_tell and _may_be_unnamed_request(profile))
    ]
    candidates.sort(key=lambda profile: (not names.is_request_id(profile.name), -profile.distinct))
    for profile in candidates:
        with suppress(InputError):  # Lists and rounded floats are no IDs.
            keys = id_keys(profile.name, sample.column(profile.name))
            request = RequestColumn(profile.name, keys, RequestSpans.of(keys, ids["user"], times))
            if _fits(request, ids, len(sample) / sample.total):
                return request
    return None


def position_lines(profiles: list[Profile], sample: Sample, request: RequestColumn | None) -> dict[str, Line]:
    """The lines of those context columns that hold a row's position in its list."""
    named = [profile for profile in profiles if names.is_position(profile.name)]
    # Without requests there is only the name to go by. `price_rank` is known before the list is ordered.
    others = [
        profile
        for profile in (profiles if request else ())
        if not names.suggests(profile.name, f"{names.QUANTITY} {names.RETRIEVAL}")
    ]
    feature = Feature(kind="category", training_only=True)
    why = (
        "The position sways the label but is not known until the items are ordered, so scoring leaves it out."
    )
    doubt = (
        "doubtful: it looks like the position in the list. If it is known when scoring, drop training_only."
    )
    for candidates, remark, min_repeats in ((named, why, 0), (others, doubt, MIN_CHANGES)):
        lines = {
            profile.name: Line(profile.name, feature, remark)
            for profile in candidates
            if _counts_places(profile, sample)
            and (request is None or _differs_within(profile.keys, request.keys, min_repeats))
        }
        if lines:
            return lines
    return {}


def _may_be_unnamed_request(profile: Profile) -> bool:
    if profile.times is not None or profile.written_date or profile.feature.kind == "text":
        return False
    if is_numbers(profile.values) and not profile.may_be_codes:
        return False
    # The ID of an order is there only in the rows that were bought.
    mostly_given = profile.given > len(profile.keys) / 2
    return mostly_given and profile.distinct >= MIN_REQUESTS and not names.is_other_group(profile.name)


def _fits(request: RequestColumn, ids: dict[str, np.ndarray], sampled_share: float) -> bool:
    keys, spans, named = request.keys, request.spans, names.is_request_id(request.name)
    given = keys != MISSING
    requests = len(distinct_keys(keys)[0])
    if len(spans) < MIN_REQUESTS or given.sum() > MAX_LIST_LENGTH * requests:
        return False
    # A row's ID comes again where the row was logged twice, but not with another item. The thinner the
    # sample, the fewer of a request's rows meet in it.
    pairs = len(pairs_of(keys, ids["item"])[0])
    if pairs < max(MIN_REQUESTS, min(0.2 * sampled_share * given.sum(), 10_000)):
        return False
    # Another spelling of the user's ID would pass the other tests, if each user came once.
    if not named and requests <= 1.01 * len(distinct_keys(ids["user"][given])[0]):
        return False
    too_long = spans.share_longer(SCROLLING_SECONDS if named else SAME_TIME_SECONDS)
    return max(spans.several_users.mean(), too_long) <= (5 if named else 1) * MAX_STRAY_SHARE


def _counts_places(profile: Profile, sample: Sample) -> bool:
    """Small whole numbers from 0 or 1, or from -1 for a row that had no place."""
    if profile.feature.kind not in ("category", "number") or not 1 < profile.distinct <= MAX_LIST_LENGTH:
        return False
    with suppress(InputError):
        places = np.unique(as_numbers(sample.column(profile.name)))
        places = places[np.isfinite(places)]
        whole = len(places) > 1 and not (places % 1).any()
        return bool(whole and abs(places[0]) <= 1 and places[-1] <= MAX_LIST_LENGTH)
    return False


def _differs_within(keys: np.ndarray, requests: np.ndarray, min_repeats: int) -> bool:
    """Whether two rows of a request have one value far more seldom than chance would have it."""
    rows, others = pairs_of(np.where(keys == MISSING, MISSING, requests), np.arange(len(keys)))
    counts = distinct_keys(keys)[1]
    by_chance = len(rows) * ((counts / counts.sum()) ** 2).sum()
    return bool(by_chance >= min_repeats and (keys[rows] == keys[others]).sum() <= 0.1 * by_chance)
