"""Noticing that a column is not what it was in the earlier run."""

from dataclasses import dataclass

from distrec.features.fitting import Statistics
from distrec.features.vocabulary import Vocabulary

# A share has jumped if it moved by the first of these, or by the second and to several times what it was.
LARGE_JUMP, SMALL_JUMP, TIMES = 0.1, 0.02, 3
FEWEST_ROWS = 20

Shares = dict[str, dict[str, float]]
"""By column: the share of rows where it is `null`, and of its values that are `unknown` to the model."""


@dataclass(frozen=True)
class Drift:
    feature: str
    share: str
    before: float
    now: float

    def __str__(self) -> str:
        return (
            f"The {self.share} share of {self.feature!r} has jumped from {self.before:.1%} to {self.now:.1%}."
        )


def shares_of(statistics: Statistics, earlier: dict[str, Vocabulary]) -> Shares:
    """With no earlier vocabulary, the values seen only once say how many of the next will be new."""
    shares = {name: {"null": count / max(statistics.rows, 1)} for name, count in statistics.missing.items()}
    for name, counter in statistics.counts.items():
        keys, counts = counter.totals()
        unknown = earlier[name].codes(keys) == 0 if earlier else counts == 1
        shares[name]["unknown"] = float(counts[unknown].sum() / max(counts.sum(), 1))
    return shares


def find_drift(before: Shares, now: Shares, rows: int) -> list[Drift]:
    """A null share counts if it rose or fell. An unknown share falls by itself as the model learns."""
    found = []
    for name, shares in now.items():
        for kind, share in shares.items():
            low, high = sorted((before[name][kind], share))
            jumped = high - low >= (SMALL_JUMP if high > TIMES * low else LARGE_JUMP)
            if jumped and (high - low) * rows >= FEWEST_ROWS and (kind == "null" or share == high):
                found.append(Drift(name, kind, before[name][kind], share))
    return sorted(found, key=lambda it: -abs(it.now - it.before))
