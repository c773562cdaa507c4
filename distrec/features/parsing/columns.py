"""Reading an Arrow column by its values, whatever type a file happened to store them in.

Each reader raises `InputError` with the rest of a sentence that begins "column 'x' ...".
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from distrec.errors import InputError
from distrec.features.keys import MISSING, KeyIndex, is_ascii, text_keys
from distrec.features.parsing.lists import (
    dense_vectors,
    inner_fields,
    is_list,
    is_spark_vector,
    read_members,
    split_cells,
    unwrapped,
)
from distrec.features.parsing.times import ISO_TIME, Scaled, in_seconds, iso_timestamps

Column: TypeAlias = pa.Array | pa.ChunkedArray

_NO_NUMBER = ["", "na", "n/a", "#n/a", "null", "none", "\\n", "<na>", "nan", "nat"]
# What a spreadsheet shows for a formula that failed, in any language, or for a column too narrow.
_ERROR_CELL = r"^(#.*[!?]|#+|#N/?[ADV]|#GETTING_DATA|Err:\d{3})$"
_NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity|nan)$"
_NUMBERS_OR_TIMES = "numbers, or ISO times such as 2027-01-31 18:00:00"
_LISTS_OF_LISTS = "holds lists of lists. Join each row's inner lists into one list."
_NUMBER_HINT = (
    "Write plain numbers such as 1234.5, and an empty cell for none; or give it the kind `category`."
)
_TIME_HINT = "Write every time in one of those ways."
_VECTOR_HINT = "Write plain numbers such as 0.25; or, for a list of names, give it the kind `set`."
_BETWEEN_WORDS = r"[^\p{L}\p{N}\p{M}]+"
_UNSPACED = r"([\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}])"
_ANSWERS = {"true": 1, "false": 0, "t": 1, "f": 0, "yes": 1, "no": 0, "y": 1, "n": 0}


@contextmanager
def naming(place: str) -> Iterator[None]:
    """Put a column's or a file's name in front of what is wrong with it."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place} {error}") from None
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise InputError(f"{place} cannot be read: {error}.") from None


def as_ids(column: Column, hint: str = "A list needs the kind `set`, `sequence` or `vector`.") -> np.ndarray:
    """An int64 key for each value. `hint` says what to do if the column holds lists."""
    values = plain_values(column)
    if types.is_signed_integer(values.type):
        return _filled(values, np.int64(MISSING))
    _refuse_nested(values.type, hint)
    if types.is_decimal(values.type) or types.is_timestamp(values.type):
        with suppress(pa.ArrowInvalid):  # Their text would otherwise depend on the type's precision and zone.
            values = values.cast(pa.int64() if types.is_decimal(values.type) else pa.timestamp("s"))
    if types.is_decimal(values.type):
        values = pc.replace_substring_regex(values.cast(pa.string()), r"^(0)E-\d+$|(\.\d+?)0+$", r"\1\2")
    if types.is_floating(values.type):
        return _float_keys(values)
    exact = types.is_integer(values.type) or types.is_boolean(values.type) or types.is_null(values.type)
    if types.is_uint64(values.type):
        exact = (pc.max(values).as_py() or 0) < 2**63
    if exact:
        return _filled(values.cast(pa.int64()), np.int64(MISSING))
    return text_keys(values if _is_text_or_bytes(values.type) else values.cast(pa.large_string()))


def as_categories(column: Column, normalize: bool = True) -> np.ndarray:
    """As `as_ids`, but spaces around text do not count, and true and false are booleans."""
    values = plain_values(column)
    if types.is_primitive(values.type):
        return as_ids(values)
    if _is_binary(values.type):
        with suppress(pa.ArrowInvalid):  # Impala and older Hive do not mark their strings as text.
            values = values.cast(pa.large_string())
    if not _is_text(values.type):
        return as_ids(values)
    keys = text_keys(_in_one_form(values) if normalize else values, trimmed=True)
    spellings = _truth_keys().find(keys)
    return np.where(spellings < 0, keys, spellings % 2)


def as_lists(column: Column, separator: str | None, normalize: bool = True) -> pa.LargeListArray:
    """A list of keys for each row; null where the list is missing."""
    values = plain_values(column)
    if _is_text_or_bytes(values.type) or is_list(values.type):
        return read_members(_split(values, separator), lambda members: as_categories(members, normalize))
    # A file in which no cell has two members is often typed as single values.
    keys = as_categories(values, normalize)
    given = keys != MISSING
    return pa.LargeListArray.from_arrays(np.append(0, np.cumsum(given)), keys[given], mask=pa.array(~given))


