"""A ranking model's user and item vectors, as Parquet for a vector index."""

import pyarrow as pa

from distrec import storage
from distrec.data.pretrained import VECTOR_COLUMN
from distrec.data.sources import id_columns
from distrec.errors import InputError
from distrec.inference.bundle import load
from distrec.inference.factorised import FactorisedModel
from distrec.inference.score_files import check_replaceable, refuse_other_formats, write_output

ROWS_AT_ONCE = 1 << 16


def export_vectors(run: storage.PathLike, output: storage.PathLike) -> None:
    """Write users.parquet and items.parquet into a folder. A score is the dot product of two vectors."""
    model, folder = load(run), storage.absolute(output)
    if not isinstance(model, FactorisedModel):
        raise InputError(f"A {model.config.task} model's score is no dot product. Only ranking has vectors.")
    refuse_other_formats(folder)
    if storage.is_file(folder):
        raise InputError(f"{folder} is a file. Give a folder.")
    if VECTOR_COLUMN in id_columns(model.config):
        raise InputError(f"An ID column is named {VECTOR_COLUMN!r}, which is what the vectors are called.")
    targets = {side: f"{folder}/{side}s.parquet" for side in model.catalogues}
    for target in targets.values():
        check_replaceable(target, [])
    for side, target in targets.items():
        ids, factors = model.catalogues[side].rows.select([0]), model.factors[side]
        vectors = pa.FixedSizeListArray.from_arrays(factors.reshape(-1), factors.shape[1])
        table = ids.append_column(VECTOR_COLUMN, vectors)
        write_output(
            target, table.schema, (table.slice(at, ROWS_AT_ONCE) for at in range(0, len(ids), ROWS_AT_ONCE))
        )
