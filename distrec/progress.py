"""What a run says while it works: bars on a terminal, plain lines in a log."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import rich.progress
from rich.console import Console
from rich.text import Text

from distrec.errors import printable

SECONDS_BETWEEN_LOG_LINES = 30


class Progress:
    """Hears of one stage of work after another. This base class says nothing."""

    def stage(self, name: str, total: int) -> None:
        """A stage of `total` units begins, and the one before it is over."""

    def reached(self, done: int) -> None:
        """This many units of the stage are done."""

    def note(self, text: str) -> None:
        """A line that stays."""

    def curves(self, step: int, points: dict[str, float]) -> None:
        """Learning curves have reached a step."""

    def validated(self, epoch: int, loss: float, seconds: float) -> None:
        """After an epoch: the validation loss of the best model so far, and the time that steps took."""

    def asked_to_stop(self) -> bool:
        return False


class Relay(Progress):
    """Passes on what a person reads. Subclasses act on the rest."""

    def __init__(self, shown: Progress) -> None:
        self.shown = shown

    def stage(self, name: str, total: int) -> None:
        self.shown.stage(name, total)

    def reached(self, done: int) -> None:
        self.shown.reached(done)

    def note(self, text: str) -> None:
        self.shown.note(text)


class OneStage(Relay):
    """Gives one name to all the stages of some work."""

    def __init__(self, shown: Progress, name: str) -> None:
        super().__init__(shown)
        self._name = name

    def stage(self, name: str, total: int) -> None:
        super().stage(self._name, total)

    def note(self, text: str) -> None:
        super().note(f"{self._name}. {text}")

    def asked_to_stop(self) -> bool:
        return self.shown.asked_to_stop()


class Stopwatch(Relay):
    """Times each stage, from its beginning to that of the next."""

    def __init__(self, shown: Progress, first: str) -> None:
        super().__init__(shown)
        self._beginnings = [(first, time.perf_counter())]

    def stage(self, name: str, total: int) -> None:
        self._beginnings.append((name, time.perf_counter()))
        super().stage(name, total)

    def laps(self) -> list[tuple[str, float]]:
        """The stages so far, and their seconds."""
        marks = [*self._beginnings, ("", time.perf_counter())]
        return [(name, ended - began) for (name, began), (_, ended) in pairwise(marks)]


def plain_console(stderr: bool = False) -> Console:
    """A console that prints users' column names and paths as plain text, brackets and all."""
    return _PlainConsole(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


@contextmanager
def show_progress(quiet: bool = False) -> Iterator[Progress]:
    console = plain_console(stderr=True)
    if quiet:
        yield Progress()
    elif console.is_terminal:
        with rich.progress.Progress(console=console, transient=True, refresh_per_second=4) as bars:
            yield _Bars(bars)
    else:
        yield _LogLines(console)


class _LogLines(Progress):
    def __init__(self, console: Console) -> None:
        self.console = console

    def stage(self, name: str, total: int) -> None:
        self.name, self.total, self.said_at = name, total, time.monotonic()

    def reached(self, done: int) -> None:
        if time.monotonic() - self.said_at > SECONDS_BETWEEN_LOG_LINES:
            amount = f"{done / self.total:.0%}" if done <= self.total else f"{done:,}"
            self.note(f"{self.name}: {amount}")
            self.said_at = time.monotonic()

    def note(self, text: str) -> None:
        self.console.print(text)


class _Bars(Progress):
    def __init__(self, bars: rich.progress.Progress) -> None:
        self.bars = bars
        self.task = bars.add_task("Starting", total=None)

    def stage(self, name: str, total: int) -> None:
        self.bars.reset(self.task, total=total, description=name)

    def reached(self, done: int) -> None:
        self.bars.update(self.task, completed=done)

    def note(self, text: str) -> None:
        self.bars.console.print(text)


class _PlainConsole(Console):
    def render_str(self, text: str, **options: Any) -> Text:
        """Every line and every cell of a table passes through here."""
        return super().render_str("\n".join(map(printable, text.split("\n"))), **options)