def as_words(column: Column, normalize: bool = True) -> pa.LargeListArray:
    """The keys of each text's words, in lower case. In scripts without spaces, each character is a word."""
    values = plain_values(column)
    if is_list(values.type):
        return read_members(
            _flat(values), lambda words: as_ids(_in_one_form(plain_values(words)) if normalize else words)
        )
    _refuse_nested(values.type, "It must hold text.")
    texts = values.cast(pa.large_string()).dictionary_encode()  # A log repeats each title many times.
    plain = pc.utf8_lower(pc.utf8_normalize(pc.utf8_trim_whitespace(texts.dictionary), "NFKC"))
    spaced = pc.replace_substring_regex(pc.if_else(pc.equal(plain, ""), None, plain), _UNSPACED, r" \1 ")
    return read_members(pc.split_pattern_regex(spaced, _BETWEEN_WORDS), as_ids).take(texts.indices)


def as_vectors(column: Column, separator: str | None) -> pa.LargeListArray:
    """A list of float32 for each row; null where there is none."""
    values = plain_values(column)
    if is_spark_vector(values.type):
        return dense_vectors(values)
    if pc.all(values.is_null(nan_is_null=True), min_count=0).as_py():
        return pa.nulls(len(values), pa.large_list(pa.float32()))
    if not (_is_text_or_bytes(values.type) or is_list(values.type)):
        _refuse_nested(values.type, "It must hold lists of numbers.")
        raise InputError(f"must hold lists of numbers, not {values.type}.")
    lists = _split(values, separator)
    return read_members(lists, lambda members: pa.array(as_numbers(members, _VECTOR_HINT)).cast(pa.float32()))


def as_numbers(column: Column, hint: str | None = None) -> np.ndarray:
    """A float64 for each value, and NaN where there is none. Times count in seconds.

    `hint` says what to do about other values, unless the column is a feature.
    """
    values = plain_values(column)
    if types.is_signed_integer(values.type) or types.is_floating(values.type):
        return _filled(values, np.float64("nan"))
    if _is_text_or_bytes(values.type):
        values = _typed(values, "numbers", hint) if hint else _typed(values, _NUMBERS_OR_TIMES, _NUMBER_HINT)
    _refuse_nested(values.type, hint or "It must hold numbers; a list of them needs the kind `vector`.")
    if types.is_timestamp(values.type) or types.is_date(values.type):
        return values.cast(pa.timestamp("us"), safe=False).cast(pa.int64()).to_numpy(False) / 1e6
    if types.is_duration(values.type):
        return values.cast(pa.duration("us"), safe=False).cast(pa.int64()).to_numpy(False) / 1e6
    if types.is_decimal(values.type):  # A direct cast can miss the nearest float, and so a bucket's edge.
        values = values.cast(pa.string())
    try:
        return values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    except pa.ArrowNotImplementedError:
        raise InputError(f"must hold numbers, not {values.type}.") from None


def as_times(column: Column) -> np.ndarray:
    """Seconds since 1970, from dates, timestamps, ISO text or numbers. A mere count stays as it is."""
    return scaled_times(column).seconds


def scaled_times(column: Column) -> Scaled:
    values = plain_values(column)
    if _is_text_or_bytes(values.type):
        values = _typed(values, _NUMBERS_OR_TIMES, _TIME_HINT)
    numbers = as_numbers(values, "A row has one time.")
    return Scaled(numbers) if types.is_temporal(values.type) else in_seconds(numbers)


def plain_values(column: Column) -> pa.Array:
    """The column as one array, with no dictionary, view, wrapper or extension type."""
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if types.is_primitive(column.type):
        return column
    values = unwrapped(column)
    if isinstance(values, pa.ExtensionArray):
        values = _uuid_text(values.storage) if values.type == pa.uuid() else values.storage
    if types.is_dictionary(values.type):  # Those of polars hold views, which Arrow cannot decode directly.
        return plain_values(values.dictionary).take(values.indices)
    if types.is_string_view(values.type):
        return values.cast(pa.large_string())
    return values.cast(pa.large_binary()) if types.is_binary_view(values.type) else values


def picked(rows: pa.Table, names: list[str], places: np.ndarray) -> pa.Table:
    """Some rows, with those of the named columns that the table has."""
    given = set(rows.column_names)
    return pa.table({name: plain_values(rows[name]).take(places) for name in names if name in given})


def _in_one_form(values: pa.Array) -> pa.Array:
    """Text in Unicode's NFKD, which has one way to write each letter and turns all spaces into plain ones."""
    if _is_text(values.type) and not is_ascii(values):
        with suppress(pa.ArrowInvalid):  # Bytes that are no UTF-8 have no forms.
            distinct = values.dictionary_encode()
            return pc.utf8_normalize(distinct.dictionary, "NFKD").take(distinct.indices)
    return values


@cache
def _truth_keys() -> KeyIndex:
    return KeyIndex(text_keys(pa.array(["false", "true", "False", "True", "FALSE", "TRUE"])))


