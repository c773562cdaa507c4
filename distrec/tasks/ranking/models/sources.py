"""A side's sources: what is known of each user or item, as one sparse row for each autoencoder."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array, vstack

from distrec.csr import concatenated_ranges, csr_from_counts
from distrec.features.encoder import Encoder
from distrec.features.layout import UNKNOWN, Field, Layout

INTERACTIONS, HISTORY, PROFILE = "interactions", "history", "profile"


@dataclass(frozen=True)
class Source:
    """Entries keep their order, which for a sequence runs from the latest back. None is ever sorted."""

    name: str
    fields: tuple[Field, ...]
    """Hiding one of these hides its columns. Interactions and history go with the side's ID."""
    sizes: tuple[int, ...]
    """Each field's columns."""
    length: int = 0
    """For a sequence, the most tokens; else 0."""
    unit_length: bool = True
    """Whether each row is scaled to length one, so that busy entities do not drown the others."""

    @classmethod
    def of_features(cls, name: str, fields: Sequence[Field], ordered: bool = False) -> "Source":
        sizes = tuple(max(field.width - 1, 1) if field.is_vector else field.size for field in fields)
        return cls(name, tuple(fields), sizes, fields[0].width if ordered else 0)

    @property
    def size(self) -> int:
        return sum(self.sizes)

    @property
    def of_pairs(self) -> bool:
        return self.fields[0].kind == "id"

    def owners(self, columns: np.ndarray) -> np.ndarray:
        """The index of each column's field."""
        indexes = np.array([field.index for field in self.fields])
        return indexes[np.searchsorted(np.cumsum(self.sizes), columns, side="right")]

    def entries(self, codes: np.ndarray, extra: csr_array) -> csr_array:
        """[entities, columns], from their codes and their pairs' extra confidences."""
        if self.of_pairs:
            if not self.length:
                return csr_from_counts(np.diff(extra.indptr), extra.indices, 1 + extra.data, self.size)
            counts = np.minimum(np.diff(extra.indptr), self.length)
            columns = extra.indices[concatenated_ranges(extra.indptr[:-1], counts)]
            return csr_from_counts(counts, columns, np.ones(len(columns)), self.size)
        starts = np.cumsum((0, *self.sizes))
        blocks = [_block(field, codes, start) for field, start in zip(self.fields, starts, strict=False)]
        columns, values = (np.concatenate(parts, axis=1) for parts in zip(*blocks, strict=True))
        filled = values != 0
        return csr_from_counts(filled.sum(1), columns[filled], values[filled], self.size)


@dataclass(frozen=True)
class SideSpec:
    """What a side's model is built from."""

    side: str
    layout: Layout
    """The side's ID, then its features."""
    others: int
    """The entities of the other side that have factors of their own."""
    cold_share: float
    """How often training hides an entity's pairs."""

    @property
    def features(self) -> list[Field]:
        return self.layout.features(self.side)

    def pairs(self, name: str = INTERACTIONS, length: int = 0, unit_length: bool = True) -> Source:
        return Source(name, (self.layout.fields[0],), (self.others,), length, unit_length)

    def content(self) -> list[Source]:
        """All features as one source, in which a sequence is a set; or none."""
        return [Source.of_features("content", self.features)] if self.features else []


@dataclass(frozen=True)
class Entities:
    numbers: np.ndarray
    """Their places in the catalogue, from which their noise follows."""
    entries: dict[str, csr_array]
    """By source."""

    @classmethod
    def of(cls, sources: list[Source], encoder: Encoder, rows: pa.Table, extra: csr_array) -> "Entities":
        """From their rows, their side's encoder and their pairs."""
        needed = not all(source.of_pairs for source in sources)
        codes = encoder.encode(encoder.read(rows)) if needed else np.empty(0)
        entries = {source.name: source.entries(codes, extra) for source in sources}
        return cls(np.arange(rows.num_rows), entries)

    @classmethod
    def joined(cls, parts: list["Entities"], numbers: np.ndarray) -> "Entities":
        names = parts[0].entries
        return cls(numbers, {name: vstack([part.entries[name] for part in parts]) for name in names})

    def blank(self) -> "Entities":
        """One entity of which nothing is known."""
        empty = {name: csr_array((1, rows.shape[1]), dtype=np.float32) for name, rows in self.entries.items()}
        return Entities(np.zeros(1, np.int64), empty)

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: np.ndarray) -> "Entities":
        return Entities(self.numbers[rows], {name: matrix[rows] for name, matrix in self.entries.items()})


def _block(field: Field, codes: np.ndarray, start: int) -> tuple[np.ndarray, np.ndarray]:
    """A field's columns and values, both [entities, slots]. What is missing has the value zero."""
    slots = np.ascontiguousarray(codes[:, field.slots])
    if field.is_vector:
        values = slots[:, 1:].view(np.float32)
        return np.broadcast_to(start + np.arange(field.width - 1), values.shape), values
    return start + slots, (slots > UNKNOWN).astype(np.float32)
