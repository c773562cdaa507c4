"""Slicing held-out rows by the values of one of their columns."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distrec.errors import InputError
from distrec.features.parsing.columns import plain_values
from distrec.prepare.scan import InputScan, PartChunk
from distrec.readers.chunks import map_chunk
from distrec.readers.listing import natural_order
from distrec.shards.rows import EncodedRows

MAX_VALUES = 100


@dataclass(frozen=True)
class Breakdown:
    """Shards carry each row's place among the values, in one more slot after its codes."""

    column: str
    values: list[str | None]

    @classmethod
    def of(cls, scan: InputScan, column: str) -> Self:
        def distinct(item: PartChunk) -> set[str | None]:
            batches = map_chunk(
                lambda rows, _: _text(rows, column).unique()[: MAX_VALUES + 1], item[1], [column], scan.config
            )
            return {value for batch in batches for value in batch.to_pylist()}

        values: set[str | None] = set()
        for found in scan.run(
            "Listing values", distinct, [chunk for chunk in scan.chunks if chunk[0] == "test"]
        ):
            if len(values := values | found) > MAX_VALUES:
                raise InputError(
                    f"--by: {column!r} has over {MAX_VALUES} values. Add a column that groups them."
                )
        return cls(column, sorted(values, key=lambda value: (value is None, natural_order(value or ""))))

    @property
    def names(self) -> list[str]:
        return [
            f"{self.column} missing" if value is None else f"{self.column}={value}" for value in self.values
        ]

    def places(self, rows: pa.Table) -> np.ndarray:
        return pc.index_in(_text(rows, self.column), pa.array(self.values, pa.large_string())).to_numpy()

    def slices(self, rows: EncodedRows) -> dict[str, np.ndarray]:
        return {name: rows.codes[:, -1] == place for place, name in enumerate(self.names)}


def _text(rows: pa.Table, column: str) -> pa.Array:
    values = plain_values(rows[column]) if column in rows.column_names else pa.nulls(rows.num_rows)
    try:
        return values.cast(pa.large_string())
    except pa.ArrowException:
        raise InputError(f"--by needs one value in each row, but {column!r} holds {values.type}.") from None
