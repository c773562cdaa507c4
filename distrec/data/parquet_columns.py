"""Columns that a Parquet file has without listing them: the fields of structs, and a pandas index."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pyarrow as pa

from distrec.features.nesting import field_at, inner_fields


@dataclass(frozen=True)
class Implied:
    paths: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """By name, the stored column and then the fields within it."""
    ranges: dict[str, tuple[int, int]] = field(default_factory=dict)
    """The start and step of an evenly spaced index, which is all that pandas stores of it."""

    @classmethod
    def by(cls, schema: pa.Schema, rows: int) -> Self:
        paths = {name.strip(): (name,) for name in schema.names} | {
            ".".join((column.name, *path)): (column.name, *path)
            for column in schema
            for path in inner_fields(column.type)
        }
        # Most files' index has no name, and those need not be parsed.
        named = b'"range", "name": "' in (schema.metadata or {}).get(b"pandas", b"")
        ranges = {
            it["name"]: (it["start"], it["step"])
            for it in (schema.pandas_metadata["index_columns"] if named else ())
            if isinstance(it, dict) and len(range(it["start"], it["stop"], it["step"])) == rows
        }
        stored = set(schema.names)
        return cls(
            {name: it for name, it in paths.items() if name not in stored},
            {name: it for name, it in ranges.items() if name not in stored},
        )

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.paths, *self.ranges)

    @property
    def structs(self) -> set[str]:
        """The columns whose fields are columns too."""
        return {".".join(path[:-1]) for path in self.paths.values() if len(path) > 1}

    def sources(self, names: list[str]) -> list[str]:
        """The stored columns that hold the named ones."""
        return list(dict.fromkeys(self.paths.get(it, (it,))[0] for it in names if it not in self.ranges))

    def columns(self, batch: pa.RecordBatch, names: list[str], first_row: int) -> pa.RecordBatch:
        if not any(name in self.paths or name in self.ranges for name in names):
            return batch
        return pa.record_batch([self._column(batch, name, first_row) for name in names], names)

    def _column(self, batch: pa.RecordBatch, name: str, first_row: int) -> pa.Array:
        if name in self.ranges:
            start, step = self.ranges[name]
            return pa.array(start + step * np.arange(first_row, first_row + batch.num_rows))
        column, *path = self.paths.get(name, (name,))
        return field_at(batch[column], tuple(path))
