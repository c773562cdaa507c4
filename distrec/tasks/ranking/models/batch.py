"""From entities to tensors: noise, the table rows that a batch needs, and the columns it must reconstruct."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.sparse import csr_array

from distrec.csr import row_of_entries
from distrec.embeddings.tables import Tables
from distrec.hashing import random_shares
from distrec.models.blocks.batch import to_device
from distrec.models.blocks.pooling import sum_bags
from distrec.tasks.ranking.models.sources import Entities, Source

INPUT, OUTPUT = "input of {}", "output of {}"
ENTITY_BATCH_SIZE = 1 << 12
"""For encoding without gradients."""


@dataclass(frozen=True)
class Corruption:
    """What a batch's encoders are not shown. All of it follows from the purpose and each entity's number."""

    hidden: np.ndarray
    """[entities, fields]."""
    noise: float = 0.0
    """The share of single entries that are zeroed."""
    purpose: tuple[str | int, ...] = ()

    def kept(self, numbers: np.ndarray, columns: np.ndarray, name: str) -> np.ndarray:
        """A mask that is one on average."""
        draws = random_shares(numbers.astype(np.int64) << 32 | columns, name, *self.purpose)
        return (draws >= self.noise) * np.float32(1 / (1 - self.noise))


@dataclass(frozen=True)
class Targets:
    """A sample of a source's columns, on which the loss over all of them is estimated without bias."""

    rows: torch.Tensor
    """Of the output table, [columns, width]."""
    weights: torch.Tensor
    """One over each column's chance to be sampled. A sequence's own tokens are here too, with zero."""
    places: torch.Tensor
    """For each entry of the batch, its place among these columns, or -1."""


@dataclass(frozen=True)
class SparseInput:
    """One source of one batch. Its entries are in the order of `Source.entries`."""

    rows: torch.Tensor
    """Of the input table, one for each distinct column."""
    places: torch.Tensor
    """For each entry, which of `rows` is its column."""
    owners: torch.Tensor
    """For each entry, its entity."""
    bounds: torch.Tensor
    clean: torch.Tensor
    noisy: torch.Tensor
    shown: torch.Tensor
    """For each entity, how many entries sampling left it."""
    targets: Targets | None

    @property
    def counts(self) -> torch.Tensor:
        return self.bounds.diff()

    def times_table(self, values: torch.Tensor) -> torch.Tensor:
        """A linear layer on the sparse rows, with `clean` or `noisy` as their values."""
        return sum_bags(self.rows, self.places, values, self.bounds)


@dataclass(frozen=True)
class AutoencoderBatch:
    entities: Entities
    corruption: Corruption | None
    inputs: dict[str, SparseInput]
    fetched: list[torch.Tensor]
    """For each table, its rows."""
    uses: dict[str, tuple[np.ndarray, np.ndarray]]
    """By table: the codes of those rows, and how often the batch uses each."""

    def without(self, names: list[str]) -> "AutoencoderBatch":
        """The same batch, with some sources hidden."""
        inputs = dict(self.inputs)
        for name in names:
            inputs[name] = replace(inputs[name], noisy=inputs[name].noisy * 0, shown=inputs[name].shown * 0)
        return replace(self, inputs=inputs)

    def noised(self, values: torch.Tensor, name: str) -> torch.Tensor:
        """Masking noise for a layer's output [entities, width]."""
        assert self.corruption
        mask = self.corruption.kept(self.entities.numbers[:, None], np.arange(values.shape[1]), name)
        return values * to_device(mask, values.device)


def make_batch(
    sources: list[Source],
    tables: Tables,
    entities: Entities,
    device: torch.device,
    corruption: Corruption | None = None,
    chances: dict[str, np.ndarray] | None = None,
) -> AutoencoderBatch:
    """With each column's `chances` to be a target, the batch is one to train on."""
    uses, places, sampled = {}, {}, {}
    names = {spec.field.name for spec in tables.specs}
    # A source that is fitted in closed form has no table.
    sources = [source for source in sources if INPUT.format(source.name) in names]
    for source in sources:
        columns, places[source.name], counts = _distinct(entities.entries[source.name])
        uses[INPUT.format(source.name)] = (columns, counts)
        if corruption and chances:
            odds = chances[source.name]
            draws = random_shares(np.arange(len(odds)), source.name, *corruption.purpose)
            drawn = np.flatnonzero(draws < odds)
            targets = np.union1d(drawn, columns) if source.length else drawn
            uses[OUTPUT.format(source.name)] = targets, np.isin(targets, drawn, kind="table") / odds[targets]
            sampled[source.name] = np.full(len(odds), -1)
            sampled[source.name][targets] = np.arange(len(targets))

    # Sharded tables are asked together, and each for at least one row.
    wanted = [uses.get(spec.field.name, (np.zeros(0, np.int32),))[0] for spec in tables.specs]
    fetched = tables.fetch([to_device(np.append(codes, 0).astype(np.int32), device) for codes in wanted])
    rows = {
        spec.field.name: table.requires_grad_(bool(chances))
        for spec, table in zip(tables.specs, fetched, strict=True)
    }
    inputs = {}
    for source in sources:
        entries, output, target = entities.entries[source.name], OUTPUT.format(source.name), None
        if source.name in sampled:
            weights = np.append(uses[output][1], 0).astype(np.float32)
            target_places = sampled[source.name][entries.indices]
            target = Targets(rows[output], to_device(weights, device), to_device(target_places, device))
        arrays = (places[source.name], *_values(source, entries, entities.numbers, corruption))
        tensors = (to_device(array, device) for array in arrays)
        inputs[source.name] = SparseInput(rows[INPUT.format(source.name)], *tensors, target)  # type: ignore[arg-type, call-arg]
    return AutoencoderBatch(entities, corruption, inputs, fetched, uses)


def _distinct(entries: csr_array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct columns, each entry's place among them, and their counts."""
    if entries.shape[1] > 16 * entries.nnz:
        columns, places, counts = np.unique(entries.indices, return_inverse=True, return_counts=True)
        return columns, places.astype(np.int32), counts
    counts = np.bincount(entries.indices, minlength=entries.shape[1])
    columns = np.flatnonzero(counts)
    return columns, (np.cumsum(counts > 0, dtype=np.int32) - 1)[entries.indices], counts[columns]


def _values(
    source: Source, entries: csr_array, numbers: np.ndarray, corruption: Corruption | None
) -> tuple[np.ndarray, ...]:
    """A sparse input's owners, bounds, clean values, noisy values and counts shown."""
    owners, counts = row_of_entries(entries), np.diff(entries.indptr)

    def scaled(values: np.ndarray) -> np.ndarray:
        if source.length or not source.unit_length:
            return (values != 0).astype(np.float32)
        squares = np.bincount(owners, np.square(values), len(counts))
        return values * np.repeat((squares.clip(min=1e-20) ** -0.5).astype(np.float32), counts)

    clean = noisy = scaled(entries.data)
    shown = counts
    if corruption and len(source.fields) > 1:
        visible = ~corruption.hidden[owners, source.owners(entries.indices)]
        noisy, shown = scaled(entries.data * visible), np.bincount(owners, visible, len(counts))
    elif corruption:
        visible = ~corruption.hidden[:, source.fields[0].index]
        noisy, shown = clean * np.repeat(visible, counts), counts * visible
    if corruption and corruption.noise:
        noisy = noisy * corruption.kept(np.repeat(numbers, counts), entries.indices, source.name)
    return owners, entries.indptr.astype(np.int32), clean, noisy, shown.astype(np.float32)
