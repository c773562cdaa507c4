"""Building and indexing sparse matrices in CSR form."""

import numpy as np
from scipy.sparse import csr_array


def csr_from_counts(counts: np.ndarray, columns: np.ndarray, values: np.ndarray, size: int) -> csr_array:
    """A sparse matrix from each row's count of entries, and the entries in their rows' order."""
    bounds = np.append(0, np.cumsum(counts)).astype(np.int32 if len(columns) < 1 << 31 else np.int64)
    parts = (values.astype(np.float32, copy=False), columns.astype(bounds.dtype, copy=False), bounds)
    return csr_array(parts, (len(counts), size))


def concatenated_ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The indices of several slices, one after another."""
    return np.repeat(starts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())


def row_of_entries(matrix: csr_array) -> np.ndarray:
    return np.repeat(np.arange(matrix.shape[0], dtype=np.int32), np.diff(matrix.indptr))
