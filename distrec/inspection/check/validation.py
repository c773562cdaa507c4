"""Putting rows and Parquet footers through training's rules, a column at a time so that all faults show."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from distrec.config import Config
from distrec.config.schema import id_columns
from distrec.errors import InputError
from distrec.features.labels import LabelStats
from distrec.features.numeric import known_vectors
from distrec.features.parsing.columns import naming
from distrec.features.values import feature_values, id_keys
from distrec.inspection.sample import (
    Place,
    Problems,
    Sample,
    SampleSlice,
    describe_row,
    draw_sample,
    places_in,
)
from distrec.parallel import MAX_THREADS, map_in_threads
from distrec.readers.files import File, reading_file
from distrec.readers.parquet import open_parquet
from distrec.readers.targets import TargetErrors, read_labels, read_weights

MAX_SUSPECTS, MAX_SCHEMAS, BYTES_OF_A_SUSPECT = 32, 32, 1 << 26


@dataclass(frozen=True)
class Footer:
    """What a Parquet footer says about all the rows, without reading any."""

    types: dict[str, str]
    extremes: list[dict[str, pa.Array]]
    """For each row group, by column: its lowest and highest values, and a null if it has any."""


def read_footers(files: list[File], columns: list[str], watched: list[str]) -> dict[str, Footer]:
    """By path, the types of `columns` and the extremes of the `watched` ones."""
    footers = map_in_threads(partial(_footer, columns, watched), files, MAX_THREADS)
    return {file.path: footer for file, footer in zip(files, footers, strict=True)}


def drift(footers: dict[str, Footer], columns: list[str]) -> list[str]:
    """A sentence for each column that the files do not all have in one type."""
    sentences = []
    for name in columns:
        types = {path: footer.types.get(name, "absent") for path, footer in footers.items()}
        if len(counts := Counter(types.values()).most_common()) > 1:
            example = next(path for path, kind in types.items() if kind == counts[-1][0])
            ways = ", ".join(f"{kind} in {count:,}" for kind, count in counts)
            sentences.append(f"{name!r} differs between files: {ways}, such as {example}.")
    return sentences


def unreadable(name: str) -> str:
    """The subject of the problem that a column's values cannot be read."""
    return f"values of {name}"


