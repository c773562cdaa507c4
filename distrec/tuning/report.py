"""A sweep's trials as a table and a plot."""

import csv
import io
import math
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from distrec.tuning.trials import TrialStore

_MARKERS = {"done": "o", "stopped": "x"}


def shown(loss: float) -> float:
    """NDCG is minimised as its negative."""
    return abs(loss)


def table(store: TrialStore, objective: str) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["trial", "status", objective, "epochs", "train_s", *map(_cell, store.space), "error"])
    for trial in store.trials:
        metric = shown(trial.figures[-1]) if trial.figures else ""
        values = map(_cell, (*store.values_of(trial).values(), trial.error))
        epochs, seconds = len(trial.figures), round(trial.seconds, 1)
        writer.writerow([trial.number, trial.status, metric, epochs, seconds, *values])
    return text.getvalue().encode()


def plot(store: TrialStore, objective: str) -> bytes:
    """Each trial's curve, then its last metric against each setting. A star marks the winner."""
    columns = min(len(store.space) + 1, 3)
    rows = math.ceil((len(store.space) + 1) / columns)
    figure = Figure((4 * columns, 3 * rows), layout="constrained")
    axes = [figure.add_subplot(rows, columns, place + 1) for place in range(len(store.space) + 1)]
    for trial in (trial for trial in store.trials if trial.status in _MARKERS):
        colour = "tab:red" if trial is store.best else "tab:blue" if trial.number == 0 else "grey"
        marker = "*" if trial is store.best else _MARKERS[trial.status]
        curve, values = list(map(shown, trial.figures)), store.values_of(trial)
        axes[0].plot(*zip(*enumerate(curve, 1), strict=True), ".-", color=colour, linewidth=0.8)
        for axis, (key, kind) in zip(axes[1:], store.space.items(), strict=True):
            value = str(values[key]).replace("$", r"\$") if hasattr(kind, "choices") else values[key]
            axis.plot([value], curve[-1:], marker, color=colour)
    for axis, name in zip(axes, ["epoch", *store.space], strict=True):
        axis.set_xlabel(name, parse_math=False)
        if getattr(store.space.get(name), "log", False):
            axis.set_xscale("log")
            axis.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
            axis.xaxis.set_major_formatter("{x:g}")
            axis.xaxis.set_minor_formatter(NullFormatter())
        axis.set_ylabel(f"valid {objective}")
    figure.suptitle("Red: the winner. Blue: the config as given. Crosses: stopped early.", fontsize=10)
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=90)
    return image.getvalue()


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) else value
