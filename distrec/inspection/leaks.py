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
from distrec.inspection.cells import Members, cell_keys, distinct_keys, is_members, is_numbers, member_rows

# A whole model seldom reaches an AUC of 0.9 on clicks, so one honest column does not.
SURE_AUC, DOUBTFUL_AUC, NAMED_AUC = 0.97, 0.9, 0.7
MIN_OF_A_CLASS, BUCKETS = 20, 32
CHANCE = 1e-4
RARE = 0.2
# As shares of the rows with one outcome.
MIN_MEMBER_SHARE, MAX_SHOWN_AGAIN = 0.05, 0.25
# For telling totals of the labels.
MIN_IDS, MAX_LEFT, STANDARD_ERRORS = 30, 0.7, 4
LARGEST_COUNT = 1e9


@dataclass(frozen=True)
class Leak:
    evidence: str
    sure: bool


class LeakFinder:
    def __init__(self, labels: np.ndarray, ids: dict[str, np.ndarray]) -> None:
        """`ids` are each row's keys, by side. Ratings are classed as above their mean or not."""
        self.labels, self.ids, self.known = labels, ids, np.isfinite(labels)
        known = labels[self.known]
        self.high = known > known.sum() / max(len(known), 1)
        self.outcome = "the label is 1" if np.isin(known, (0, 1)).all() else "the label is above its mean"
        # A row that was logged twice stays in one half, or any column that tells rows apart would predict.
        users, items = ids["user"][self.known], ids["item"][self.known]
        pairs = random_bits(users).view(np.int64) + items
        pairs = np.where((users == MISSING) | (items == MISSING), np.arange(len(known)), pairs)
        self._learnt = random_bits(pairs, "halves") % np.uint64(2) == 0

    def on_rows(self, rows: np.ndarray) -> "LeakFinder":
        return LeakFinder(self.labels[rows], {side: keys[rows] for side, keys in self.ids.items()})

    def find(self, name: str, values: Values, owner: str | None) -> Leak | None:
        """What is fixed for a user or an item is known beforehand, so it may be as strong as it likes."""
        if self.high.all() or not self.high.any():
            return None
        values = values.take(np.flatnonzero(self.known))
        keys, named = cell_keys(values), names.is_outcome(name) and not owner
        leaks = [self._leak_in_rows(what, rows) for what, rows in _marked(keys, bool(owner))]
        auc = self.auc(values)
        if is_members(values):
            leaks.append(self._leak_of_item(values))
            if not owner:
                members = Members.of(values)
                leaks += self._leaks_of_members(members)
                auc = max(auc, self._auc_of(members.log_odds(self.high, self._learnt)))
        predicts = f"alone, it predicts the label with an AUC of {auc:.2f}"
        if auc >= (SURE_AUC if owner else DOUBTFUL_AUC):
            leaks.append(Leak(predicts, auc >= SURE_AUC and not owner))
        if owner and _is_total_of_labels(values, self.ids[owner][self.known], self.labels[self.known]):
            return Leak(f"it seems to be a total or a mean of each {owner}'s labels in these very rows", True)
        if leak := max(filter(None, leaks), key=lambda leak: leak.sure, default=None):
            # Where an item was shown is decided before the click, however much it matters.
            honest = names.suggests(name, names.LAYOUT) and not (leak.sure or named)
            return None if honest else Leak(leak.evidence, leak.sure or named)
        if not owner and auc >= self._min_auc_by_name(name, values, keys):
            return Leak(f"it is named like a user's response, and {predicts}", False)
        if named and ((keys != MISSING) & (keys != 0)).mean() < RARE:
            return Leak("it is seldom set, and is named like a user's response", False)
        return None

    def auc(self, values: Values, high: np.ndarray | None = None) -> float:
        """Of each value's mean label, learnt on half of the known rows and evaluated on the other half."""
        high = self.high if high is None else high
        keys = _buckets(values) if is_numbers(values) else cell_keys(values)
        codes, learnt = pc.dictionary_encode(pa.array(keys)).indices.to_numpy(), self._learnt
        size = codes.max() + 1
        hits, counts = (np.bincount(codes[rows], minlength=size) for rows in (learnt & high, learnt))
        auc = self._auc_of(((hits + high.mean()) / (counts + 1))[codes], high)
        if is_numbers(values):  # A rare label is too thinly spread over the buckets to show a plain trend.
            trend = self._auc_of(np.nan_to_num(values, nan=-np.inf), high)
            return max(auc, trend, 1 - trend)
        return auc

    def is_unordered(self, numbers: np.ndarray) -> bool:
        """Whether each value has a label rate of its own, which buckets of neighbouring values blur."""
        if not self.known.any():
            return False
        numbers = numbers[self.known]
        return self.auc(cell_keys(numbers)) > self.auc(numbers) + max(self._auc_noise, 0.01)

    @property
    def _auc_noise(self) -> float:
        """What chance alone does not add to an AUC: three standard errors."""
        return 3 * float(np.sqrt((1 / max(self.high.sum(), 1) + 1 / max((~self.high).sum(), 1)) / 6))

    def _auc_of(self, scores: np.ndarray, high: np.ndarray | None = None) -> float:
        high = (self.high if high is None else high)[~self._learnt]
        if min(high.sum(), (~high).sum()) < MIN_OF_A_CLASS:
            return 0.5
        ranks = np.unique(scores[~self._learnt], return_inverse=True)[1]
        highs, lows = (np.bincount(ranks[rows], minlength=ranks.max() + 1) for rows in (high, ~high))
        return float(highs @ (np.cumsum(lows) - lows / 2) / highs.sum() / lows.sum())

    def _min_auc_by_name(self, name: str, values: Values, keys: np.ndarray) -> float:
        """A flag or an amount that is named like a response need only go with the label."""
        flag = len(distinct_keys(keys)[0]) <= 2
        if not (names.is_outcome(name) or (flag and names.is_outcome(name, names.OUTCOME_FLAG))):
            return np.inf
        plain = not names.suggests(name, f"{names.CODE} {names.TALLY} {names.SETTING} mode rate ratio")
        weak = min(0.5 + max(self._auc_noise, 0.03), NAMED_AUC)
        return weak if plain and (flag or is_numbers(values)) else NAMED_AUC

    def _leak_of_item(self, lists: pa.LargeListArray) -> Leak | None:
        """An item that is shown again is in an honest history too, but such rows are few."""
        rows, holds = member_rows(lists), np.zeros(len(lists), bool)
        holds[rows[lists.flatten().to_numpy() == self.ids["item"][self.known][rows]]] = True
        leak = self._leak_in_rows("it holds the row's own item", holds)
        if not leak or max(holds[self.high].mean(), holds[~self.high].mean()) >= MAX_SHOWN_AGAIN:
            return leak
        return Leak(leak.evidence, False) if holds.mean() >= 0.01 else None

    def _leaks_of_members(self, members: Members) -> list[Leak | None]:
        """The members that go most with each outcome. Among many, some seem to by chance."""
        highs, lows, usual = members.counts(self.high), members.counts(~self.high), self.high.mean()
        leaks = []
        outcomes = (highs, lows, self.high, usual), (lows, highs, ~self.high, 1 - usual)
        for hits, misses, rows, share in outcomes:
            common = np.flatnonzero(hits >= MIN_MEMBER_SHARE * rows.sum())
            proven = bdtrc(hits[common] - 1, (hits + misses)[common], share) < CHANCE / max(len(hits), 1)
            if len(common := common[proven]):
                member = common[np.argmax(hits[common] / (misses[common] + 1))]
                leaks.append(self._leak_in_rows("it holds one word or member", members.rows_with(member)))
        return leaks

    def _leak_in_rows(self, what: str, rows: np.ndarray) -> Leak | None:
        count, hits, usual = int(rows.sum()), int(self.high[rows].sum()), self.high.mean()
        if count in (0, len(rows)):
            return None
        rate = hits / count
        odds = (hits + 1e-9) / (count - hits + 1e-9) * (1 - usual) / usual
        evidence = f"where {what}, {self.outcome} in {rate:.0%} of rows, against {100 * usual:.2g}% of all"
        if hits >= 3 and bdtrc(hits - 1, count, usual) < CHANCE:
            if rate >= 0.9 and odds >= 10:
                return Leak(evidence, True)
            if rows.mean() < RARE and odds >= (4 if rate >= 0.75 else 20):
                return Leak(evidence, False)
        if odds < 1 / 50 and bdtr(hits, count, usual) < CHANCE**2:
            return Leak(evidence, False)
        return None


