"""Stored tables that read from disk, and verify, only the rows that are asked for."""

import io

import numpy as np
import torch

from distrec.embeddings.plain import PlainTables
from distrec.embeddings.tables import TableSpec
from distrec.storage import Checksums, MappedFile

_LONGEST_HEADER = 4096


class MappedMatrix:
    """A .npy file of float32 rows."""

    def __init__(self, checksums: Checksums, name: str) -> None:
        self._file = MappedFile(checksums, name)
        self._file.verify_stretches(np.zeros(1, np.int64), _LONGEST_HEADER)
        header = io.BytesIO(self._file.content[:_LONGEST_HEADER])
        np.lib.format.read_magic(header)
        shape, by_column, kind = np.lib.format.read_array_header_1_0(header)
        if by_column:
            raise ValueError(f"{name} is not stored by row")
        self._start, self._row_bytes = header.tell(), shape[1] * kind.itemsize
        self.unverified = np.frombuffer(self._file.content, kind, np.prod(shape), self._start).reshape(shape)

    def verify_rows(self, rows: np.ndarray) -> None:
        if not self._file.verified:
            starts = self._start + rows.astype(np.int64) * self._row_bytes
            self._file.verify_stretches(starts, self._row_bytes)

    def take(self, rows: np.ndarray) -> np.ndarray:
        self.verify_rows(rows)
        return self.unverified[rows]

    def whole(self) -> np.ndarray:
        self._file.verify()
        return self.unverified


class MappedTables(PlainTables):
    def __init__(self, specs: list[TableSpec], checksums: Checksums, inside: str) -> None:
        """`inside` is the tables' folder within the one that the checksums are of."""
        self._matrices = [MappedMatrix(checksums, f"{inside}/{spec.field.index}.npy") for spec in specs]
        super().__init__(specs, [torch.from_numpy(matrix.unverified) for matrix in self._matrices])

    def fetch(self, codes: list[torch.Tensor]) -> list[torch.Tensor]:
        for matrix, rows in zip(self._matrices, codes, strict=True):
            matrix.verify_rows(rows.numpy())
        return super().fetch(codes)
