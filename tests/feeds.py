"""A made-up feed, whose items live for a day or two. So the newest rows say most about tomorrow."""

import numpy as np
import pandas as pd

DAY = 86_400


def feed(rows, first_day, days, seed=0):
    random = np.random.default_rng([seed, int(100 * first_day)])
    day = first_day + np.sort(random.random(rows)) * days
    item = ((day - random.exponential(1.0, rows) + 30) * 12).astype(int)
    appeal = np.random.default_rng(1).normal(0, 1.3, 2000)[item]
    return pd.DataFrame(
        {
            "user": random.integers(0, 300, rows),
            "item": item,
            "time": (1_800_000_000 + day * DAY).astype(int),
            "price": 5.0 + item % 9,
            "click": (random.logistic(size=rows) < appeal - 1).astype(int),
        }
    )


def request_feed(requests, first_day, days, seed=0):
    """Five rows to a request, of which the first places are clicked more."""
    rows = feed(5 * requests, first_day, days, seed)
    rows["request"], rows["position"] = int(first_day * 1e6) + rows.index // 5, rows.index % 5
    rows[["user", "time"]] = rows.groupby("request")[["user", "time"]].transform("first")
    rows["click"] *= np.random.default_rng(seed).random(len(rows)) < 1 - rows["position"] / 6
    return rows


def feed_config(folder, rows, name="run", timed=True):
    rows.to_parquet(folder / f"{name}.parquet", index=False)
    return {
        "data": {
            "train": str(folder / f"{name}.parquet"),
            "label": "click",
            "time": "time" if timed else None,
        },
        "user": {"id": "user"},
        "item": {"id": "item", "features": {"price": "number"}},
        "output": str(folder / name),
    }


def plain_sums(events, time):
    """What `decayed_sums` should give for one key's rows, straight from the definition."""
    ages = time - events.times
    decayed = [events.weights * 0.5 ** (ages / life) for life in (600, 7200, DAY, np.inf)]
    return [
        *(weights.sum() for weights in decayed),
        *((weights * events.surpluses).sum() for weights in decayed),
        ages.max(initial=-np.inf),
        ages.min(initial=np.inf),
        ages[events.surpluses > 0].min(initial=np.inf),
    ]
