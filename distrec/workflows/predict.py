"""Scoring files into Parquet."""

import os
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import pyarrow as pa

from distrec import storage
from distrec.config import Config
from distrec.config.schema import id_columns, target_columns
from distrec.errors import InputError
from distrec.features.parsing.columns import naming
from distrec.inference import outputs
from distrec.inference.inputs import hiding
from distrec.inference.model import TrainedModel, score_in_threads
from distrec.inference.outputs import SCORE
from distrec.progress import Progress, show_progress
from distrec.readers.chunks import read_file, read_files
from distrec.readers.files import File, find_files, require_columns
from distrec.readers.formats import Dialect
from distrec.runtime.start import check_output_outlives_job, start_tasks
from distrec.workflows.frames import Paths, Rows, taking_rows
from distrec.workflows.load import load

MAX_FEATURES_NAMED = 5
ROWS_PER_TASK, MAX_TASKS = 1 << 18, 10_000

FileSlice = tuple[File, list[int] | None]
"""Some of a file's row groups, or all of it."""
Scored = tuple[pa.Table, dict[str, int]]
"""Rows with their scores, and how often each ID or feature was new or missing."""


@taking_rows("rows", "history")
def predict(
    run: storage.PathLike,
    rows: Rows,
    output: storage.PathLike,
    keep: Sequence[str] = (),
    absent: Collection[str] = (),
    quiet: bool = False,
    *,
    history: Paths = (),
    on_ray: bool = False,
    separator: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    quoted: bool | str | None = None,
) -> int:
    """Write the IDs, the kept columns and `score` for each row, in order. Returns how many there were.

    `history` is the labelled rows since training. Each scored row sees those from before its time.
    """
    model, target = load(run), storage.absolute(output)
    config = model.config
    passed = list(dict.fromkeys([*id_columns(config), *keep]))
    if SCORE in passed:
        raise InputError(f"Cannot keep a column named {SCORE!r}, which is what the scores are called.")
    dialect = Dialect.to_score(config, separator=separator, encoding=encoding, decimal=decimal, quoted=quoted)
    files = _files_with_inputs(model, rows, absent, dialect)
    require_columns(files, passed)
    check_output_outlives_job(target)
    recent = history_files([model], history, dialect)
    outputs.check_replaceable(target, [file.path for file in files + recent])
    if recent:
        model.take_history(read_files(config, recent, model.history_columns()))
    schema = outputs.passed_schema(files, passed, config).append(pa.field(SCORE, pa.float64()))
    with (
        show_progress(quiet) as progress,
        start_tasks(on_ray, [model.folder, files[0].path, files[-1].path], progress) as ray_map,
    ):
        progress.stage("Scoring", sum(sum(file.row_groups) for file in files))
        tally = _Tally(progress)
        if ray_map and outputs.takes_parts(target):
            tasks = list(_shared_out(files))
            with outputs.writing_parts(target, len(tasks)) as paths:
                score = partial(_score_into, model, schema, absent)
                for done in ray_map(score, zip(tasks, paths, strict=True)):
                    tally.add(done.rows, done.unknown)
        else:
            if ray_map:
                results = ray_map(partial(_score_all, model, schema, absent), _shared_out(files))
                scored: Iterable[Scored] = (batch for batches in results for batch in batches)
            else:
                scored = _score(model, schema, absent, [(file, None) for file in files])
            outputs.write_output(target, schema, tally.counting(scored))
        progress.note(tally.summary(config))
    return tally.rows


def files_to_score(
    model: TrainedModel, path: storage.PathLike, absent: Collection[str], dialect: Dialect | None = None
) -> list[File]:
    """Labelled files, from which the absent features read as nulls."""
    for name in set(absent).intersection(target_columns(model.config)):
        raise InputError(f"{name!r} cannot be absent, because the rows are weighted by it.")
    return hidden_in(_files_with_inputs(model, path, absent, dialect), absent)


def files_with(
    config: Config, paths: Paths, columns: list[str], dialect: Dialect | None = None
) -> list[File]:
    listed = [paths] if isinstance(paths, str | os.PathLike) else paths
    files = find_files(map(storage.absolute, listed), dialect or config.data)
    require_columns(files, columns)
    return files


