"""The user's other responses to a row, which may say little of the label and are still known too late.

Responses form funnels: who buys has clicked, and so has who comments. The label may be any step of one, so
the steps are found by how they imply the label and one another.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.special import bdtrc

from distrec.features.keys import MISSING
from distrec.features.values import Values
from distrec.inspection import names
from distrec.inspection.cells import cell_keys, is_numbers
from distrec.inspection.leaks import CHANCE, SURE_AUC, Leak, LeakFinder
from distrec.inspection.owners import MIN_PAIRS, steadiness

STEADY_IN_A_VISIT = 0.8
# These keep the work linear in the columns.
MAX_PAIRED, MAX_FOLLOWED = 32, 8


@dataclass(frozen=True)
class Link:
    """How closely one event must follow from another: in what share of its rows, and at what odds ratio."""

    share: float
    odds: float

    def holds(self, cause: np.ndarray, effect: np.ndarray) -> bool:
        count, hits = int(cause.sum()), int((cause & effect).sum())
        if not 0 < count < len(cause) or hits < self.share * count:
            return False
        return _odds_ratio(cause, effect) >= self.odds and bdtrc(hits - 1, count, effect.mean()) < CHANCE


IMPLIES, MOSTLY_IMPLIES, RAISES, GOES_WITH = Link(0.95, 10), Link(0.8, 5), Link(0, 3), Link(0, 1.5)


@dataclass(frozen=True)
class Event:
    rows: np.ndarray
    is_flag: bool

    @classmethod
    def of(cls, values: Values) -> "Event | None":
        """The rows in which the column is off its resting value. Most categories have none."""
        keys = cell_keys(values)
        distinct, counts = np.unique(keys, return_counts=True)
        is_flag, set_rows = (distinct != MISSING).sum() <= 2, (keys != 0) & (keys != MISSING)
        if (is_flag or is_numbers(values)) and 0 < set_rows.sum() < len(keys):
            return cls(set_rows, bool(is_flag))
        resting = counts.argmax()
        return cls(keys != distinct[resting], bool(is_flag)) if 2 * counts[resting] >= len(keys) else None


def find_responses(
    finder: LeakFinder, columns: dict[str, Values], leaks: dict[str, Leak | None], times: np.ndarray | None
) -> dict[str, Leak]:
    """Among the `columns` that no user or item owns, the responses that `leaks` do not have yet."""
    if finder.high.all() or not finder.high.any():
        return {}
    visits, known = _successive_rows(finder.ids["user"], times), np.flatnonzero(finder.known)
    columns = {
        name: values.take(known)
        for name, values in columns.items()
        if leaks[name] or not _is_setting(name, values, visits)
    }
    events = {name: event for name, values in columns.items() if (event := Event.of(values))}
    reasons = _earlier_steps(finder, events)
    if len(visits[0]) >= MIN_PAIRS:  # Without users, their own traits would look like steps.
        reasons = _funnels(finder, events) | reasons
    steps = [name for name, event in events.items() if event.is_flag and (leaks[name] or name in reasons)]
    steps = sorted(steps, key=lambda name: -events[name].rows.sum())[:MAX_FOLLOWED]
    for name, values in columns.items():
        for step in steps:
            noted = leaks[name] or name in reasons
            if not noted and _follows(finder, values, events.get(name), events[step]):
                reasons[name] = f"it goes with {step!r}, which seems to be a response of the user's"
    return {name: Leak(evidence, False) for name, evidence in reasons.items() if not leaks[name]}


def _earlier_steps(finder: LeakFinder, events: dict[str, Event]) -> dict[str, str]:
    """What the label implies: that a flag is set, as `clicked`, or that it is not, as `skipped`."""
    reasons = {}
    for name, event in events.items():
        ways = {"set": event.rows, "not set": ~event.rows} if event.is_flag else {"set": event.rows}
        for state, rows in ways.items():
            if IMPLIES.holds(finder.high, rows):
                shares = f"{rows[finder.high].mean():.0%} of rows, against {rows.mean():.0%} of all"
                reasons[name] = f"where {finder.outcome}, it is {state} in {shares}, like an earlier step"
    return reasons


def _funnels(finder: LeakFinder, events: dict[str, Event]) -> dict[str, str]:
    """A flag that makes the label much likelier, with another that is set only where it is."""
    flags = {name: event.rows for name, event in events.items() if event.is_flag}
    paired = [name for name, rows in flags.items() if GOES_WITH.holds(rows, finder.high)]
    paired = sorted(paired, key=lambda name: -flags[name].sum())[:MAX_PAIRED]
    reasons: dict[str, str] = {}
    raising = [name for name in paired if RAISES.holds(flags[name], finder.high)]
    for earlier, later in product(raising, paired):
        # Flags that imply each other are one fact written twice.
        if IMPLIES.holds(flags[later], flags[earlier]) and flags[later][flags[earlier]].mean() < 0.9:
            evidence = f"{later!r} is set only with {earlier!r}, like steps of a funnel towards the label"
            reasons = {later: evidence, earlier: evidence} | reasons
    return reasons


def _follows(finder: LeakFinder, values: Values, event: Event | None, step: Event) -> bool:
    """Whether the column happens only after the step, or is the amount by which the step is defined."""
    if event and GOES_WITH.holds(event.rows, finder.high) and MOSTLY_IMPLIES.holds(event.rows, step.rows):
        return True
    return is_numbers(values) and finder.auc(values, step.rows) >= SURE_AUC


def _is_setting(name: str, values: Values, visits: tuple[np.ndarray, np.ndarray]) -> bool:
    """A response changes from one row of a user to the next. The device and the page seldom do."""
    if names.suggests(name, names.SETTING) or names.is_earlier(name):
        return True
    return steadiness(cell_keys(values), *visits) >= STEADY_IN_A_VISIT


def _successive_rows(users: np.ndarray, times: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    order = np.argsort(users, kind="stable") if times is None else np.lexsort((times, users))
    rows, others = order[:-1], order[1:]
    paired = (users[rows] == users[others]) & (users[rows] != MISSING)
    return rows[paired], others[paired]


def _odds_ratio(one: np.ndarray, other: np.ndarray) -> float:
    neither, only_other, only_one, both = np.bincount(2 * one + other, minlength=4) + 0.5
    return float(both * neither / only_one / only_other)
