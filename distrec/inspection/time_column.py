"""Which column says when a row happened, and which others only follow it."""

import numpy as np

from distrec.features.keys import MISSING
from distrec.inspection import names
from distrec.inspection.draft import Line
from distrec.inspection.profiles import Profile


def choose_time(profiles: list[Profile]) -> tuple[Profile | None, list[Line]]:
    """The finest time that is no user's or item's own, and the draft's line about it."""
    of_rows = [it for it in profiles if it.distinct > 1 and not it.owner]
    times = [it for it in of_rows if it.times is not None and not it.leak]
    times.sort(key=lambda it: (names.is_outcome(it.name), -it.distinct))
    if complete := [it for it in times if it.given == len(it.keys)]:
        best, *others = complete
        rivals = ", ".join(repr(it.name) for it in others if it.distinct > best.distinct / 2)
        doubt = f"doubtful: it should be when the item was shown, which could also be {rivals}."
        return best, [Line("time", best.name, doubt if rivals else "The latest rows are held out.")]
    for it in times or [it for it in of_rows if it.written_date and it.times is None]:
        cure = "fill in its missing values" if times else "write it as ISO times, such as 2027-01-31 18:00:00"
        return None, [Line("time", it.name, f"doubtful: to hold out the latest rows, {cure}.", active=False)]
    return None, [Line("time", None, "None was found, so rows are held out at random.", active=False)]


def comes_again(profile: Profile, time: Profile) -> bool:
    """False for the ID of a request or a session: what is learnt of it is of no use afterwards."""
    if profile.feature.kind != "category" or time.times is None:
        return True
    early, late = np.quantile(time.times, [0.7, 0.9])
    given = profile.keys != MISSING
    before, after = profile.keys[given & (time.times <= early)], profile.keys[given & (time.times > late)]
    return min(len(before), len(after)) < 100 or np.isin(after, before).mean() > 0.02
