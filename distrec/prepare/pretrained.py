"""ID vectors that were trained elsewhere, from the user's files to the first values of the ID tables."""

from collections.abc import Iterator

import numpy as np
import safetensors.numpy

from distrec import storage
from distrec.artifacts.paths import Folder, PreparedPaths
from distrec.artifacts.warm_start import read_arrays
from distrec.errors import InputError
from distrec.features.encoder import Encoder
from distrec.features.labels import Magnitudes
from distrec.features.numeric import known_vectors
from distrec.features.parsing.columns import as_vectors, naming
from distrec.features.values import id_keys
from distrec.readers.chunks import read_file
from distrec.readers.files import File

VECTOR_COLUMN = "vector"


def write_pretrained(encoder: Encoder, side: str, files: list[File], folder: PreparedPaths) -> int:
    """Keep the vectors of IDs that have a row of their own, under their codes. Returns how many there are."""
    entity = encoder.config.entities[side]
    vocabulary, count, length = encoder.transforms[entity.id], 0, 0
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
            if (kept := (codes > 0) & (codes <= vocabulary.kept)).any():
                content = safetensors.numpy.save({"codes": codes[kept], "vectors": vectors[kept]})
                storage.write_bytes(folder.pretrained_file(side, count), content)
                count += int(kept.sum())
        if wild := sizes.wild():
            raise InputError(
                f"The vector in row {wild.first_row + 1:,} of {file.path} reaches {wild.first:g}, "
                f"where the others are within {wild.bound:g}. Correct or drop such rows."
            )
    if not count:
        raise InputError(f"{files[0].path} has no vector for any {entity.id} of the training rows.")
    return count


def read_pretrained(folder: Folder) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Codes and their vectors, a batch at a time."""
    for name in storage.names_in(folder):
        arrays = read_arrays(folder.entry(name))
        yield arrays["codes"], arrays["vectors"]
