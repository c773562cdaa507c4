"""Putting rows through training's own readers and rules, one column at a time so that all get their turn."""

from contextlib import suppress
from functools import partial

import numpy as np
import pyarrow as pa

from distrec.config import Config
from distrec.data.files import File
from distrec.data.labels import Labels
from distrec.data.sources import id_columns
from distrec.data.targets import Faults, read_labels, read_weights
from distrec.errors import InputError
from distrec.features.columns import naming
from distrec.features.values import feature_values, id_keys
from distrec.features.vectors import known_vectors
from distrec.inspection.footers import Footer
from distrec.inspection.problems import Problems
from distrec.inspection.sample import Place, Sample, Stretch, describe_row, draw_sample, places_in

MOST_SUSPECTS, MOST_SCHEMAS, BYTES_OF_A_SUSPECT = 32, 32, 1 << 26


def unreadable(name: str) -> str:
    """The subject of the problem that a column's values cannot be read."""
    return f"values of {name}"


class Audit:
    """Of one part's files or, with no `targets`, of a side table's."""

    def __init__(self, config: Config, files: list[File], targets: list[str], problems: Problems) -> None:
        self._config, self._files, self._problems = config, files, problems
        self._faults = {name: Faults() for name in targets}
        self._lengths: dict[str, int] = {}
        self._rows_seen: dict[str, dict[int, int]] = {name: {} for name in targets}
        self.labels = Labels()
        """Of all the rows that were read, and of the footers' extremes."""

    def run(self, columns: list[str], footers: dict[str, Footer]) -> Sample:
        schemas = {repr(footers[file.path].types): index for index, file in enumerate(self._files)}

        def visit(stretch: Stretch) -> None:
            schemas.pop(repr(footers[stretch.place.file.path].types), None)
            self._check_values(stretch)
            for name in self._faults:
                self._check_target(name, stretch)

        sample = draw_sample(self._files, columns, self._config, self._problems, visit)
        # The sample may have passed over the one file whose types are wrong.
        for index in list(schemas.values())[:MOST_SCHEMAS]:
            for place in places_in([self._files[index]])[:1]:
                with self._problems.noting():
                    for stretch in place.read(columns, self._config, 0)[0]:
                        self._check_values(stretch)
        for name, faults in self._faults.items():
            self._follow_footers(name, footers)
            with self._problems.noting():
                faults.raise_any(partial(describe_row, self._files))
        return sample

    def _check_values(self, stretch: Stretch) -> None:
        path, rows, features = stretch.place.file.path, stretch.rows, self._config.features
        for name in rows.column_names:
            with self._problems.noting(unreadable(name), path), naming(f"{path}:"):
                if name in id_columns(self._config):
                    id_keys(name, rows[name])
                elif name in features:
                    values = feature_values(name, features[name], rows[name])
                    if features[name].kind == "vector":
                        with naming(f"column {name!r}"):
                            vectors = known_vectors(values, self._lengths.get(name, 0))[1]
                        self._lengths[name] = vectors.shape[1]

    def _check_target(self, name: str, stretch: Stretch) -> None:
        """Rows that were checked before are passed over, so that none is counted twice."""
        place, seen = stretch.place, self._rows_seen[name]
        fresh = stretch.numbers > seen.get(place.first_row, -1)
        if stretch.has(name) and fresh.any():
            seen[place.first_row] = stretch.numbers[-1]
            with self._problems.noting(unreadable(name), place.file.path), naming(f"{place.file.path}:"):
                rows = stretch.rows.select([name]).slice(fresh.argmax())
                self._apply_rule(name, self._faults[name], rows, stretch.numbers[fresh])

    def _follow_footers(self, name: str, footers: dict[str, Footer]) -> None:
        """Read the column of each row group whose extremes break its rule."""
        suspects: list[Place] = []
        for place in places_in(self._files):
            if place.row_group is None:
                continue
            ends = footers[place.file.path].extremes[place.row_group].get(name)
            if ends is not None and not self._extremes_pass(name, place, ends):
                suspects.append(place)
        for place in suspects[:MOST_SUSPECTS]:
            with self._problems.noting():
                for stretch in place.read([name], self._config, BYTES_OF_A_SUSPECT)[0]:
                    self._check_target(name, stretch)

    def _extremes_pass(self, name: str, place: Place, ends: pa.Array) -> bool:
        with suppress(InputError):
            faults = Faults()
            self._apply_rule(name, faults, pa.table({name: ends}), np.full(len(ends), place.first_row))
            faults.raise_any(str)
            self._faults[name].merge_time_forms(faults)
            return not self._faults[name].finds_wild(faults)
        return False

    def _apply_rule(self, name: str, faults: Faults, rows: pa.Table, numbers: np.ndarray) -> None:
        data = self._config.data
        if name == data.time:
            faults.check_times(self._config, rows, numbers)
            return
        alone = data.model_copy(update={"weight" if name == data.label else "label": None})
        config = self._config.model_copy(update={"data": alone})
        faults.check_targets(config, rows, numbers)
        if name == data.label:
            self.labels += Labels.of(read_labels(config, rows), read_weights(config, rows))
