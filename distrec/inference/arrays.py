"""A column of Python values as an Arrow array, also where they are of several types."""

import datetime
import decimal
import numbers
import uuid
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

CONVERSION_ERRORS = (TypeError, ValueError, OverflowError, pa.ArrowException)
_LISTS = (list, tuple, set, frozenset, np.ndarray)
_SPELT = (str, numbers.Real, np.bool_, decimal.Decimal, datetime.date, uuid.UUID)


def as_array(values: Any) -> pa.Array | pa.ChunkedArray:
    """NaN is a null. Values that share no Arrow type become text, as they would be in a text file."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if isinstance(values, str | bytes):
        raise TypeError("it holds one value, where a list of them was expected.")
    with suppress(*CONVERSION_ERRORS):
        return pa.array(values, from_pandas=True)
    cells = [None if _is_null(value) else value for value in values]
    given = [cell for cell in cells if cell is not None]
    if any(isinstance(cell, _LISTS) for cell in given):
        return _lists(cells)
    if all(isinstance(cell, numbers.Integral) for cell in given):
        whole = [None if cell is None else int(cell) for cell in cells]
        for kind in (pa.int64(), pa.uint64()):
            with suppress(*CONVERSION_ERRORS):
                return pa.array(whole, kind)
    return pa.array([None if cell is None else _text(cell) for cell in cells], pa.large_string())


def _lists(cells: list) -> pa.Array:
    if not all(cell is None or isinstance(cell, _LISTS) for cell in cells):
        raise TypeError("it holds both lists and single values. Make each a list.")
    offsets = np.cumsum([0, *(0 if cell is None else len(cell) for cell in cells)])
    members = as_array([member for cell in cells if cell is not None for member in cell])
    return pa.LargeListArray.from_arrays(offsets, members, mask=pa.array([cell is None for cell in cells]))


def _is_null(value: Any) -> bool:
    if isinstance(value, float | np.floating):
        return bool(np.isnan(value))
    return value is None or type(value).__name__ in ("NAType", "NaTType")  # pandas need not be installed.


def _text(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode()
    if not isinstance(value, _SPELT):
        raise TypeError(f"it holds a {type(value).__name__}, which is neither text nor a number.")
    return str(value)
