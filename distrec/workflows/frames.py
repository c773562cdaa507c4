"""Rows in memory, where a path is expected. They are written as Parquet, and then read as any file is."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial, wraps
from typing import Any, ParamSpec, TypeAlias, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq
from xxhash import xxh3_64_hexdigest

from distrec import storage
from distrec.artifacts.paths import RunPaths
from distrec.config import Config, ConfigSource, load_config
from distrec.config.schema import input_columns, target_columns, time_columns
from distrec.errors import InputError
from distrec.inference.inputs import whole_table
from distrec.readers.chunks import BATCH_ROWS

Rows: TypeAlias = Any
"""A path, an Arrow table, a data frame, or a list of dicts."""
Paths: TypeAlias = Rows | Sequence[Rows]
_KEYS = {"data": ("train", "valid", "test"), "user": ("table", "vectors"), "item": ("table", "vectors")}

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def taking_rows(*names: str) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Lets these arguments of a function be rows, which it gets as temporary files of the same names."""

    def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        @wraps(function)
        def with_files(*positional: Arguments.args, **named: Arguments.kwargs) -> Result:
            call = inspect.signature(function).bind(*positional, **named)
            given = {name: call.arguments[name] for name in names if _has_rows(call.arguments.get(name))}
            if not given:
                return function(*positional, **named)
            with storage.temporary_folder() as folder:
                for name, value in given.items():
                    call.arguments[name] = _replaced(value, name, partial(_store_in, folder))
                result: Any = function(*call.args, **call.kwargs)
                # A drafted config must not name a folder that is about to go.
                return result.replace(f"{folder}/", "") if isinstance(result, str) else result  # type: ignore[return-value]

        return with_files

    return decorate


def load_with_rows(source: ConfigSource, overrides: Iterable[str], elsewhere: str | None = None) -> Config:
    """Rows in a mapping go to the run's folder or, unless it has them already, `elsewhere` if that is given.

    In the run's folder, every worker can read them, and the saved config runs again.
    A file is named by its content, so the same rows make the same run, which is then done or resumed.
    """
    if not isinstance(source, Mapping):
        return load_config(source, overrides)
    overrides = tuple(overrides)
    config = load_config(_with_paths(source, lambda rows, key: f"{key}.parquet"), overrides)
    needed = {*input_columns(config), *target_columns(config), *time_columns(config), "vector"}

    def store(rows: Rows, key: str) -> str:
        content = _as_parquet(rows, key, needed)
        name = f"{key}-{xxh3_64_hexdigest(content)}.parquet"
        if storage.exists(path := RunPaths(config.output).inputs.entry(name)):
            return path
        return _write(f"{elsewhere}/{name}" if elsewhere else path, content)

    return load_config(_with_paths(source, store), overrides)


def _with_paths(settings: Mapping[str, Any], store: Callable[[Rows, str], str]) -> dict[str, Any]:
    settings = dict(settings)
    for section, keys in _KEYS.items():
        for key in keys if isinstance(settings.get(section), Mapping) else ():
            if _has_rows(value := settings[section].get(key)):
                settings[section] = {**settings[section], key: _replaced(value, f"{section}.{key}", store)}
    return settings


def _is_rows(value: Any) -> bool:
    if isinstance(value, list):
        return bool(value) and isinstance(value[0], Mapping)
    return hasattr(value, "columns") or hasattr(value, "__arrow_c_stream__")


def _has_rows(value: Any) -> bool:
    return _is_rows(value) or (isinstance(value, list | tuple) and any(map(_is_rows, value)))


def _replaced(value: Any, name: str, store: Callable[[Rows, str], str]) -> str | list:
    """One input or a list of them, with a path in the place of any rows."""
    if _is_rows(value):
        return store(value, name)
    return [store(rows, f"{name}_{place}") if _is_rows(rows) else rows for place, rows in enumerate(value)]


def _store_in(folder: str, rows: Rows, name: str) -> str:
    return _write(f"{folder}/{name}.parquet", _as_parquet(rows, name))


def _as_parquet(rows: Rows, name: str, needed: Iterable[str] = ()) -> pa.Buffer:
    table, faults = whole_table(rows)
    for column in table.schema:  # Parquet holds fewer types than Arrow does.
        try:
            pq.ParquetWriter(pa.BufferOutputStream(), pa.schema([column])).close()
        except pa.ArrowException as error:
            faults[column.name] = str(error)
    for column in filter(faults.__contains__, needed):
        raise InputError(f"Cannot read the column {column!r} of {name}: {faults[column]}")
    table = table.select([place for place, column in enumerate(table.column_names) if column not in faults])
    try:
        pq.write_table(table.replace_schema_metadata(), content := pa.BufferOutputStream(), 4 * BATCH_ROWS)
    except pa.ArrowException as error:
        raise InputError(f"Cannot read {name}: {error}") from None
    return content.getvalue()


def _write(path: str, content: pa.Buffer) -> str:
    with storage.write_whole(path) as file:
        file.write(content)
    return path
