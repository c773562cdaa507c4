"""A sample of all the columns of some files, before anything is known about them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from distrec.config import Config, Feature
from distrec.config.inputs import Context
from distrec.data.files import File, require_columns
from distrec.data.sources import id_columns, target_columns
from distrec.errors import InputError
from distrec.features.columns import naming
from distrec.features.values import id_keys
from distrec.inspection.draft import Line
from distrec.inspection.problems import Problems
from distrec.inspection.profiles import Profile
from distrec.inspection.sample import Sample, draw_sample


@dataclass(frozen=True)
class Glance:
    files: list[File]
    sample: Sample
    columns: list[str]
    """All but the IDs and the label."""

    @classmethod
    def at(cls, files: list[File], config: Config) -> "Glance":
        names = dict.fromkeys(name for file in files for name in (*file.columns, *file.partitions))
        known = [name for name in id_columns(config) + target_columns(config) if name in names]
        require_columns(files, known, everywhere=False)
        columns = [name for name in names if name not in known]
        twice = {name for header in {it.columns for it in files} for name in header if header.count(name) > 1}
        # Any column may prove to be wide, so batches are as short as for text.
        wide = Context(features={name: Feature(kind="text") for name in columns if name not in twice})
        problems = Problems()
        sample = draw_sample(
            files, [*known, *wide.features], config.model_copy(update={"context": wide}), problems
        )
        if problems.messages or not len(sample):
            raise InputError([*problems.messages, f"There are no rows in {files[0].path}."][0])
        return cls(files, sample, columns)

    def read(self, reader: Callable[[pa.Table], np.ndarray]) -> np.ndarray:
        parts = []
        for stretch in self.sample.stretches:
            with naming(f"{stretch.place.file.path}:"):
                parts.append(reader(stretch.rows))
        return np.concatenate(parts)

    def ids(self, name: str) -> np.ndarray:
        return self.read(lambda rows: id_keys(name, rows[name]))

    def profiles(self, columns: list[str], item_keys: np.ndarray) -> tuple[list[Profile], list[Line]]:
        """And a line for each column that cannot be a feature."""
        profiles, refused = [], []
        for name in columns:
            try:
                require_columns(self.files, [name], everywhere=False)
                profiles.append(Profile.of(name, self.sample, item_keys))
            except InputError as error:
                refused.append(Line(name, None, f"left out: {error}", active=False))
        return profiles, refused
