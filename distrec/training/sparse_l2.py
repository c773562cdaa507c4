"""L2 for the large tables, whose rows are touched only when they occur.

Sharing an epoch's penalty among a row's occurrences gives the same objective as penalising every row at
every step. A rare ID thus pays far more for each occurrence, as it does in a dense table.
"""

import numpy as np
import torch

from distrec.embeddings.tables import TableSpec
from distrec.models.blocks.batch import Fetched, to_device


class SparseL2:
    def __init__(
        self, l2: float, steps: float, occurrences: dict[str, np.ndarray], device: torch.device
    ) -> None:
        self._by_row = {
            name: to_device(np.float32(2 * l2 * steps) * (counts > 0) / counts.clip(min=1), device)
            for name, counts in occurrences.items()
        }

    def added_to(self, gradient: torch.Tensor, spec: TableSpec, table: Fetched) -> torch.Tensor:
        """The fetched rows' gradient from the loss, plus that of their penalty."""
        penalty = self._by_row[spec.field.name].index_select(0, table.codes)
        penalty = penalty if table.uses is None else penalty * table.uses
        gradient.addcmul_(table.rows, penalty[:, None])
        gradient[:, spec.dim].addcmul_(table.rows[:, spec.dim], penalty, value=spec.weight_unit**2 - 1)
        return gradient
