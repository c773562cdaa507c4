"""Labels, weights and times: reading them, and finding the wrong ones before any work is done."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from distrec.config import Config
from distrec.errors import InputError
from distrec.features.columns import Column, as_numbers, as_times, naming

LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
# What the years 2000 to 2096 look like in each unit. Timestamps, dates and ISO text are read as seconds.
TIME_UNITS = {
    "days such as 20270131": (2e7, 2.1e7),
    "seconds or timestamps": (9.5e8, 4e9),
    "milliseconds": (9.5e11, 4e12),
    "microseconds": (9.5e14, 4e15),
    "nanoseconds": (9.5e17, 4e18),
}


def read_labels(config: Config, rows: pa.Table) -> np.ndarray:
    return _read(as_numbers, rows, config.data.label) if config.data.label else np.ones(rows.num_rows)


def read_weights(config: Config, rows: pa.Table) -> np.ndarray:
    return _read(as_numbers, rows, config.data.weight) if config.data.weight else np.ones(rows.num_rows)


def read_times(config: Config, rows: pa.Table) -> np.ndarray:
    assert config.data.time
    return _read(as_times, rows, config.data.time)


def _read(reader: Callable[[Column], np.ndarray], rows: pa.Table, name: str) -> np.ndarray:
    with naming(f"column {name!r}"):
        return reader(rows[name])


@dataclass
class _Fault:
    rows: int
    example: float
    example_row: int


class Faults:
    """The rows that break each rule, counted over all files."""

    def __init__(self) -> None:
        self._by_rule: dict[str, _Fault] = {}
        self._time_units: dict[str | None, int] = {}

    def check_targets(self, config: Config, rows: pa.Table, numbers: np.ndarray) -> None:
        labels, weights = read_labels(config, rows), read_weights(config, rows)
        if config.task == "click":
            rule, right = "0 or 1 (ratings need `task: rating`)", (labels == 0) | (labels == 1)
        else:
            rule, right = "a finite number", np.abs(labels) <= LARGEST_FLOAT32
        self.check(f"The label {config.data.label!r} must be {rule}", labels, right, numbers)
        rule = f"The weight {config.data.weight!r} must be a finite number, zero or more"
        self.check(rule, weights, (weights >= 0) & (weights <= LARGEST_FLOAT32), numbers)

    def check_times(self, config: Config, rows: pa.Table, numbers: np.ndarray) -> None:
        times = read_times(config, rows)
        self.check(f"The time {config.data.time!r} must be given", times, np.isfinite(times), numbers)
        unit = next(
            (name for name, (low, high) in TIME_UNITS.items() if low <= times.min() <= times.max() <= high),
            None,
        )
        self._time_units.setdefault(unit, int(numbers[0]))

    def check(self, rule: str, values: np.ndarray, right: np.ndarray, numbers: np.ndarray) -> None:
        if len(wrong := np.flatnonzero(~right)):
            self._add(rule, _Fault(len(wrong), values[wrong[0]], int(numbers[wrong[0]])))

    def merge(self, other: Self) -> None:
        self._time_units = other._time_units | self._time_units
        for rule, fault in other._by_rule.items():
            self._add(rule, fault)

    def raise_any(self, place_of_row: Callable[[int], str]) -> None:
        for rule, fault in self._by_rule.items():
            value = "null" if np.isnan(fault.example) else f"{fault.example:g}"
            count = "1 row is" if fault.rows == 1 else f"{fault.rows:,} rows are"
            raise InputError(
                f"{rule}, but {count} not. The first is {value}, in {place_of_row(fault.example_row)}. "
                "Correct or drop those rows."
            )

        if len(self._time_units) > 1 and None not in self._time_units:
            places = " and ".join(f"{unit} in {place_of_row(row)}" for unit, row in self._time_units.items())
            raise InputError(f"The time is in different units: {places}. Write it alike in every file.")

    def _add(self, rule: str, fault: _Fault) -> None:
        self._by_rule.setdefault(rule, _Fault(0, fault.example, fault.example_row)).rows += fault.rows
