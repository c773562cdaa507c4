"""The factor update that all ranking models share: weighted least squares for each row, under a prior.

With the other side's factors Y fixed, a row's factors x minimise

    sum over all j of c_j (p_j - x . y_j)^2  +  x' precision x  -  2 pull . x

where p_j is 1 for the row's pairs and else 0, and c_j is 1 plus the pair's extra confidence.
"""

from dataclasses import dataclass
from itertools import pairwise

import numba
import numpy as np
import torch
from scipy.sparse import csr_array

from distrec.parallel import map_in_threads

# A sweep starts from the last one's factors, so two steps lose nothing against an exact solve.
STEPS_IN_A_SWEEP = 2
_ROW_BATCH_SIZE = 1 << 16
_FAST = {"cache": True, "nogil": True, "fastmath": {"reassoc", "contract"}, "error_model": "numpy"}
_FAINTEST = 1e-6


@dataclass(frozen=True)
class Confidence:
    """How much each pair counts, from its weight and its age."""

    mean_weight: float
    """Of the training pairs, so that the unit of the weights does not matter."""
    half_life: float
    gain: float = 1.0
    """Set so that the training pairs' mean is `model.confidence`."""

    def extra(self, weights: np.ndarray, ages: np.ndarray | float) -> np.ndarray:
        """What a pair's confidence has above an unseen pair's 1. It is zero only where the weight is."""
        recency = np.exp2(-ages / self.half_life) if self.half_life else 1.0
        extra = self.gain * np.log2(1 + weights / self.mean_weight) * recency
        return (np.maximum(extra, _FAINTEST) * (weights > 0)).astype(np.float32)


def gram_of(factors: torch.Tensor) -> torch.Tensor:
    """Y'Y, added up in double precision."""
    return torch.stack([rows.T @ rows for rows in factors.split(_ROW_BATCH_SIZE)]).double().sum(0)


class Solver:
    """Conjugate gradients, in coordinates where the part that all rows share is the identity.

    That saves a matrix product in each step, and leaves a system so well conditioned that few are needed.
    """

    def __init__(self, others: torch.Tensor, precision: torch.Tensor) -> None:
        values, vectors = torch.linalg.eigh(gram_of(others) + precision)
        roots = values.clamp(min=1e-7 * float(values.max()) + 1e-20).sqrt()
        self._into, self._scaled = (vectors * roots).float(), (vectors / roots).float()
        self._others = (others @ self._scaled).numpy()

    def improve(
        self,
        factors: torch.Tensor,
        extra: csr_array,
        prior_terms: torch.Tensor | None,
        steps: int = STEPS_IN_A_SWEEP,
    ) -> None:
        """Move the factors [rows, d] towards their minimum, in place. `extra` is [rows, others]."""
        threads = torch.get_num_threads()
        for start in range(0, len(factors), _ROW_BATCH_SIZE):
            rows = slice(start, start + _ROW_BATCH_SIZE)
            block = factors[rows] @ self._into
            wanted = torch.zeros_like(block) if prior_terms is None else prior_terms[rows] @ self._scaled
            bounds = extra.indptr[start : start + len(block) + 1].astype(np.int64)
            arrays = (block.numpy(), wanted.numpy(), bounds, extra.indices, extra.data, self._others)
            cuts = np.searchsorted(bounds, np.linspace(bounds[0], bounds[-1], 4 * threads + 1)[1:-1])
            spans = pairwise([0, *cuts.tolist(), len(block)])
            list(map_in_threads(lambda span, arrays=arrays: _improve(*arrays, *span, steps), spans, threads))  # type: ignore[misc]
            torch.mm(block, self._scaled.T, out=factors[rows])

    def solve(self, extra: csr_array, prior_terms: torch.Tensor | None) -> torch.Tensor:
        """The minimum itself, for rows that have no factors yet."""
        factors = torch.zeros(extra.shape[0], len(self._scaled))
        self.improve(factors, extra, prior_terms, steps=2 * len(self._scaled))
        return factors


@numba.njit(**_FAST)
def _improve(
    factors: np.ndarray,
    prior_terms: np.ndarray,
    bounds: np.ndarray,
    columns: np.ndarray,
    extra: np.ndarray,
    others: np.ndarray,
    first: int,
    stop: int,
    steps: int,
) -> None:
    dim = factors.shape[1]
    left, direction, product = np.empty(dim, np.float32), np.empty(dim, np.float32), np.empty(dim, np.float32)
    for row in range(first, stop):
        factor, pairs, weights = factors[row], columns[bounds[row] : bounds[row + 1]], extra[bounds[row] :]
        _multiply(factor, pairs, weights, others, np.float32(1), product)
        for k in range(dim):
            left[k] = direction[k] = prior_terms[row, k] - product[k]
        size = _dot(left, left)
        enough = np.float32(1e-12) * size + np.float32(1e-30)
        for _ in range(steps):
            if size <= enough:
                break
            _multiply(direction, pairs, weights, others, np.float32(0), product)
            length = size / _dot(direction, product)
            for k in range(dim):
                factor[k] += length * direction[k]
                left[k] -= length * product[k]
            before, size = size, _dot(left, left)
            for k in range(dim):
                direction[k] = left[k] + size / before * direction[k]


@numba.njit(**_FAST)
def _multiply(
    vector: np.ndarray,
    pairs: np.ndarray,
    extra: np.ndarray,
    others: np.ndarray,
    target: float,
    out: np.ndarray,
) -> None:
    """The row's matrix times the vector, less `target` times its pairs' part of the right-hand side."""
    dim, last, zero, one = len(vector), len(pairs) - 1, np.float32(0), np.float32(1)
    for k in range(dim):
        out[k] = vector[k]
    # Four pairs share each pass over the vector, and their loads from memory overlap.
    for at in range(0, len(pairs), 4):
        at1, at2, at3 = min(at + 1, last), min(at + 2, last), min(at + 3, last)
        j0, j1 = np.uint32(pairs[at]), np.uint32(pairs[at1])
        j2, j3 = np.uint32(pairs[at2]), np.uint32(pairs[at3])
        s0 = s1 = s2 = s3 = zero
        for k in range(dim):
            s0 += others[j0, k] * vector[k]
            s1 += others[j1, k] * vector[k]
            s2 += others[j2, k] * vector[k]
            s3 += others[j3, k] * vector[k]
        s0 = extra[at] * s0 - target * (one + extra[at])
        s1 = extra[at1] * s1 - target * (one + extra[at1]) if at1 > at else zero
        s2 = extra[at2] * s2 - target * (one + extra[at2]) if at2 > at1 else zero
        s3 = extra[at3] * s3 - target * (one + extra[at3]) if at3 > at2 else zero
        for k in range(dim):
            out[k] += s0 * others[j0, k] + s1 * others[j1, k] + s2 * others[j2, k] + s3 * others[j3, k]


@numba.njit(**_FAST)
def _dot(one: np.ndarray, other: np.ndarray) -> float:
    total = np.float32(0)
    for k in range(len(one)):
        total += one[k] * other[k]
    return total  # type: ignore[return-value]
