"""Which column says when a row happened, and which others only follow it."""

from contextlib import suppress
from functools import partial

import numpy as np

from distrec.config import Config
from distrec.config.schema import id_columns, target_columns
from distrec.errors import InputError
from distrec.features.keys import MISSING
from distrec.inspection import names
from distrec.inspection.init.draft import Line
from distrec.inspection.init.profiles import Profile
from distrec.inspection.init.raw_sample import RawSample, other_columns
from distrec.inspection.sample import describe_row, peek
from distrec.inspection.value_forms import SPREADSHEET_DAYS, is_date_text, times_in
from distrec.readers.files import File
from distrec.readers.targets import TargetErrors


def choose_time(profiles: list[Profile], log: RawSample, config: Config) -> tuple[Profile | None, Line]:
    """The finest time of the rows, and the draft's line about it."""
    dated = list(filter(_may_be_row_time, profiles))
    # Where each user came only once, the rows' time looks like the user's own. That is the next best.
    owner = next((side for side in (None, "user") if any(profile.owner == side for profile in dated)), "item")
    dated = [profile for profile in dated if profile.owner == owner]
    dated.sort(key=_preference)
    faults = {profile.name: _fault(profile, log, config) for profile in dated}
    if usable := [profile for profile in dated if not faults[profile.name]]:
        return usable[0], Line("time", usable[0].name, _remark(*usable))
    for name, fault in faults.items():
        return None, Line("time", name, f"doubtful: {fault}", active=False)
    return None, Line("time", None, "None was found, so rows are held out at random.", active=False)


def comes_again(profile: Profile, time: Profile) -> bool:
    """False for the ID of a request or a session: what is learnt of it is of no use afterwards."""
    if profile.feature.kind != "category" or time.times is None:
        return True
    early, late = np.quantile(time.times, [0.7, 0.9])
    given = profile.keys != MISSING
    before, after = profile.keys[given & (time.times <= early)], profile.keys[given & (time.times > late)]
    return min(len(before), len(after)) < 100 or np.isin(after, before).mean() > 0.02


def unused_time(config: Config, files: list[File]) -> str | None:
    """A column of the log that could be `data.time`, whether or not the config reads it."""
    columns = other_columns(files, [*id_columns(config), *target_columns(config), *config.item.features])
    columns = [name for name in columns if not names.is_origin_time(name)]
    with suppress(InputError):  # Training does not read all of these, so a fault in one stops nothing.
        sample = peek(files, columns, config)
        for name in sorted(columns, key=lambda name: not names.is_event_time(name)) if len(sample) else ():
            column = sample.column(name)
            times = times_in(name, column)
            timed = is_date_text(column) if times is None else _are_dates(times)
            if timed and column.null_count < len(column) / 2 and len(column.drop_null().unique()) > 1:
                return name
    return None


def _may_be_row_time(profile: Profile) -> bool:
    dated = profile.distinct > 1 and (profile.times is not None or profile.written_date)
    dated &= not names.is_request_id(profile.name)  # A large number can pass for an epoch time.
    return dated and not (profile.leak or (profile.owner and names.is_origin_time(profile.name)))


def _preference(profile: Profile) -> tuple[bool, bool, bool, int]:
    return profile.written_date, names.is_outcome(profile.name), _unlogged(profile) > 0.01, -profile.distinct


def _fault(profile: Profile, log: RawSample, config: Config) -> str:
    """Why the column cannot be the time as it is."""
    if profile.written_date:
        return "to hold out the latest rows, write it as ISO times, such as 2027-01-31 18:00:00."
    if profile.given < len(profile.keys):
        return "to hold out the latest rows, fill in its missing values."
    if profile.owner == "item":
        return "each item has one such time. Bring it in if it is when the row happened."
    timed = config.model_copy(update={"data": config.data.model_copy(update={"time": profile.name})})
    errors = TargetErrors()
    try:
        for slice_ in log.sample.slices:
            errors.check_times(timed, slice_.rows, slice_.numbers)
        errors.raise_any(partial(describe_row, log.files))
    except InputError as error:
        return f"training would refuse it. {error}"
    return ""


def _unlogged(profile: Profile) -> float:
    """The share of rows with a 0 or -1 among real times."""
    times = profile.times
    return float((times <= 0).mean()) if times is not None and _are_dates(times) else 0.0


def _are_dates(times: np.ndarray) -> bool:
    """A column called `time` may also count steps, or the seconds that something took."""
    return bool(np.nanmedian(times) >= SPREADSHEET_DAYS[0])


def _remark(best: Profile, *others: Profile) -> str:
    if best.owner:
        doubt = f"each {best.owner} has one such time, so the latest {best.owner}s are held out."
        return f"doubtful: {doubt} If it is not when the row happened, take this line out."
    if contenders := ", ".join(repr(other.name) for other in others if other.distinct > best.distinct / 2):
        return f"doubtful: it should be when the item was shown, which could also be {contenders}."
    if (share := _unlogged(best)) > 0.01:
        return f"doubtful: it is not above zero in {share:.0%} of rows, which count as the oldest."
    return "The latest rows are held out."
