"""A ranking model's refit: its factors and encoders are carried over by key, and train on all the pairs."""

from collections.abc import Iterator

import numpy as np
import safetensors.torch

from distrec import storage
from distrec.data.prepared import Prepared
from distrec.data.tasks import TaskMap
from distrec.embeddings.files import gather_rows
from distrec.features.encoder import Encoder, load_encoder
from distrec.features.growth import field_origins
from distrec.inference.weights import TABLES
from distrec.models.ranking import OTHER_SIDE, build_side
from distrec.models.ranking.sources import Source
from distrec.progress import Progress
from distrec.training.job import Job
from distrec.training.ranking.alternating_loop import AlternatingLoop, Move
from distrec.training.ranking.side_learner import SideLearner
from distrec.training.state import REPLICATED
from distrec.workers import Workers


class RefitLoop(AlternatingLoop):
    def __init__(
        self,
        job: Job,
        workers: Workers,
        task_map: TaskMap,
        progress: Progress,
        measured: Prepared,
        state: str,
    ) -> None:
        """`state` is the checkpoint that training on the `measured` pairs has left."""
        super().__init__(job, workers, task_map, progress)
        self._measured, self._state = measured, state
        self._origins = {side.name: self._entity_origins(side.name) for side in self.sides}
        encoder = load_encoder(job.config, measured.encoder_folder, {})
        for side in self.sides:
            trained = measured.directory.trained[side.name]
            gather_rows(side.factors, self._origins[side.name], trained, f"{state}/{side.name}-factors")
            if side.learner:
                self._carry_network(side, encoder)

    def _first_moves(self) -> Iterator[Move]:
        """The new users and items need factors before the encoders can learn from them."""
        yield from (side.follow_factors for side in self.sides)
        yield from self._factor_moves()

    def _entity_origins(self, side: str) -> np.ndarray:
        """Each trained entity's number among those that were trained before, or -1."""
        before, now = self._measured.directory.catalogue(side), self.directory.catalogue(side)
        numbers = before.index.find(now.keys[: now.trained])
        return np.where(numbers < before.trained, numbers, -1)

    def _carry_network(self, side: SideLearner, encoder: Encoder) -> None:
        assert side.learner
        saved = safetensors.torch.load(storage.read_bytes(f"{self._state}/{REPLICATED}"))
        for name, tensor in side.learner.optimiser.tensors().items():
            tensor.copy_(saved[f"{side.name}-{name}"])
        others = self._measured.directory.trained[OTHER_SIDE[side.name]]
        before = build_side(self.job.config, self._measured.layout, side.name, others)
        for part in side.tables.parts():
            index = part.spec.field.index
            now, then = side.prior.sources[index // 2], before.sources[index // 2]  # Each has two tables.
            origins = self._column_origins(side, encoder, now, then)[part.start :][: len(part.rows)]
            for name, values in (("rows", part.rows), ("squares", part.squares)):
                gather_rows(values, origins, then.size, f"{self._state}/{side.name}-{TABLES}/{index}/{name}")

    def _column_origins(self, side: SideLearner, encoder: Encoder, now: Source, then: Source) -> np.ndarray:
        """For each column of a source, the one that it was before, or -1."""
        if now.of_pairs:
            return self._origins[OTHER_SIDE[side.name]]
        origins, starts = [], np.cumsum((0, *then.sizes))
        for field, size, size_before, start in zip(now.fields, now.sizes, then.sizes, starts, strict=False):
            if field.is_vector:
                origins.append(start + np.arange(size) if size == size_before else np.full(size, -1))
            else:
                rows = np.abs(field_origins(encoder, side.encoder, field))
                origins.append(np.where(rows > 0, start + rows, -1))
        return np.concatenate(origins)
