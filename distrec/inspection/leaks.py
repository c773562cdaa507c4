"""Columns that give the label away, because they are written after the user has acted."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import bdtr, bdtrc

from distrec.features.keys import MISSING
from distrec.features.values import Values
from distrec.hashing import random_bits
from distrec.inspection import names
from distrec.inspection.cell_keys import cell_keys, distinct_keys, is_numbers, member_rows

# A whole model seldom reaches an AUC of 0.9 on clicks, so one honest column does not.
SURE_AUC, DOUBTFUL_AUC, NAMED_AUC = 0.97, 0.9, 0.7
FEWEST_OF_A_CLASS, BUCKETS = 20, 32
CHANCE = 1e-4
RARE = 0.2


@dataclass(frozen=True)
class Leak:
    evidence: str
    sure: bool


class LeakFinder:
    def __init__(self, labels: np.ndarray, item_keys: np.ndarray) -> None:
        """Ratings are judged as above their mean or not."""
        self._labels, self._items, self._known = labels, item_keys, np.isfinite(labels)
        known = labels[self._known]
        self._high = known > known.sum() / max(len(known), 1)
        self._outcome = "the label is 1" if np.isin(known, (0, 1)).all() else "the label is above its mean"

    def on_rows(self, rows: np.ndarray) -> "LeakFinder":
        return LeakFinder(self._labels[rows], self._items[rows])

    def judge(self, name: str, values: Values, of_entity: bool) -> Leak | None:
        """What is fixed for a user or an item is known beforehand, so it may be as strong as it likes."""
        if self._high.all() or not self._high.any():
            return None
        keys = cell_keys(values)[self._known]
        named = names.is_outcome(name) and not of_entity
        found = [self._judge_rows(what, rows) for what, rows in self._marked(values, keys, of_entity)]
        auc = self._auc(_buckets(values[self._known]) if is_numbers(values) else keys)
        predicts = f"alone, it predicts the label with an AUC of {auc:.2f}"
        if auc >= (SURE_AUC if of_entity else DOUBTFUL_AUC):
            found.append(Leak(predicts, auc >= SURE_AUC and not of_entity))
        if leak := max(filter(None, found), key=lambda it: it.sure, default=None):
            # Where an item was shown is decided before the click, however much it matters.
            honest = names.suggests(name, names.LAYOUT) and not (leak.sure or named)
            return None if honest else Leak(leak.evidence, leak.sure or named)
        if named and auc >= NAMED_AUC:
            return Leak(f"it is named like a user's response, and {predicts}", False)
        if named and ((keys != MISSING) & (keys != 0)).mean() < RARE:
            return Leak("it is seldom set, and is named like a user's response", False)
        return None

    def _marked(self, values: Values, keys: np.ndarray, of_entity: bool) -> Iterator[tuple[str, np.ndarray]]:
        """The rows in which the column says that something happened, in each way of saying so."""
        given = keys != MISSING
        yield "it is given", given
        yield "it is missing", ~given
        if isinstance(values, pa.Array) and pa.types.is_integer(values.type.value_type):
            rows, holds = member_rows(values), np.zeros(len(values), bool)
            holds[rows[values.flatten().to_numpy() == self._items[rows]]] = True
            yield "it holds the row's own item", holds[self._known]
        if given.any() and not of_entity:
            distinct, counts = distinct_keys(keys)
            yield "it is not zero", given & (keys != 0)
            yield "it is not at its usual value", given & (keys != distinct[counts.argmax()])

    def _judge_rows(self, what: str, rows: np.ndarray) -> Leak | None:
        count, hits, usual = int(rows.sum()), int(self._high[rows].sum()), self._high.mean()
        if count in (0, len(rows)):
            return None
        rate = hits / count
        odds = (hits + 1e-9) / (count - hits + 1e-9) * (1 - usual) / usual
        evidence = f"where {what}, {self._outcome} in {rate:.0%} of rows, against {100 * usual:.2g}% of all"
        if hits >= 3 and bdtrc(hits - 1, count, usual) < CHANCE:
            if rate >= 0.9 and odds >= 10:
                return Leak(evidence, True)
            if rows.mean() < RARE and odds >= (4 if rate >= 0.75 else 20):
                return Leak(evidence, False)
        if odds < 1 / 50 and bdtr(hits, count, usual) < CHANCE**2:
            return Leak(evidence, False)
        return None

    def _auc(self, keys: np.ndarray) -> float:
        """Of each value's mean label, learnt on half of the rows and judged on the other half."""
        codes = pc.dictionary_encode(pa.array(keys)).indices.to_numpy()
        learnt = random_bits(np.arange(len(keys)), "halves") % np.uint64(2) == 0
        high, size = self._high[~learnt], codes.max() + 1
        if min(high.sum(), (~high).sum()) < FEWEST_OF_A_CLASS:
            return 0.5
        hits = np.bincount(codes[learnt], self._high[learnt], size)
        rates = (hits + self._high.mean()) / (np.bincount(codes[learnt], minlength=size) + 1)
        ranks = np.unique(rates, return_inverse=True)[1][codes[~learnt]]
        highs, lows = np.bincount(ranks[high], minlength=size), np.bincount(ranks[~high], minlength=size)
        return float(highs @ (np.cumsum(lows) - lows / 2) / highs.sum() / lows.sum())


def _buckets(numbers: np.ndarray) -> np.ndarray:
    finite = np.isfinite(numbers)
    edges = np.quantile(numbers[finite], np.linspace(0, 1, BUCKETS + 1)) if finite.any() else []
    return np.where(finite, np.searchsorted(edges, numbers), -1)
