"""The conditions that held-out rows are scored under, after the CC-CC paper's protocol."""

from collections.abc import Iterable, Iterator

import numpy as np

from distrec.data.records import Records
from distrec.features.layout import Layout
from distrec.hashing import random_bits
from distrec.sampling.masks import Masks

# The share of user and of item IDs made cold, and the share of their feature values hidden.
SCENARIOS = {"as_is": (0.0, 0.0), "cold": (0.3, 0.0), "cold_missing": (0.3, 0.1)}


def scenario_codes(layout: Layout, rows: Records, names: Iterable[str]) -> Iterator[np.ndarray]:
    """The rows' codes in each scenario. What a row loses follows from its lot, so all runs meet the same."""
    groups = {"cold": layout.ids, "missing": layout.given("user", "item")}
    for name in names:
        hidden = np.zeros((len(rows), len(layout.fields)), bool)
        for (purpose, fields), share in zip(groups.items(), SCENARIOS[name], strict=True):
            if share:
                Masks([field.index for field in fields], share).draw(random_bits(rows.lots, purpose), hidden)
        yield layout.hide(rows.codes, hidden) if hidden.any() else rows.codes
