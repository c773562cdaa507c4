"""Why the first line of a text file may not name the columns that are looked for, and what to do."""

import csv
import re

from distrec.data.dialect import NULLS, Dialect

_SEPARATORS = ",;\t|\x01 "
_LONG_SEPARATORS = ("::", "||", "~|~", "|~|", "@@", "^^")
_NUMBER = re.compile(r"[-+]?\.?\d[\d.,]*([eE][-+]?\d+)?")
_DIGIT = re.compile(r"\d")
_LIBSVM = re.compile(r"[-+]?[\d.,]+(\s+qid:\d+)?(\s+\d+(:\d+)?:[-+\d.eE]+)+(\s*#.*)?")


def cure_for(lines: list[str], dialect: Dialect) -> str:
    """Sentences with a space before them, or nothing. `lines` are the file's first that are not blank."""
    if not lines:
        return " It is empty."
    first = lines[0].strip()
    if re.match(r'\[?\s*{\s*("|$)|\[$', first):
        return " It seems to be JSON. Convert it to Parquet or CSV."
    if 2 * sum(bool(_LIBSVM.fullmatch(line.strip())) for line in lines) > len(lines):
        return (
            " It is in libsvm's format, whose features have numbers and no names. Write it as CSV or "
            "Parquet, with a named column for the label and for each feature."
        )
    separator = _separator_of(lines, dialect)
    rows, cures = _split(lines, separator, dialect), []
    if len(separator) > 1:
        cures.append(
            f"Its cells are separated by {separator!r}, and a separator must be one character. Replace each "
            "by a tab, and save the file as .tsv."
        )
    elif separator != dialect.separator:
        name = "tab" if separator == "\t" else repr(separator)
        cures.append(f"It has another separator: {dialect.cure('separator', name)}.")
    if above := _lines_above_header(rows):
        cures.append(
            f"Its first line must be the header, and is {first[:60]!r}. Delete what is above "
            f"{lines[above][:60]!r}."
        )
    elif _is_row(rows[0], rows[1:]):
        cures.insert(
            0,
            f"Its first line, {first[:60]!r}, is a row, and a text file needs a header. Add a first line "
            f"that names its {len(rows[0]):,} columns.",
        )
    return "".join(f" {cure}" for cure in cures)


def _separator_of(lines: list[str], dialect: Dialect) -> str:
    """The present one, unless another splits nearly all the lines into the same greater number of cells."""

    def cells_each(separator: str) -> int:
        counts = [len(row) for row in _split(lines, separator, dialect)]
        usual = max(counts, key=lambda count: (counts.count(count), count))
        # Titles may stand above a header. Spaces are in much else, so they must split every line.
        start = 0 if separator == " " else counts.index(usual)
        return usual if set(counts[start:]) == {usual} else 0

    present = str(dialect.separator)
    if long := next((it for it in _LONG_SEPARATORS if all(it in line for line in lines)), None):
        return long if cells_each(long) > 1 and long not in present * 2 else present
    others = _SEPARATORS if cells_each(present) < 2 else _SEPARATORS.replace(" ", "")
    best = max((present, *others), key=lambda it: (cells_each(it) > 1, it != " ", cells_each(it)))
    return best if cells_each(best) > 1 else present


def _split(lines: list[str], separator: str, dialect: Dialect) -> list[list[str]]:
    if len(separator) > 1 or dialect.quoted is False:
        return [line.split(separator) for line in lines]
    return list(csv.reader(lines, delimiter=separator))


def _lines_above_header(rows: list[list[str]]) -> int:
    """A title fills fewer cells than the header below it, which has a name in each."""
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    place = filled.index(max(filled))
    is_title = place and all(2 * count <= filled[place] for count in filled[:place])
    return place if is_title and not _is_row(rows[place], rows[place + 1 :]) else 0


def _is_row(first: list[str], later: list[list[str]]) -> bool:
    """A header has a word above numbers or codes. A row has numbers, or cells that come again below."""
    has_number = repeats = False
    for place, cell in enumerate(map(str.strip, first)):
        below = [row[place].strip() for row in later if len(row) == len(first) and row[place].strip()]
        is_number = bool(_NUMBER.fullmatch(cell))
        for looks_like in (_NUMBER.fullmatch, _DIGIT.search):
            if cell not in NULLS and below and not looks_like(cell) and all(map(looks_like, below)):
                return False
        has_number, repeats = has_number or is_number, repeats or cell in below
    return has_number or repeats