def history_files(models: Sequence[TrainedModel], paths: Paths, dialect: Dialect) -> list[File]:
    """There are none if no model has a use for them."""
    if not (listed := files_with(models[0].config, paths, [], dialect)):
        return []
    columns = [name for model in models for name in model.history_columns(required=True)]
    require_columns(listed, columns)
    return [file for file in listed if columns and (sum(file.row_groups) or not file.parquet)]


def hidden_in(files: list[File], names: Collection[str]) -> list[File]:
    """A column of nulls wins over a side table. A partition with no value is such a column."""

    def without(file: File) -> File:
        paths = {name: path for name, path in file.virtual.paths.items() if name not in names}
        return replace(
            file,
            columns=tuple(name for name in file.columns if name not in names),
            virtual=replace(file.virtual, paths=paths),
            partitions=file.partitions | dict.fromkeys(names),
        )

    return list(map(without, files)) if names else files


def _files_with_inputs(
    model: TrainedModel, path: storage.PathLike, absent: Collection[str], dialect: Dialect | None
) -> list[File]:
    files = find_files([storage.absolute(path)], dialect or model.config.data)
    require_columns(files, id_columns(model.config))
    for name in model.required_columns(absent):
        require_columns(files, [name], f" To score without it, give --absent {name}.", everywhere=False)
    return files


def _shared_out(files: list[File]) -> Iterator[list[FileSlice]]:
    """The work of each task. A text file cannot be divided."""
    task: list[FileSlice] = []
    rows, total = 0, sum(sum(file.row_groups) for file in files)
    for file in files:
        for index, size in enumerate(file.row_groups if file.parquet else [ROWS_PER_TASK]):
            if rows >= max(ROWS_PER_TASK, total // MAX_TASKS):
                yield task
                task, rows = [], 0
            if task and task[-1][0] is file:  # Row groups that are read together are fetched ahead.
                task[-1] = (file, [*(task[-1][1] or ()), index])
            else:
                task.append((file, [index] if file.parquet else None))
            rows += size
    yield task


def _score(
    model: TrainedModel, schema: pa.Schema, absent: Collection[str], slices: list[FileSlice]
) -> Iterator[Scored]:
    passed = schema.names[:-1]
    columns = [name for name in model.scoring_columns if name not in absent] + passed
    batches = (
        (file, rows) for file, groups in slices for rows in read_file(file, columns, model.config, groups)
    )

    def score(batch: tuple[File, pa.Table]) -> Scored:
        file, rows = batch
        with naming(f"{file.path}:"):
            encoded = model.encode(hiding(rows, absent))
        scores = pa.array(model.score(encoded.inputs))
        return outputs.as_written(rows.select(passed).append_column(SCORE, scores), schema), encoded.unknown

    return score_in_threads(score, batches)


def _score_all(
    model: TrainedModel, schema: pa.Schema, absent: Collection[str], slices: list[FileSlice]
) -> list[Scored]:
    return list(_score(model, schema, absent, slices))


def _score_into(
    model: TrainedModel, schema: pa.Schema, absent: Collection[str], task: tuple[list[FileSlice], str]
) -> "_Tally":
    (slices, path), tally = task, _Tally(Progress())
    outputs.write_part(path, schema, tally.counting(_score(model, schema, absent, slices)))
    return tally


class _Tally:
    """The rows that have been scored, and how often each ID or feature was new or missing."""

    def __init__(self, progress: Progress) -> None:
        self.rows, self.unknown, self._progress = 0, Counter[str](), progress

    def add(self, rows: int, unknown: dict[str, int]) -> None:
        self.rows += rows
        self.unknown.update(unknown)
        self._progress.reached(self.rows)

    def counting(self, scored: Iterable[Scored]) -> Iterator[pa.Table]:
        for rows, unknown in scored:
            yield rows
            self.add(rows.num_rows, unknown)

    def summary(self, config: Config) -> str:
        worst = [name for name, count in self.unknown.most_common() if count and name in config.features]
        named = id_columns(config) + worst[:MAX_FEATURES_NAMED]
        shares = ", ".join(f"{name} {self.unknown[name] / max(self.rows, 1):.1%}" for name in named)
        return f"Scored {self.rows:,} rows." + (f" New or missing: {shares}." if shares else "")
