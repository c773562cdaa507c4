"""Scoring files into Parquet."""

from collections.abc import Collection, Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from distrec import storage
from distrec.data.files import File, find_files, require_columns
from distrec.data.reading import read_file
from distrec.data.sources import id_columns, input_columns
from distrec.data.tasks import map_in_threads
from distrec.errors import InputError
from distrec.features.columns import naming
from distrec.features.layout import UNKNOWN
from distrec.inference.score_files import SCORE, check_replaceable, passed_schema, write_scores
from distrec.inference.trained import TrainedModel, load
from distrec.progress import Progress, show_progress

MOST_FEATURES_NAMED = 5


def predict(
    run: storage.PathLike,
    rows: storage.PathLike,
    output: storage.PathLike,
    keep: Sequence[str] = (),
    absent: Collection[str] = (),
    quiet: bool = False,
) -> int:
    """Write both IDs, the kept columns and `score` for each row, in order. Returns how many there were."""
    model, target = load(run), storage.absolute(output)
    passed = list(dict.fromkeys([*id_columns(model.config), *keep]))
    if SCORE in passed:
        raise InputError(f"Cannot keep a column named {SCORE!r}, which is what the scores are called.")
    files = files_to_score(model, rows, absent)
    require_columns(files, passed)
    check_replaceable(target, [file.path for file in files])
    schema = passed_schema(files, passed, model.config)
    with show_progress(quiet) as progress:
        return write_scores(target, schema, _scored(model, files, passed, progress))


def files_to_score(model: TrainedModel, path: storage.PathLike, absent: Collection[str]) -> list[File]:
    files = find_files([storage.absolute(path)], model.config.data)
    require_columns(files, id_columns(model.config))
    for name in model.required_columns(absent):
        require_columns(files, [name], f" To score without it, give --absent {name}.", everywhere=False)
    return files


def _scored(
    model: TrainedModel, files: list[File], passed: list[str], progress: Progress
) -> Iterator[tuple[pa.Table, np.ndarray]]:
    fields, columns = model.encoder.layout.fields, input_columns(model.config) + passed
    batches = ((file, rows) for file in files for rows in read_file(file, columns, model.config))
    done, unknown = 0, np.zeros(len(fields))
    progress.stage("Scoring", sum(sum(file.row_groups) for file in files))
    for rows, codes in map_in_threads(partial(_encode, model), batches):
        yield rows.select(passed), model.score(codes)
        unknown += [np.count_nonzero(codes[:, field.start] == UNKNOWN) for field in fields]
        done += rows.num_rows
        progress.reached(done)
    worst = [
        field for field in sorted(fields, key=lambda field: -unknown[field.index]) if unknown[field.index]
    ]
    named = (
        model.encoder.layout.ids
        + [it for it in worst if it.kind not in ("id", "cross")][:MOST_FEATURES_NAMED]
    )
    shares = ", ".join(f"{field.name} {unknown[field.index] / max(done, 1):.1%}" for field in named)
    progress.note(f"Scored {done:,} rows. New or missing: {shares}.")


def _encode(model: TrainedModel, batch: tuple[File, pa.Table]) -> tuple[pa.Table, np.ndarray]:
    file, rows = batch
    with naming(f"{file.path}:"):
        return rows, model.encoder.encode(model.encoder.read(rows))
