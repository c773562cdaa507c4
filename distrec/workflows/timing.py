"""Where a run's time went, from the stages that it announced."""

from collections import defaultdict
from typing import Any

from distrec.training.refit import REFITTING

STARTING = "Starting"
# By the first word of a stage's name.
_ACTIVITIES = {STARTING: "starting", "Trials": "trials", "Scoring": "validation", "Ranking": "validation"}

Laps = list[tuple[str, float]]


def time_spent(preparing: Laps, others: Laps, metrics: dict[str, Any]) -> dict[str, Any]:
    """Seconds by activity. Steps and waiting count every start of a resumed run; the rest, its last."""
    speed, report = metrics["speed"], metrics["insights"]["seconds"]
    refit = sum(seconds for name, seconds in others if name == REFITTING)
    laps = [
        (_ACTIVITIES.get(name.split()[0], "other"), seconds) for name, seconds in others if name != REFITTING
    ]
    # A run ends by scoring each held-out part, and the last stage takes in the report's measuring.
    last = len(laps) - sum(part in metrics for part in ("valid", "test"))
    laps[last:] = [("scoring", seconds) for _, seconds in laps[last:]]
    spent = _totals([*laps, (laps[-1][0], -report)])
    spent["trials" if "tune" in metrics else "other"] -= speed["train_s"]
    waiting = speed["train_s"] * speed["data_wait_share"]
    spent |= {"steps": speed["train_s"] - waiting, "waiting": waiting, "report": report} | (
        {"refit": refit} if refit else {}
    )
    return {"preparing": dict(_totals(preparing))} | {name: max(it, 0.0) for name, it in spent.items()}


def _totals(laps: Laps) -> defaultdict[str, float]:
    totals = defaultdict[str, float](float)
    for name, seconds in laps:
        totals[name] += seconds
    return totals
