"""All the files that a config names, checked as far as their headers allow."""

from dataclasses import dataclass, replace
from itertools import compress

from distrec import storage
from distrec.config import Config
from distrec.data.files import File, find_files, require_columns
from distrec.data.handover import HELD_OUT, Earlier
from distrec.data.learnt import Learnt
from distrec.data.pretrained import VECTOR_COLUMN
from distrec.data.reading import read_file
from distrec.errors import InputError
from distrec.features.columns import Column
from distrec.features.values import SideTable, build_side_table


@dataclass(frozen=True)
class Sources:
    parts: dict[str, list[File]]
    """train; valid and test where they are given; and the rows that a warm start has carried over."""
    side_tables: dict[str, list[File]]
    vectors: dict[str, list[File]]
    earlier: Earlier | None = None
    skipped: int = 0
    """The training files that the earlier run has learnt from."""
    learns: bool = True
    tail_learnt: bool = False
    """Whether the rows that would be cut from the training files have since been learnt."""

    @property
    def some_paths(self) -> list[str]:
        """The first and the last file of each part, which tasks on any node must be able to read."""
        return [file.path for files in self.parts.values() for file in (files[0], files[-1])]

    @property
    def versions(self) -> list[tuple[str, str]]:
        groups = [*self.parts.values(), *self.side_tables.values(), *self.vectors.values()]
        earlier = [(self.earlier.path, f"{self.earlier.stamp} {self.learns}")] if self.earlier else []
        return [(file.path, file.version) for files in groups for file in files] + earlier


def find_sources(config: Config) -> Sources:
    data = config.data
    side_tables, vectors = {}, {}
    stored: set[str] = set()
    for side, entity in config.entities.items():
        if entity.table:
            files = side_tables[side] = find_files(entity.table, data)
            require_columns(files, [entity.id])
            stored |= set(_stored_features(config, side, files))
        if entity.vectors:
            vectors[side] = find_files(entity.vectors, data)
            require_columns(vectors[side], [entity.id, VECTOR_COLUMN])
    given = {"train": data.train, "valid": data.valid, "test": data.test}
    parts = {
        part: find_files(paths, data, data.dates if part == "train" else None)
        for part, paths in given.items()
        if isinstance(paths, list)
    }
    require_columns(parts["train"], time_columns(config))
    for files in parts.values():
        require_columns(files, target_columns(config) + id_columns(config))
        for side in ("user", "item", "context"):
            section = getattr(config, side)
            cure = f" Nor has {section.table[0]}." if side in side_tables else ""
            names = [name for name in section.features if name not in stored]
            require_columns(files, names, cure, everywhere=False)
    for part in ("valid", "test"):
        for path in {file.path for file in parts.get(part, [])} & {file.path for file in parts["train"]}:
            raise InputError(f"{path} is in both data.train and data.{part}. Keep held-out rows apart.")
    sources = Sources(parts, side_tables, vectors)
    return (
        _after(Earlier.open(config.train.warm_start), config, sources) if config.train.warm_start else sources
    )


def _after(earlier: Earlier, config: Config, sources: Sources) -> Sources:
    """Without the files that have been learnt, and with the rows that were held out of them."""
    files = sources.parts["train"]
    runs = (learnt := Learnt.load(earlier.handover)).runs_of(files)
    for part in sorted(sources.parts.keys() - {"train"}):
        for file in compress(sources.parts[part], learnt.runs_of(sources.parts[part])):
            raise InputError(f"{earlier.path} has learnt from {file.path}, so it cannot be in data.{part}.")
    # With nothing new, the latest files still give the rows to be judged on.
    wanted = 0 if 0 in runs else runs.max()
    parts = sources.parts | {"train": [file for file, run in zip(files, runs, strict=True) if run == wanted]}
    learns = bool(wanted == 0 and config.train.epochs)
    if learns and storage.names_in(held_out := f"{earlier.handover}/{HELD_OUT}"):
        parts["carried"] = find_files([held_out], config.data)
    return replace(
        sources,
        parts=parts,
        earlier=earlier,
        skipped=int((runs > 0).sum()),
        learns=learns,
        tail_learnt=0 < wanted < earlier.lineage.runs,
    )


def load_side_tables(
    config: Config, sources: Sources
) -> tuple[dict[str, SideTable], dict[str, list[Column]]]:
    """Each side's table, and the IDs of its rows as they came."""
    loaded, ids = {}, {}
    for side, files in sources.side_tables.items():
        entity, names = config.entities[side], _stored_features(config, side, files)
        if not any(file.parquet is None or sum(file.row_groups) for file in files):
            raise InputError(f"{side}.table has no rows: {files[0].path}.")
        columns = [entity.id, *names]
        batches = ((file.path, rows) for file in files for rows in read_file(file, columns, config))
        loaded[side], ids[side] = build_side_table(entity, names, batches)
    return loaded, ids


def id_columns(config: Config) -> list[str]:
    return [config.user.id, config.item.id]


def input_columns(config: Config) -> list[str]:
    return [*id_columns(config), *config.features]


def entity_columns(config: Config, side: str) -> list[str]:
    """What can describe a user or an item to recommend. The context goes with the user."""
    entity = config.entities[side]
    return [entity.id, *entity.features, *(config.context.features if side == "user" else ())]


def target_columns(config: Config) -> list[str]:
    return [name for name in (config.data.label, config.data.weight) if name]


def time_columns(config: Config) -> list[str]:
    return [config.data.time] if config.data.time else []


def _stored_features(config: Config, side: str, files: list[File]) -> list[str]:
    return [name for name in config.entities[side].features if any(file.has(name) for file in files)]
