"""Values such as `NA` or -1 that stand for no ID, which training would take for one busy user or item."""

import re
from dataclasses import dataclass

import numpy as np

from distrec.features.values import id_keys
from distrec.inspection.cell_keys import distinct_keys
from distrec.inspection.sample import Sample

LEAST_SHARE, LEAST_SHARE_BY_COUNT = 0.01, 0.05
FEWEST_IDS, MOST_PLACEHOLDERS = 10, 5
_NOBODY = r"(?i)\W*(n/?a|none|null|nil|nan|unknown|undefined|missing|not set|guest|anonymous|anon)?\W*"


@dataclass(frozen=True)
class Placeholders:
    keys: list[int]
    spellings: list[str]
    share: float

    def __str__(self) -> str:
        return (
            f"{self.share:.0%} of rows have {' or '.join(map(repr, self.spellings))}, which is learnt as one "
            "known ID. If it stands for no ID, write those cells empty or as nulls."
        )


def find_placeholders(name: str, sample: Sample) -> Placeholders | None:
    """IDs that lead the others in rows: by a little if they are odd in form too, or else by far."""
    # Files may differ in the ID's type, and a type that they all fit could round it.
    keys = np.concatenate([id_keys(name, it.rows[name]) for it in sample.stretches])
    column = sample.column(name)
    distinct, counts = distinct_keys(keys)
    order = np.argsort(-counts, kind="stable")
    distinct, shares = distinct[order], counts[order] / len(keys)
    rest = distinct[MOST_PLACEHOLDERS:]
    # A whole number is its own key, and the keys of other text are spread over 64 bits.
    numbered = bool(((rest >= 0) & (rest < 2**56)).all())
    found: dict[int, str] = {}
    next_share = shares[MOST_PLACEHOLDERS] if len(distinct) >= FEWEST_IDS else np.inf
    for place in np.flatnonzero(shares[:MOST_PLACEHOLDERS] >= LEAST_SHARE)[::-1]:
        cell, share = str(column[int(np.argmax(keys == distinct[place]))]).removesuffix(".0"), shares[place]
        odd = (numbered and not cell.isdigit()) or cell == "-1"
        lead = 4 if re.fullmatch(r"[0-]+|9{3,}", cell) else 10
        outnumbers = share >= max(lead * next_share, LEAST_SHARE_BY_COUNT)
        if re.fullmatch(_NOBODY, cell) or outnumbers or (odd and share >= 2 * next_share):
            found = {place: cell} | found
        else:
            next_share = max(next_share, share)
    places = list(found)
    return Placeholders(distinct[places].tolist(), [*found.values()], shares[places].sum()) if found else None
