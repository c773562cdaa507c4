"""The conditions that held-out rows are scored under, after the CC-CC paper's protocol."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from distrec.features.layout import Field, Layout
from distrec.hashing import random_bits
from distrec.sampling import Masks
from distrec.shards.rows import EncodedRows

# The share of user and of item IDs made cold, and the share of their feature values hidden.
SCENARIOS = {"as_is": (0.0, 0.0), "cold": (0.3, 0.0), "cold_missing": (0.3, 0.1)}
# The report follows accuracy through these shares of values hidden.
MISSING_SHARES = (0.0, 0.1, 0.2, 0.3, 0.4, 0.5)
# Hiding each field in turn takes work in the square of their number, so only so many are tried: all of up to
# 200, and ever fewer of more.
HIDDEN_TIMES_ALL_FIELDS, MIN_HIDDEN_FIELDS = 200 * 200, 16


def fields_to_hide(count: int) -> int:
    """For how many of a model's fields the report measures what their loss costs."""
    return min(count, max(HIDDEN_TIMES_ALL_FIELDS // max(count, 1), MIN_HIDDEN_FIELDS))


def scenario_codes(layout: Layout, rows: EncodedRows, names: Iterable[str]) -> Iterator[np.ndarray]:
    """The rows' codes in each scenario. What a row loses follows from its random key, the same in any run."""
    return (
        with_gaps(layout, rows.codes[:, : layout.width], rows.random_keys, *SCENARIOS[name]) for name in names
    )


def with_gaps(
    layout: Layout, codes: np.ndarray, random_keys: np.ndarray, cold: float, missing: float
) -> np.ndarray:
    """The codes with these shares of IDs and of values hidden. A larger share hides the same, and more."""
    groups = {"cold": (layout.ids, cold), "missing": (layout.content, missing)}
    hidden = np.zeros((len(codes), len(layout.fields)), bool)
    for purpose, (fields, share) in groups.items():
        if share:
            Masks([field.index for field in fields], share).draw(random_bits(random_keys, purpose), hidden)
    return layout.hide(codes, hidden) if hidden.any() else codes


def without(layout: Layout, codes: np.ndarray, field: Field) -> np.ndarray:
    """The codes with one field hidden in every row."""
    hidden = np.zeros((len(codes), len(layout.fields)), bool)
    hidden[:, field.index] = True
    return layout.hide(codes, hidden)


def field_cost(
    field: Field, rows: int = 0, cost: float | None = None, error: float | None = None
) -> dict[str, Any]:
    """An entry of `diagnostics.features`. One of no rows was not measured."""
    named = {"name": field.name, "side": field.side, "kind": field.kind}
    return named | {"rows": rows, "cost": cost, "error": error}