class Validator:
    """Of one part's files or, with no `targets`, of a side table's."""

    def __init__(self, config: Config, files: list[File], targets: list[str], problems: Problems) -> None:
        self._config, self._files, self._problems = config, files, problems
        self._errors = {name: TargetErrors() for name in targets}
        self._lengths: dict[str, int] = {}
        self._rows_seen: dict[str, dict[int, int]] = {name: {} for name in targets}
        self.labels = LabelStats()
        """Of all the rows that were read, and of the footers' extremes."""

    def run(self, columns: list[str], footers: dict[str, Footer]) -> Sample:
        schemas = {repr(footers[file.path].types): index for index, file in enumerate(self._files)}

        def visit(slice_: SampleSlice) -> None:
            schemas.pop(repr(footers[slice_.place.file.path].types), None)
            self._check_values(slice_)
            for name in self._errors:
                self._check_target(name, slice_)

        sample = draw_sample(self._files, columns, self._config, self._problems, visit)
        # The sample may have passed over the one file whose types are wrong.
        for index in list(schemas.values())[:MAX_SCHEMAS]:
            for place in places_in([self._files[index]])[:1]:
                with self._problems.noting():
                    for slice_ in place.read(columns, self._config, 0)[0]:
                        self._check_values(slice_)
        for name, errors in self._errors.items():
            self._follow_footers(name, footers)
            with self._problems.noting():
                errors.raise_any(partial(describe_row, self._files))
        return sample

    def _check_values(self, slice_: SampleSlice) -> None:
        path, rows, features = slice_.place.file.path, slice_.rows, self._config.features
        for name in rows.column_names:
            with self._problems.noting(unreadable(name), path), naming(f"{path}:"):
                if name in (*id_columns(self._config), self._config.data.request):
                    id_keys(name, rows[name])
                elif name in features:
                    values = feature_values(name, features[name], rows[name])
                    if features[name].kind == "vector":
                        with naming(f"column {name!r}"):
                            vectors = known_vectors(values, self._lengths.get(name, 0))[1]
                        self._lengths[name] = vectors.shape[1]

    def _check_target(self, name: str, slice_: SampleSlice) -> None:
        """Rows that were checked before are passed over, so that none is counted twice."""
        place, seen = slice_.place, self._rows_seen[name]
        fresh = slice_.numbers > seen.get(place.first_row, -1)
        if slice_.has(name) and fresh.any():
            seen[place.first_row] = slice_.numbers[-1]
            with self._problems.noting(unreadable(name), place.file.path), naming(f"{place.file.path}:"):
                rows = slice_.rows.select([name]).slice(fresh.argmax())
                self._apply_rule(name, self._errors[name], rows, slice_.numbers[fresh])

    def _follow_footers(self, name: str, footers: dict[str, Footer]) -> None:
        """Read the column of each row group whose extremes break its rule."""
        suspects: list[Place] = []
        for place in places_in(self._files):
            if place.row_group is None:
                continue
            ends = footers[place.file.path].extremes[place.row_group].get(name)
            if ends is not None and not self._extremes_pass(name, place, ends):
                suspects.append(place)
        for place in suspects[:MAX_SUSPECTS]:
            with self._problems.noting():
                for slice_ in place.read([name], self._config, BYTES_OF_A_SUSPECT)[0]:
                    self._check_target(name, slice_)

    def _extremes_pass(self, name: str, place: Place, ends: pa.Array) -> bool:
        with suppress(InputError):
            errors = TargetErrors()
            self._apply_rule(name, errors, pa.table({name: ends}), np.full(len(ends), place.first_row))
            errors.raise_any(str)
            self._errors[name].merge_time_forms(errors)
            return not self._errors[name].finds_wild(errors)
        return False

    def _apply_rule(self, name: str, errors: TargetErrors, rows: pa.Table, numbers: np.ndarray) -> None:
        data = self._config.data
        if name == data.time:
            errors.check_times(self._config, rows, numbers)
            return
        alone = data.model_copy(update={"weight" if name == data.label else "label": None})
        config = self._config.model_copy(update={"data": alone})
        errors.check_targets(config, rows, numbers)
        if name == data.label:
            self.labels += LabelStats.of(read_labels(config, rows), read_weights(config, rows))


def _footer(columns: list[str], watched: list[str], file: File) -> Footer:
    types = {name: "text" for name in columns if file.has(name)}
    if file.parquet is None:
        return Footer(types, [])
    with reading_file(file), open_parquet(file.parquet) as parquet:
        schema = parquet.schema_arrow
        empty = pa.record_batch([pa.nulls(0, field.type) for field in schema], schema=schema)
        read = file.virtual.columns(empty, list(filter(file.holds, types)), 0)
        types |= {field.name: str(field.type) for field in read.schema if field.name in types}
        leaves = {parquet.schema.column(at).path: at for at in range(parquet.metadata.num_columns)}
        groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
        places = {name: leaves[name] for name in watched if name in leaves}
        return Footer(types, [_extremes(group, places) for group in groups])


def _extremes(group: pq.RowGroupMetaData, places: dict[str, int]) -> dict[str, pa.Array]:
    extremes = {}
    for name, place in places.items():
        with suppress(ValueError, OverflowError):  # Not every time fits Python's datetime.
            statistics = group.column(place).statistics
            if statistics is not None and statistics.has_null_count:
                ends = [statistics.min, statistics.max] if statistics.has_min_max else []
                if ends := [*ends, None] if statistics.null_count else ends:
                    extremes[name] = pa.array(ends)
    return extremes
