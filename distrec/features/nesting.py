"""Structs: their fields as dotted columns, and those that only wrap a list or a vector."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from distrec.errors import InputError
from distrec.features.vectors import MAX_LENGTH

# What BigQuery, Avro, Hive and Pig call the levels that they put around a list and its members.
_WRAPPERS = ("list", "element", "item", "array", "array_element", "bag")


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


def _is_wrapper(kind: pa.DataType) -> bool:
    return types.is_struct(kind) and kind.num_fields == 1 and kind.field(0).name in _WRAPPERS