def _marked(keys: np.ndarray, of_entity: bool) -> Iterator[tuple[str, np.ndarray]]:
    """The rows in which the column says that something happened, in each way of saying so."""
    given = keys != MISSING
    yield "it is given", given
    yield "it is missing", ~given
    if given.any() and not of_entity:
        distinct, counts = distinct_keys(keys)
        yield "it is not zero", given & (keys != 0)
        yield "it is not at its usual value", given & (keys != distinct[counts.argmax()])


def _buckets(numbers: np.ndarray) -> np.ndarray:
    finite = np.isfinite(numbers)
    edges = np.quantile(numbers[finite], np.linspace(0, 1, BUCKETS + 1)) if finite.any() else []
    return np.where(finite, np.searchsorted(edges, numbers), -1)


def _is_total_of_labels(values: Values, ids: np.ndarray, labels: np.ndarray) -> bool:
    """Whether a user's or an item's column was taken over the log's own rows, as its count of clicks is.

    Whatever is known of an item beforehand, its mean label still strays from that by chance, since its rows
    are few. A column that predicts the mean better than chance allows has counted those rows.
    """
    if not isinstance(values, np.ndarray):
        return False
    # Small counts are drafted as categories, whose keys are the numbers themselves.
    numbers = values if is_numbers(values) else np.where(values == MISSING, np.nan, values)
    rows = (ids != MISSING) & (np.abs(numbers) < LARGEST_COUNT)
    codes = np.unique(ids[rows], return_inverse=True)[1]
    repeated = np.bincount(codes) > 1
    if repeated.sum() < MIN_IDS:
        return False
    terms = None, labels[rows], labels[rows] ** 2, numbers[rows]
    counts, sums, squares, totals = (np.bincount(codes, term)[repeated] for term in terms)
    means, levels = sums / counts, totals / counts
    by_chance = (squares - sums * means) / (counts - 1)

    def too_close(*predictors: np.ndarray) -> bool:
        weights = np.sqrt(counts)
        design = np.column_stack([np.ones(len(counts)), 1 / counts, *predictors]) * weights[:, None]
        left = (means * weights - design @ np.linalg.lstsq(design, means * weights)[0]) ** 2
        shortfall = by_chance - left * len(counts) / (len(counts) - design.shape[1])
        proven = shortfall.sum() > STANDARD_ERRORS * np.linalg.norm(shortfall)
        return bool(proven and left.sum() < MAX_LEFT * by_chance.sum())

    # Some logs are made to have one click in so many rows, which needs no column to tell.
    return too_close(levels, levels / counts) and not too_close()
