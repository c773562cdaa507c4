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
        self,
        l2: float,
        steps: float,
        specs: list[TableSpec],
        occurrences: dict[str, np.ndarray],
        device: torch.device,
    ) -> None:
        self._specs = specs
        self._by_row = {
            name: to_device(np.float32(2 * l2 * steps) * (counts > 0) / counts.clip(min=1), device)
            for name, counts in occurrences.items()
        }

    def gradients(self, fetched: dict[str, Fetched]) -> list[torch.Tensor]:
        """For each table, the fetched rows' gradients from the loss, plus those of their penalty."""
        gradients = []
        for spec in self._specs:
            table = fetched[spec.field.name]
            rows, gradient = table.rows.detach(), table.rows.grad
            penalty = self._by_row[spec.field.name].index_select(0, table.codes)
            penalty = penalty if table.uses is None else penalty * table.uses
            gradient = (torch.zeros_like(rows) if gradient is None else gradient).addcmul_(
                rows, penalty[:, None]
            )
            gradient[:, spec.dim].addcmul_(rows[:, spec.dim], penalty, value=spec.weight_unit**2 - 1)
            gradients.append(gradient)
        return gradients