def _filled(values: pa.Array, missing: np.generic) -> np.ndarray:
    """Signed integers or floats, in the type of `missing`. Arrow's cast and fill are far slower."""
    (validity, content), start, stop = values.buffers(), values.offset, values.offset + len(values)
    kind = f"{'f' if types.is_floating(values.type) else 'i'}{values.type.byte_width}"
    numbers = np.frombuffer(content or b"", kind, stop)[start:]
    if not values.null_count:
        return numbers.astype(missing.dtype, copy=False)
    bitmap = np.frombuffer(validity, np.uint8)[start // 8 :]
    given = np.unpackbits(bitmap, count=start % 8 + len(values), bitorder="little")
    return np.where(given[start % 8 :].view(bool), numbers, missing)


def _split(values: pa.Array, separator: str | None) -> pa.Array:
    return _flat(values) if is_list(values.type) else split_cells(values, separator)


def _flat(lists: pa.Array) -> pa.Array:
    if is_list(lists.type.value_type) and not any(inner_fields(lists.type)):
        raise InputError(_LISTS_OF_LISTS)
    return lists


def _typed(text: pa.Array, wanted: str, hint: str) -> pa.Array:
    """Text as the numbers, truth values or times that it spells."""
    text = pc.utf8_trim_whitespace(text.cast(pa.large_string()))
    text = pc.if_else(pc.is_in(pc.ascii_lower(text), pa.array(_NO_NUMBER)), None, text)
    if pc.any(pc.or_(pc.starts_with(text, "#"), pc.starts_with(text, "Err:"))).as_py():
        text = pc.if_else(pc.match_substring_regex(text, _ERROR_CELL), None, text)
    first = text.drop_null()[:1]
    if pc.any(pc.match_substring_regex(first, ISO_TIME)).as_py():
        if (times := iso_timestamps(text)) is not None:
            return times
        other = text.filter(pc.invert(pc.match_substring_regex(text, ISO_TIME)))[0].as_py()
        raise InputError(f"holds {other!r} among ISO times such as {first[0]}. Write them all alike.")
    truths = pc.index_in(pc.ascii_lower(text), pa.array([*_ANSWERS]))
    spelt = pa.array(map(str, _ANSWERS.values()), text.type).take(truths)
    text = pc.coalesce(spelt, text)
    try:
        return text.cast(pa.float64())
    except pa.ArrowInvalid:
        others = text.filter(pc.invert(pc.match_substring_regex(text, _NUMBER))).unique()[:2]
        shown = " and ".join(repr(cell[:40]) for cell in others.to_pylist())
        raise InputError(f"must hold {wanted}, but has text such as {shown}. {hint}") from None


def _refuse_nested(kind: pa.DataType, otherwise: str) -> None:
    if types.is_map(kind):
        raise InputError("holds a map. Write its keys as a list, or each entry as a column.")
    if is_spark_vector(kind):
        raise InputError("holds Spark vectors, which need the kind `vector`.")
    if path := next(inner_fields(kind), None):
        raise InputError(f"holds {kind}. Name one field, by adding `.{path[0]}` to the column's name.")
    if is_list(kind) and is_list(kind.value_type):
        raise InputError(f"{_LISTS_OF_LISTS} {otherwise}")
    if types.is_nested(kind):
        raise InputError(f"holds {kind}. {otherwise}")


def _uuid_text(uuids: pa.FixedSizeBinaryArray) -> pa.Array:
    octets = np.frombuffer(uuids.buffers()[1], np.uint8)[16 * uuids.offset :][: 16 * len(uuids)]
    digits = np.frombuffer(octets.tobytes().hex().encode(), np.uint8).reshape(-1, 32)
    text = np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1).copy(order="C").view("S36")[:, 0]
    return pa.array(text, pa.binary(), mask=uuids.is_null().to_numpy(False)).cast(pa.large_string())


def _float_keys(values: pa.Array) -> np.ndarray:
    floats = as_numbers(values)
    whole = (floats == np.floor(floats)) & (np.abs(floats) < 2.0**63)
    keys = np.where(whole, np.where(whole, floats, 0).astype(np.int64), MISSING)
    others = ~whole & ~np.isnan(floats)
    if others.any():
        keys[others] = text_keys(values.filter(others).cast(pa.large_string()))
    return keys


def _is_text(kind: pa.DataType) -> bool:
    return types.is_string(kind) or types.is_large_string(kind)


def _is_binary(kind: pa.DataType) -> bool:
    return types.is_binary(kind) or types.is_large_binary(kind) or types.is_fixed_size_binary(kind)


def _is_text_or_bytes(kind: pa.DataType) -> bool:
    return _is_text(kind) or _is_binary(kind)
