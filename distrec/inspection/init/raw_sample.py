"""A sample of all the columns of some files, before anything is known about them."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from distrec.config import Config, Feature
from distrec.config.inputs import Context
from distrec.config.schema import id_columns, target_columns
from distrec.errors import InputError
from distrec.features.keys import MISSING
from distrec.features.parsing.columns import as_numbers, naming
from distrec.features.values import id_keys
from distrec.inspection.init.draft import Line
from distrec.inspection.init.profiles import Profile
from distrec.inspection.sample import Problems, Sample, SampleSlice, draw_sample
from distrec.readers.files import File, require_columns
from distrec.readers.text_cells import plain_decimals


@dataclass(frozen=True)
class RawSample:
    files: list[File]
    sample: Sample
    columns: list[str]
    """All but the IDs and the label."""

    @classmethod
    def at(cls, files: list[File], config: Config) -> "RawSample":
        named = id_columns(config) + target_columns(config)
        known = [name for name in named if any(file.has(name) for file in files)]
        require_columns(files, known, everywhere=False)
        columns = other_columns(files, known)
        headers = map(Counter, {file.columns for file in files})
        twice = {name for header in headers for name, count in header.items() if count > 1}
        # Any column may prove to be wide, so batches are as short as for text.
        wide = Context(features={name: Feature(kind="text") for name in columns if name not in twice})
        config, problems = config.model_copy(update={"context": wide}), Problems()
        sample = draw_sample(files, [*known, *wide.features], config, problems)
        if problems.messages or not len(sample):
            raise InputError([*problems.messages, f"There are no rows in {files[0].path}."][0])
        return cls(files, replace(sample, slices=_with_numbers(sample.slices, columns)), columns)

    def read(self, reader: Callable[[pa.Table], np.ndarray]) -> np.ndarray:
        parts = []
        for slice_ in self.sample.slices:
            with naming(f"{slice_.place.file.path}:"):
                parts.append(reader(slice_.rows))
        return np.concatenate(parts)

    def ids(self, name: str) -> np.ndarray:
        """All missing where the log has no such ID."""
        if not name:
            return np.full(len(self.sample), MISSING)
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


def other_columns(files: list[File], known: list[str]) -> list[str]:
    """A struct gives way to its fields, and `Age` in one file and `age` in another are one column."""
    structs = set().union(*(file.virtual.structs for file in files))
    headers = dict.fromkeys((*file.columns, *file.partitions) for file in files)
    first = {name.lower(): name for name in known}
    names = []
    for name in dict.fromkeys(name for header in headers for name in header if name not in structs):
        twin = first.setdefault(name.lower(), name)
        if name == twin or any(name in header and twin in header for header in headers):
            names.append(name)
    return [name for name in names if name not in known]


def _with_numbers(slices: list[SampleSlice], columns: list[str]) -> list[SampleSlice]:
    """The readers heed a decimal mark only in `number` columns. Here, in all that it makes numbers of."""
    for name in columns:
        with suppress(InputError):
            slices = [_as_decimals(slice_, name) for slice_ in slices]
    return slices


def _as_decimals(slice_: SampleSlice, name: str) -> SampleSlice:
    file, rows = slice_.place.file, slice_.rows
    if not (file.header and file.header.dialect.decimal and file.holds(name) and slice_.has(name)):
        return slice_
    cells = plain_decimals(rows[name].combine_chunks(), file.header.dialect)
    as_numbers(cells)  # It raises if they are none.
    return replace(slice_, rows=rows.set_column(rows.schema.get_field_index(name), name, cells))
