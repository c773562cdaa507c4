"""Labels, weights and times: reading them, and finding the wrong ones before any work is done."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from distrec.config import Config
from distrec.config.schema import target_columns, time_columns
from distrec.errors import InputError
from distrec.features.counters import CounterEncoder
from distrec.features.decayed_sums import Events
from distrec.features.keys import MISSING
from distrec.features.labels import Magnitudes
from distrec.features.parsing.columns import as_numbers, as_times, naming, scaled_times
from distrec.features.parsing.times import LATEST
from distrec.features.values import Values, id_keys
from distrec.hashing import random_bits, scramble
from distrec.readers.fingerprints import fingerprint_columns, fingerprints

LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


def read_labels(config: Config, rows: pa.Table) -> np.ndarray:
    return _read_numbers(rows, config.data.label, config.rules.label_hint)


def read_weights(config: Config, rows: pa.Table) -> np.ndarray:
    return _read_numbers(rows, config.data.weight, "A weight is one plain number in each row, such as 0.5.")


def read_requests(config: Config, rows: pa.Table) -> np.ndarray:
    """A hash of each row's request, which is zero where it has none."""
    if config.data.request not in rows.column_names:
        return np.zeros(rows.num_rows, np.int64)
    keys = id_keys(str(config.data.request), rows[config.data.request])
    return np.where(keys == MISSING, 0, random_bits(keys, "request").view(np.int64))


def optional_times(config: Config, rows: pa.Table) -> np.ndarray:
    """NaN where a row has none."""
    if config.data.time not in rows.column_names:
        return np.full(rows.num_rows, np.nan)
    return np.where(np.isfinite(times := read_times(config, rows)), times, np.nan)


def read_events(
    counters: CounterEncoder, rows: pa.Table, values: Mapping[str, Values], negatives: float = 1
) -> Events:
    """Labelled rows as counters see them. `negatives` is the share of unclicked rows that were logged."""
    config, scale, keys = counters.config, counters.scale, counters.keys(counters.values(values))
    labels, times = read_labels(config, rows), optional_times(config, rows)
    weights = read_weights(config, rows) / scale.usual_weight
    surpluses = (labels - counters.expected_labels(values)).astype(np.float32)
    hashes = scramble(fingerprints(config, rows, times) + surpluses.view(np.uint32))
    hashes += np.bitwise_xor.reduce(keys, axis=1).view(np.uint64)
    weights = np.where(labels == 0, weights / negatives, weights).astype(np.float32)
    # Preparing keeps a few bits beside a fingerprint.
    return Events(keys, times, weights, surpluses, (scramble(hashes) >> np.uint64(5)).view(np.int64))


def event_columns(counters: CounterEncoder) -> list[str]:
    config = counters.config
    return (
        counters.event_features
        + fingerprint_columns(config, timed=True)
        + target_columns(config)
        + time_columns(config)
    )


def read_times(config: Config, rows: pa.Table) -> np.ndarray:
    assert config.data.time
    with naming(f"column {config.data.time!r}"):
        return as_times(rows[config.data.time])


@dataclass
class _Violation:
    rows: int
    example: float
    example_row: int


