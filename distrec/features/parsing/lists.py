"""Lists however a file holds them: in structs, as Spark vectors, or typed into one cell."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from distrec.errors import InputError
from distrec.features.numeric import MAX_LENGTH

# What BigQuery, Avro, Hive and Pig call the levels that they put around a list and its members.
_WRAPPERS = ("list", "element", "item", "array", "array_element", "bag")

_BREAK = "\x1f"
_IN_BRACKETS = r"(?s)^(\[.*\]|\{.*\})$"
_SPACED_NUMBERS = r"^((-?(\d[\d.e+-]*|inf)|nan|\.\.\.)(\s+|$))+$"
_MEMBER = r"""\s*("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[^,]+)\s*,?"""
_NO_MEMBER = ["None", "null", "NULL", "nan", "NaN", "<NA>"]


def is_list(kind: pa.DataType) -> bool:
    return hasattr(kind, "value_type") and not types.is_map(kind) and not types.is_dictionary(kind)


def read_members(lists: pa.Array, read: Callable[[pa.Array], Any]) -> pa.LargeListArray:
    offsets = np.append(0, np.cumsum(pc.list_value_length(lists).fill_null(0), dtype=np.int64))
    return pa.LargeListArray.from_arrays(offsets, read(lists.flatten()), mask=lists.is_null())


def unwrapped(values: pa.Array) -> pa.Array:
    while _is_wrapper(values.type):
        values = values.flatten()[0]
    return values


def inner_fields(kind: pa.DataType) -> Iterator[tuple[str, ...]]:
    """The path to each field at any depth of a struct, or of a list of structs."""
    if is_list(kind):
        yield from inner_fields(kind.value_type)
    elif _is_wrapper(kind):
        yield from inner_fields(kind.field(0).type)
    elif types.is_struct(kind) and not is_spark_vector(kind):
        for field in kind:
            yield (field.name,)
            yield from ((field.name, *path) for path in inner_fields(field.type))


def field_at(values: pa.Array, path: tuple[str, ...]) -> pa.Array:
    """A field that `inner_fields` named. In a list of structs, it is a list."""
    if not path:
        return values
    values = unwrapped(values)
    if is_list(values.type):
        return read_members(values, lambda members: field_at(members, path))
    return field_at(pc.struct_field(values, [path[0]]), path[1:])


def is_spark_vector(kind: pa.DataType) -> bool:
    return types.is_struct(kind) and [field.name for field in kind] == ["type", "size", "indices", "values"]


def dense_vectors(vectors: pa.StructArray) -> pa.LargeListArray:
    """Spark ML's vectors as lists. Only a sparse one has a size and indices."""
    _, sizes, indices, values = vectors.flatten()
    counts = pc.list_value_length(values).fill_null(0).to_numpy()
    sparse = sizes.is_valid().to_numpy(False)
    lengths = np.where(sparse, sizes.fill_null(0).to_numpy(), counts)
    if lengths.max(initial=0) > MAX_LENGTH:
        raise InputError(f"holds vectors of {lengths.max()} numbers, and the limit is {MAX_LENGTH}.")
    offsets = np.append(0, np.cumsum(lengths, dtype=np.int64))
    places = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    places[np.repeat(sparse, counts)] = indices.filter(sparse).flatten().to_numpy()
    numbers = np.zeros(offsets[-1], np.float32)
    numbers[np.repeat(offsets[:-1], counts) + places] = values.flatten().to_numpy(False)
    return pa.LargeListArray.from_arrays(offsets, numbers, mask=vectors.is_null())


def split_cells(cells: pa.Array, separator: str | None) -> pa.Array:
    """Lists typed into one cell: `a|b`, or in brackets as JSON, Python, NumPy, Spark and Postgres print them.

    An empty cell is null, and `[]` is an empty list.
    """
    text = pc.utf8_trim_whitespace(cells.cast(pa.large_string()))
    text = pc.if_else(pc.equal(text, ""), None, text)
    inner = pc.utf8_trim(text, "[]{} \r\n")
    printed = pc.match_substring_regex(text, _IN_BRACKETS)
    if separator not in (None, ",", " "):
        printed = pc.and_not(printed, pc.match_substring(text, separator))
    elif separator == " ":
        printed = pc.and_(printed, pc.match_substring_regex(text, "[,'\"]|\\.\\.\\."))
    if pc.all(printed, min_count=0).as_py():
        return _printed_lists(inner)
    if separator is None:
        raise InputError('holds text, not lists. Say what splits it, as in {kind: set, separator: ","}.')
    members = pc.utf8_split_whitespace(inner) if separator == " " else pc.split_pattern(inner, separator)
    lists = _tidied(inner, members)
    return pc.if_else(printed, _printed_lists(inner), lists) if pc.any(printed).as_py() else lists


def _is_wrapper(kind: pa.DataType) -> bool:
    return types.is_struct(kind) and kind.num_fields == 1 and kind.field(0).name in _WRAPPERS


def _printed_lists(inner: pa.Array) -> pa.Array:
    inner = pc.replace_substring_regex(inner, r"np\.\w+\(([^()]*)\)", r"\1")
    spaced = pc.match_substring_regex(inner, _SPACED_NUMBERS)
    if pc.any(spaced).as_py():
        whole = pc.replace_substring_regex(inner, r"(\d)\.(\s|$)", r"\1\2")  # NumPy prints 7.0 as `7.`.
        inner = pc.if_else(spaced, pc.replace_substring_regex(whole, r"\s+", ","), inner)
    if pc.any(pc.match_substring_regex(inner, r"^[^'\"]*,\.\.\.,|' \.\.\. '")).as_py():
        raise InputError("holds lists that NumPy shortened with `...`. Write them whole, or as Parquet.")
    if not pc.any(pc.match_substring_regex(inner, "['\"]")).as_py():
        return _tidied(inner, pc.split_pattern(inner, ","))
    broken = pc.utf8_rtrim(pc.replace_substring_regex(inner, _MEMBER, rf"\1{_BREAK}"), _BREAK)
    return _tidied(inner, pc.split_pattern(broken, _BREAK))


def _tidied(inner: pa.Array, lists: pa.Array) -> pa.Array:
    def tidy(members: pa.Array) -> pa.Array:
        members = pc.ascii_trim_whitespace(members)
        return pc.if_else(pc.is_in(members, pa.array(_NO_MEMBER)), None, pc.utf8_trim(members, " '\""))

    lists, empty = read_members(lists, tidy), pc.equal(inner, "")
    return pc.if_else(empty, pa.scalar([], lists.type), lists) if pc.any(empty).as_py() else lists
