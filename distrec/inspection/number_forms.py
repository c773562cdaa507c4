"""Whether numbers measure something or are codes, and text that was meant as numbers."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distrec.config import Feature
from distrec.errors import InputError
from distrec.features.columns import as_numbers
from distrec.inspection import names
from distrec.inspection.cell_keys import share_matching

FEW_VALUES, MOST_COUNTS, MOST_WORDS = 32, 1000, 5
CATEGORY, NUMBER = Feature(kind="category"), Feature(kind="number")
DECIMAL_CURE = "To read them as a `number` from a text file, give its decimal mark with --decimal."

_PLAIN = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?$"
_GROUPED = r"^[-+]?\d{1,3}([%s]\d{3})*([%s]\d+)?$"
_AMOUNT = r"\d[\d.,' ]*"
_CURRENCY = r"[A-Z]{0,2}\p{Sc}|USD|EUR|GBP|JPY|CNY|INR|CHF|Rs\.?"
_DRESSED = rf"^[-+(]?(({_CURRENCY}|[<>~]) ?)?-?{_AMOUNT}(\p{{Sc}}|[%+)]|[\pL/°]{{1,8}})?$|^\d+(:\d\d){{1,2}}$"


@dataclass(frozen=True)
class Guess:
    feature: Feature
    doubt: str = ""


def number_kind(name: str, numbers: np.ndarray) -> Guess:
    distinct, counts = np.unique(numbers[np.isfinite(numbers)], return_counts=True)
    if len(distinct) <= 2:
        return Guess(CATEGORY)
    if (distinct != np.round(distinct)).any():
        return Guess(NUMBER)
    for word in names.words_of(name)[::-1]:
        if names.suggests(word, f"{names.CODE} {names.QUANTITY}"):
            return Guess(CATEGORY if names.suggests(word, names.CODE) else NUMBER)
    span = f"whole numbers from {distinct[0]:,.0f} to {distinct[-1]:,.0f}"
    counted = Guess(NUMBER, f"{span} that thin out as counts do. If they are codes, make it a category.")
    if len(distinct) <= FEW_VALUES:  # In few rows, a count has few values too.
        scattered = -5 <= distinct[0] <= 1 and FEW_VALUES / 4 <= len(distinct) < 0.7 * distinct[-1]
        tail = counts[len(counts) // 2 :].sum() / counts.sum()
        return counted if scattered and tail < 0.3 and counts[-1] <= 2 else Guess(CATEGORY)
    # Encoders number their codes from 0 or 1 and leave few gaps.
    if -1 <= distinct[0] <= 1 and len(distinct) > distinct[-1] / 3:
        if not _thin_out(distinct, counts):
            return Guess(CATEGORY)
        # Codes that were given out by frequency thin out too, but they leave no gaps, or are very many.
        if len(distinct) > min(0.98 * distinct[-1], MOST_COUNTS):
            return Guess(CATEGORY, f"{span}. If they are counts, make it a number.")
        return counted
    typical = np.median(np.abs(distinct))
    if typical > 1e9:  # Hashes spread over their whole range, and times do not.
        return Guess(NUMBER if 0 < distinct[-1] < 1.5 * distinct[0] else CATEGORY)
    doubt = "large whole numbers. If they are codes, make it a category."
    return Guess(NUMBER, doubt if typical > 1e5 else "")


def are_clumped(numbers: np.ndarray) -> bool:
    """Whether frequent values lie beside rare ones all along the range, as codes do and measures do not."""
    counts = np.unique(numbers[np.isfinite(numbers)], return_counts=True)[1]
    if len(counts) <= FEW_VALUES:
        return False
    counts = np.delete(counts, counts.argmax())  # A measure may have one default.
    return bool(counts.mean() >= 5 and np.abs(np.diff(counts)).sum() > counts.sum())


def why_not_numbers(name: str, cells: pa.Array) -> str:
    """Of distinct cells that look meant as numbers, why training cannot read them so. Else nothing."""
    cells = pc.utf8_trim_whitespace(cells)
    wordy = pc.invert(pc.match_substring_regex(cells, r"\d.*\d|^[^#]?\d|\d$"))
    words = [it for it in cells.filter(wordy)[: 4 * MOST_WORDS].to_pylist() if not _is_number(it)]
    cells = cells.filter(pc.invert(wordy))
    if len(words) > MOST_WORDS or len(cells) <= max(len(words), 2) or names.suggests(name, names.CODE):
        return ""
    plain = pc.match_substring_regex(cells, _PLAIN)
    odd = cells.filter(pc.invert(plain))
    if len(odd) and _are_grouped(cells):
        return f"numbers with their thousands grouped, such as {odd[0].as_py()!r}. {DECIMAL_CURE}"
    if len(odd) and _are_dressed(odd) and (len(cells) > FEW_VALUES or share_matching(odd, r"[.%\p{Sc}]")):
        return f"numbers such as {odd[0].as_py()!r}. Written as plain digits, they could be a `number`."
    words += odd[: MOST_WORDS + 1].to_pylist()
    numbers = cells.filter(plain)
    if not 0 < len(words) <= min(MOST_WORDS, len(numbers) / 2) or share_matching(numbers, r"^0\d+$"):
        return ""
    if len(numbers) <= FEW_VALUES and number_kind(name, as_numbers(numbers)).feature == CATEGORY:
        return ""
    return f"numbers, but for {', '.join(map(repr, words))}. With those cells empty, it could be a `number`."


def may_be_decimal_commas(cells: pa.Array) -> bool:
    """Lists of at most two codes look the same."""
    fitting, commas = share_matching(cells, r"^-?\d+(\.\d{3})*(,\d+)?$"), share_matching(cells, ",")
    return fitting > 0.99 and commas > (0 if fitting == 1 else 0.5)


def _thin_out(distinct: np.ndarray, counts: np.ndarray) -> bool:
    """Whether the highest values are far rarer than the low ones. Medians pass over one popular value."""
    frequencies = np.bincount((distinct - distinct[0]).astype(np.int64), counts)
    quarter = len(frequencies) // 4
    return bool(np.median(frequencies[-quarter:]) < np.median(frequencies[: 2 * quarter]) / 4)


def _is_number(cell: str) -> bool:
    """True of the spellings of a missing number too."""
    try:
        as_numbers(pa.array([cell]))
    except InputError:
        return False
    return True


def _are_grouped(cells: pa.Array) -> bool:
    # In a list of three-digit codes, no member is shorter and none starts with a zero.
    if not share_matching(cells, r"^[-+]?\d\d?\D\d{3}|\D0\d\d|\D\d{3}[.,]\d\d?$"):
        return False
    forms = (_GROUPED % marks for marks in ((",", "."), (".", ","), (" '\u2019\u00a0\u202f", ".,")))
    return any(share_matching(cells, form) > 0.99 for form in forms)


def _are_dressed(cells: pa.Array) -> bool:
    """With a currency, a unit or a sign of their own, of which a column has only a few."""
    dressings = pc.replace_substring_regex(cells, _AMOUNT, "").unique().to_pylist()
    bare = share_matching(cells, f"^-?{_AMOUNT}$")
    few = len({re.sub(r"[-+ ]", "", it) for it in dressings}) <= MOST_WORDS
    return few and bare < 0.5 and share_matching(cells, _DRESSED) > 0.9
