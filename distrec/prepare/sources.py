"""All the files that a config names, checked as far as their headers allow, and its side tables."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from itertools import chain, compress, product
from typing import Any

from distrec import storage
from distrec.artifacts.warm_start import ParentRun
from distrec.config import Config
from distrec.config.schema import needed_columns
from distrec.errors import InputError
from distrec.features.parsing.columns import Column
from distrec.features.values import SideTable, build_side_table
from distrec.prepare.pretrained import VECTOR_COLUMN
from distrec.prepare.trained_rows import TrainedRows
from distrec.readers.chunks import read_file
from distrec.readers.files import File, find_files, require_columns
from distrec.readers.formats import Dialect

SideTables = dict[str, SideTable]
SideIds = dict[str, list[Column]]


@dataclass(frozen=True)
class Sources:
    parts: dict[str, list[File]]
    """train; valid and test where they are given; and the rows that a warm start has carried over."""
    side_tables: dict[str, list[File]]
    vectors: dict[str, list[File]]
    parent: ParentRun | None = None
    skipped: int = 0
    """The training files that the parent run has learnt from."""
    learns: bool = True
    tail_learnt: bool = False
    """Whether the rows that would be cut from the training files have since been learnt."""

    @property
    def probe_paths(self) -> list[str]:
        """The first and the last file of each part, which tasks on any node must be able to read."""
        return [file.path for files in self.parts.values() for file in (files[0], files[-1])]

    @property
    def versions(self) -> list[tuple[str, str]]:
        parent = [(self.parent.path, f"{self.parent.stamp} {self.learns}")] if self.parent else []
        return [(file.path, file.version) for file in self.files] + parent

    def trained_rows(self) -> TrainedRows:
        """What the runs before this one have learnt."""
        return TrainedRows.load(self.parent.model) if self.parent else TrainedRows()

    @property
    def files(self) -> list[File]:
        groups = [*self.parts.values(), *self.side_tables.values(), *self.vectors.values()]
        return [file for files in groups for file in files]


def find_sources(
    config: Config,
    find: Callable[..., list[File]] = find_files,
    noting: Callable[[str, str], AbstractContextManager] = lambda subject, path: nullcontext(),
) -> Sources:
    """The first problem stops it. `check` brings a `find` and a `noting` that keep each one and go on."""
    data, entities, dialect = config.data, config.entities, Dialect.of(config.data)

    def files_of(paths_by_role: dict[str, Any]) -> dict[str, list[File]]:
        given = {role: paths for role, paths in paths_by_role.items() if isinstance(paths, list)}
        files = {role: find(given[role], dialect, data.dates if role == "train" else None) for role in given}
        return {role: files[role] for role in files if files[role]}

    def require(role: str, files: list[File], names: list[str], hint: str = "") -> None:
        for name, file in product(names, files):
            with noting(f"{role} lacks {name}", file.path):
                require_columns([file], [name], hint)

    tables = files_of({side: entity.table for side, entity in entities.items()})
    vectors = files_of({side: entity.vectors for side, entity in entities.items()})
    parts = files_of({"train": data.train, "valid": data.valid, "test": data.test})
    for side, entity in entities.items():
        hint = f" If the table has another name for the ID, give that as {side}.table_id."
        require(f"{side}.table", tables.get(side, []), [entity.table_id or entity.id], hint)
        if entity.table_id and side in tables:
            tables[side] = [_with_alias(file, entity.table_id, entity.id) for file in tables[side]]
        require(f"{side}.vectors", vectors.get(side, []), [entity.id, VECTOR_COLUMN])
    for part, files in parts.items():
        require(part, files, needed_columns(config, part))
        for side in ("user", "item", "context"):
            section, table = getattr(config, side), tables.get(side, [])
            if table or not getattr(section, "table", None):  # One that cannot be read may well have them.
                lacking = [name for name in section.features if not any(file.has(name) for file in table)]
                for name in lacking:
                    with noting("", ""):
                        hint = f" Nor has {section.table[0]}." if table else ""
                        require_columns(files, [name], hint, everywhere=False)
    trained = {file.path for file in parts.get("train", [])}
    for part in ("valid", "test"):
        for path in sorted(trained & {file.path for file in parts.get(part, [])}):
            with noting(f"{part} is trained on", path):
                raise InputError(f"{path} is in both data.train and data.{part}. Keep held-out rows apart.")
    sources = Sources(parts, tables, vectors)
    if config.train.warm_start and trained:
        with noting("", ""):
            sources = _after(ParentRun.open(config.train.warm_start), config, sources)
    return sources


def load_side_tables(config: Config, sources: Sources) -> tuple[SideTables, SideIds]:
    """Each side's table, and the IDs of its rows as they came."""
    loaded, ids = {}, {}
    for side, files in sources.side_tables.items():
        entity = config.entities[side]
        names = [name for name in entity.features if any(file.has(name) for file in files)]
        columns = [entity.id, *names]
        batches = ((file.path, rows) for file in files for rows in read_file(file, columns, config))
        if (first := next(batches, None)) is None:
            raise InputError(f"{side}.table has no rows: {files[0].path}.")
        loaded[side], ids[side] = build_side_table(entity, names, chain([first], batches))
    return loaded, ids


def _with_alias(file: File, column: str, alias: str) -> File:
    """The file, in which one column also answers to another name."""
    virtual = file.virtual
    paths, ranges = virtual.paths | {alias: virtual.paths.get(column, (column,))}, virtual.ranges
    if column in ranges:
        ranges = ranges | {alias: ranges[column]}
    return replace(file, virtual=replace(virtual, paths=paths, ranges=ranges)) if file.holds(column) else file


def _after(parent: ParentRun, config: Config, sources: Sources) -> Sources:
    """Without the files that have been learnt, and with the rows that were held out of them."""
    files = sources.parts["train"]
    runs = (learnt := TrainedRows.load(parent.model)).runs_of(files)
    for part in sorted(sources.parts.keys() - {"train"}):
        for file in compress(sources.parts[part], learnt.runs_of(sources.parts[part])):
            raise InputError(f"{parent.path} has learnt from {file.path}, so it cannot be in data.{part}.")
    # With nothing new, the latest files still give the rows to evaluate on.
    wanted = 0 if 0 in runs else runs.max()
    parts = sources.parts | {"train": [file for file, run in zip(files, runs, strict=True) if run == wanted]}
    learns = bool(wanted == 0 and config.train.epochs)
    has_tail = bool(storage.names_in(held_out := parent.handover.held_out))
    if learns and has_tail:
        parts["carried"] = find_files([held_out], config.data)
    skipped = int((runs > 0).sum())
    tail_learnt = bool(wanted and (wanted < parent.chain.runs or not has_tail))
    return Sources(parts, sources.side_tables, sources.vectors, parent, skipped, learns, tail_learnt)