class TargetErrors:
    """The rows that break each rule, counted over all files."""

    def __init__(self) -> None:
        self._by_rule: dict[str, _Violation] = {}
        self._time_forms: dict[str, tuple[float, int]] = {}
        """For each form that a time had, one such number and its row."""
        self._magnitudes: dict[str, Magnitudes] = {}
        """Of the ratings and the weights, by what a message calls them."""

    def check_targets(self, config: Config, rows: pa.Table, numbers: np.ndarray) -> None:
        labels, weights = read_labels(config, rows), read_weights(config, rows)
        if config.rules.binary_labels:
            rule, right = "0 or 1 (ratings need `task: rating`)", (labels == 0) | (labels == 1)
        else:
            rule, right = "a finite number", np.abs(labels) <= LARGEST_FLOAT32
        self.check(f"The label {config.data.label!r} must be {rule}", labels, right, numbers)
        rule = f"The weight {config.data.weight!r} must be a finite number, zero or more"
        right_weights = (weights >= 0) & (weights <= LARGEST_FLOAT32)
        self.check(rule, weights, right_weights, numbers)
        if not (right.all() and right_weights.all()):
            return
        if config.rules.measured_labels and config.data.label:
            sizes = self._magnitudes.setdefault(f"The label {config.data.label!r}", Magnitudes(squared=True))
            sizes.add(labels * (weights > 0), numbers)
        if config.data.weight:
            fresh = Magnitudes(harmful_ratio=config.rules.harmful_weight_ratio)
            self._magnitudes.setdefault(f"The weight {config.data.weight!r}", fresh).add(weights, numbers)

    def check_times(self, config: Config, rows: pa.Table, numbers: np.ndarray) -> None:
        with naming(f"column {config.data.time!r}"):
            column = rows[config.data.time]
            times, days, finer, counts = scaled_times(column)
        self.check(f"The time {config.data.time!r} must be given", times, np.isfinite(times), numbers)
        huge = np.any(counts) and counts & (times >= LATEST)
        for form, matching in {"day": days, "finer": finer, "count": counts, "huge": huge}.items():
            if form not in self._time_forms and np.any(matching):
                first = int(np.argmax(matching))
                self._time_forms[form] = as_numbers(column[first : first + 1])[0], int(numbers[first])

    def check(self, rule: str, values: np.ndarray, right: np.ndarray, numbers: np.ndarray) -> None:
        if len(wrong := np.flatnonzero(~right)):
            self._add(rule, _Violation(len(wrong), values[wrong[0]], int(numbers[wrong[0]])))

    def merge(self, other: Self) -> None:
        self.merge_time_forms(other)
        for rule, violation in other._by_rule.items():
            self._add(rule, violation)
        for subject, magnitudes in other._magnitudes.items():
            if subject in self._magnitudes:
                self._magnitudes[subject].merge(magnitudes)
            else:
                self._magnitudes[subject] = deepcopy(magnitudes)

    def merge_time_forms(self, other: Self) -> None:
        self._time_forms = other._time_forms | self._time_forms

    def finds_wild(self, other: Self) -> bool:
        """Whether another's values would be wild among these, which have none that is."""
        both = deepcopy(self)
        both.merge(other)
        return any(
            sizes.wild() and not self._magnitudes.get(subject, sizes).wild()
            for subject, sizes in both._magnitudes.items()
        )

    def raise_any(self, place_of_row: Callable[[int], str]) -> None:
        for rule, violation in self._by_rule.items():
            value = "null" if np.isnan(violation.example) else f"{violation.example:g}"
            count = "1 row is" if violation.rows == 1 else f"{violation.rows:,} rows are"
            raise InputError(
                f"{rule}, but {count} not. The first is {value}, in {place_of_row(violation.example_row)}. "
                "Correct or drop those rows."
            )

        for subject, magnitudes in self._magnitudes.items():
            if wild := magnitudes.wild():
                more = f", and as wild in {wild.rows - 1:,} more" if wild.rows > 1 else ""
                raise InputError(
                    f"{subject} is {wild.first:g} in {place_of_row(wild.first_row)}{more}. All others are "
                    f"within {wild.bound:g} of zero, and would count for nothing beside it. Correct, cap or "
                    "drop such rows."
                )

        # Dates were brought to seconds and counts were not, which would change the order of these.
        for forms in (("day", "count"), ("finer", "huge")):
            if all(form in self._time_forms for form in forms):
                (date, date_row), (other, other_row) = (self._time_forms[form] for form in forms)
                raise InputError(
                    f"data.time holds {date:.0f}, which reads as a date, in {place_of_row(date_row)}, and "
                    f"{other:.0f}, which does not, in {place_of_row(other_row)}. Correct the wrong one, or "
                    "write the column as timestamps."
                )

    def _add(self, rule: str, violation: _Violation) -> None:
        self._by_rule.setdefault(rule, replace(violation, rows=0)).rows += violation.rows


def _read_numbers(rows: pa.Table, name: str | None, hint: str) -> np.ndarray:
    if not name:
        return np.ones(rows.num_rows)
    with naming(f"column {name!r}"):
        return as_numbers(rows[name], hint)
