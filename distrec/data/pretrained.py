"""ID vectors that were trained elsewhere, from the user's files to the first values of the ID tables."""

from collections.abc import Iterator

import numpy as np
import safetensors.numpy

from distrec import storage
from distrec.config import Entity
from distrec.data.files import File
from distrec.data.magnitudes import Magnitudes
from distrec.data.reading import read_file
from distrec.errors import InputError
from distrec.features.columns import as_vectors, naming
from distrec.features.encoder import Encoder
from distrec.features.values import id_keys
from distrec.features.vectors import known_vectors

VECTOR_COLUMN = "vector"


def write_pretrained(encoder: Encoder, entity: Entity, files: list[File], folder: str) -> int:
    """Keep the vectors of IDs that have a row of their own, under their codes. Returns how many there are."""
    vocabulary, found, length = encoder.codings[entity.id], 0, 0
    for file in files:
        sizes, row = Magnitudes(squared=True), 0
        for rows in read_file(file, [entity.id, VECTOR_COLUMN], encoder.config):
            with naming(f"{file.path}:"):
                codes = vocabulary.codes(id_keys(entity.id, rows[entity.id]))
                with naming(f"column {VECTOR_COLUMN!r}"):
                    known, vectors = known_vectors(as_vectors(rows[VECTOR_COLUMN], ","), length)
                    if not np.isfinite(vectors).all():
                        raise InputError("holds numbers that are not finite.")
            sizes.add(np.abs(vectors).max(1, initial=0).astype(float), row + np.flatnonzero(known))
            row += rows.num_rows
            codes, length = codes[known], vectors.shape[1]
            if (own := (codes > 0) & (codes <= vocabulary.kept)).any():
                content = safetensors.numpy.save({"codes": codes[own], "vectors": vectors[own]})
                storage.write_bytes(f"{folder}/{found:012}.safetensors", content)
                found += int(own.sum())
        if wild := sizes.wild():
            raise InputError(
                f"The vector in row {wild.first_row + 1:,} of {file.path} reaches {wild.first:g}, "
                f"where the others are within {wild.bound:g}. Correct or drop such rows."
            )
    if not found:
        raise InputError(f"{files[0].path} has no vector for any {entity.id} of the training rows.")
    return found


def read_pretrained(folder: str) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Codes and their vectors, a batch at a time."""
    for name in storage.names_in(folder):
        arrays = safetensors.numpy.load(storage.read_bytes(f"{folder}/{name}"))
        yield arrays["codes"], arrays["vectors"]
