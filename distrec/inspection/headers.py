"""The files that a config names, with every problem that `find_sources` would stop at."""

from distrec.config import Config
from distrec.data.dialect import Dialect
from distrec.data.files import File, require_columns
from distrec.data.pretrained import VECTOR_COLUMN
from distrec.data.sources import Sources, id_columns, target_columns, time_columns
from distrec.data.split import LEARNT_SOURCES
from distrec.errors import InputError
from distrec.inspection.problems import Problems, readable_files


def readable_sources(config: Config, problems: Problems) -> Sources:
    data, entities = config.data, config.entities

    def found(paths_by_role: dict[str, list[str] | str | None]) -> dict[str, list[File]]:
        files = {
            role: readable_files(paths, Dialect.of(data), problems, data.dates if role == "train" else None)
            for role, paths in paths_by_role.items()
            if isinstance(paths, list)
        }
        return {role: own for role, own in files.items() if own}

    def require(role: str, files: list[File], names: list[str]) -> None:
        for name in names:
            for file in files:
                with problems.noting(f"{role} lacks {name}", file.path):
                    require_columns([file], [name])

    parts = found({"train": data.train, "valid": data.valid, "test": data.test})
    tables = found({side: entity.table for side, entity in entities.items()})
    vectors = found({side: entity.vectors for side, entity in entities.items()})
    for side, files in tables.items():
        require(f"{side}.table", files, [entities[side].id])
    for side, files in vectors.items():
        require(f"{side}.vectors", files, [entities[side].id, VECTOR_COLUMN])
    for part, files in parts.items():
        require(part, files, needed_columns(config, part))
        for side in ("user", "item", "context"):
            section, table = getattr(config, side), tables.get(side, [])
            if getattr(section, "table", None) and not table:
                continue  # The table that cannot be read may well have them.
            for name in section.features:
                if not any(file.has(name) for file in table):
                    with problems.noting():
                        cure = f" Nor has {section.table[0]}." if table else ""
                        require_columns(files, [name], cure, everywhere=False)
    trained = {file.path for file in parts.get("train", [])}
    for part in ("valid", "test"):
        for path in sorted(trained & {file.path for file in parts.get(part, [])}):
            with problems.noting(f"{part} is trained on", path):
                raise InputError(f"{path} is in both data.train and data.{part}. Keep held-out rows apart.")
    return Sources(parts, tables, vectors)


def needed_columns(config: Config, part: str) -> list[str]:
    """What every file of the part must have."""
    return id_columns(config) + target_columns(config) + time_columns(config) * (part in LEARNT_SOURCES)
