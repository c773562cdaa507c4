"""What a section is made of. Each chart works out its geometry, and the template draws it."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import ClassVar

Point = tuple[float, float | None]


@dataclass(frozen=True)
class Axis:
    """Round ticks that span some values, laid out from `start` to `end`."""

    ticks: list[float]
    start: float
    end: float

    @classmethod
    def over(cls, values: Sequence[float], start: float, end: float, least_step: float = 0) -> "Axis":
        low, high = min(values), max(values)
        rough = max((high - low) / 6, abs(high) * 1e-4, least_step) or 1
        unit = 10.0 ** math.floor(math.log10(rough))
        step = next(factor * unit for factor in (1, 2, 5, 10) if factor * unit >= rough)
        first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
        return cls([number * step for number in range(first, max(last, first + 1) + 1)], start, end)

    def place(self, value: float) -> float:
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(self.start + share * (self.end - self.start), 2)

    def labels(self, percent: bool) -> list[tuple[float, str]]:
        step = (self.ticks[1] - self.ticks[0]) * (100 if percent else 1)
        form = f",.{max(-math.floor(math.log10(step) + 1e-6), 0)}{'%' if percent else 'f'}"
        return [(self.place(tick), format(tick, form)) for tick in self.ticks]


@dataclass
class LineChart:
    """Series differ in their markers and dashes too, so no reader depends on colour."""

    kind: ClassVar = "lines"
    title: str
    x_label: str
    y_label: str
    series: dict[str, list[Point]]
    percent: str = ""
    """The axes, of x and y, whose values are shares."""
    reference: tuple[str, list[Point]] | None = None
    """A plain line to compare with."""
    margins: Sequence[float] = ()
    """Whiskers for the points of the first series."""
    kept: int | None = None
    """The epoch to mark."""

    def __post_init__(self) -> None:
        defined = {name: [(x, y) for x, y in points if y is not None] for name, points in self.series.items()}
        self.series = {name: list(points) for name, points in defined.items() if points}

    def __bool__(self) -> bool:
        return bool(self.series)

    @cached_property
    def whiskers(self) -> list[tuple[float, float, float]]:
        pairs = zip(next(iter(self.series.values())), self.margins, strict=False)
        return [(x, (y or 0) - margin, (y or 0) + margin) for (x, y), margin in pairs]

    @cached_property
    def x(self) -> Axis:
        xs = [x for x, _ in self._points()]
        return Axis.over(xs, 74, 444, least_step=all(isinstance(x, int) for x in xs))

    @cached_property
    def y(self) -> Axis:
        ends = [end for _, *both in self.whiskers for end in both]
        return Axis.over([y for _, y in self._points() if y is not None] + ends, 222, 12)

    def path(self, points: list[tuple[float, float]]) -> str:
        return " ".join(f"{self.x.place(x)},{self.y.place(y)}" for x, y in points)

    def _points(self) -> Iterable[Point]:
        return chain(*self.series.values(), self.reference[1] if self.reference else ())


@dataclass(frozen=True)
class Row:
    label: str
    cells: list[str]
    bar: float | None = None
    margin: float = 0.0
    tag: str = ""
    faint: bool = False
    shades: Sequence[float] = ()
    """In place of a bar: a strip of shares."""


@dataclass(frozen=True)
class Table:
    """Rows with their bars. Past the first `open_rows`, they are folded away."""

    kind: ClassVar = "table"
    title: str
    headings: list[str]
    """Of the label, of the bar if the rows have any, and of each cell."""
    rows: list[Row]
    wide: bool = False
    open_rows: int = 12

    def __bool__(self) -> bool:
        return bool(self.rows)

    @property
    def drawn(self) -> bool:
        return len(self.headings) > 1 + len(self.rows[0].cells)

    @cached_property
    def _span(self) -> tuple[float, float]:
        ends = [0.0, *(row.bar + side * row.margin for row in self.rows if row.bar for side in (-1, 1))]
        return min(ends), max(ends) - min(ends) or 1

    def place(self, value: float) -> float:
        """In percent of the bars' column."""
        return round(100 * (value - self._span[0]) / self._span[1], 2)


@dataclass(frozen=True)
class PageSection:
    anchor: str
    title: str
    lead: str
    charts: Sequence[LineChart | Table] = field(default_factory=list)
    method: str = ""
    """How it was measured."""
