"""The host's part of a step. It needs no weights, so it can be done ahead, in other threads."""

from dataclasses import dataclass

import numpy as np

from distrec.data.records import Records
from distrec.embeddings.tables import TableSpec
from distrec.features.layout import Layout
from distrec.models.blocks.batch import wanted_rows
from distrec.sampling.imputation import Imputer
from distrec.sampling.sampler import Sampler


@dataclass(frozen=True)
class Feeder:
    layout: Layout
    specs: list[TableSpec]
    imputer: Imputer
    sampler: Sampler
    first_position: int
    """Of this worker's rows in the global batch."""
    batch_weight: float
    few_shapes: bool
    """Whether to pad what differs in length from batch to batch."""

    def arrays(self, rows: Records, step: int) -> list[np.ndarray]:
        """The codes after sampling, the labels, the weights, and then what `wanted_rows` gives."""
        codes = self.imputer(rows.codes)
        hidden = self.sampler.hidden(step, self.first_position + np.arange(len(rows)))
        wanted = wanted_rows(self.specs, codes, self.few_shapes)
        return [self.layout.hide(codes, hidden), rows.labels, rows.weights / self.batch_weight, *wanted]
