"""Choosing each side's table, finding its column of IDs, and drafting its features."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from distrec.config import Config
from distrec.errors import InputError
from distrec.features.keys import MISSING, KeyIndex
from distrec.features.values import id_keys
from distrec.inspection import names
from distrec.inspection.cells import distinct_keys
from distrec.inspection.init.draft import Draft, Line
from distrec.inspection.init.file_roles import Roles
from distrec.inspection.init.raw_sample import RawSample
from distrec.inspection.leaks import LeakFinder
from distrec.readers.files import File, find_files, require_columns
from distrec.readers.formats import Dialect

LEAST_DISTINCT = 0.9
LEAST_FOUND, LEAST_FOUND_BY_CHANCE = 0.2, 0.9

MAX_CONFLICTS, MAX_TABLES_SEARCHED = 0.1, 16


@dataclass(frozen=True)
class IdColumn:
    column: str
    side: str
    fit: float
    """The share of the log's IDs that it has. Less, if it counts on far beyond them."""
    named: bool
    """Whether the names of the file or the column point to the side."""
    counts_up: bool
    """Any table's row numbers have such IDs."""

    @property
    def is_shown(self) -> bool:
        """By the values, without the user saying which side the table is for."""
        return self.fit >= (LEAST_FOUND if self.named or not self.counts_up else LEAST_FOUND_BY_CHANCE)

    @property
    def rank(self) -> tuple[bool, bool, bool, float]:
        return self.fit >= LEAST_FOUND, self.named, names.suggests(self.column, names.CODE), self.fit


def keys_of(
    table: RawSample, title: str, id_names: dict[str, str], log_ids: dict[str, np.ndarray]
) -> list[IdColumn]:
    """Each column that tells the table's rows apart and has IDs of one of these sides, the best first.

    `title` is what the table's path has that the log's has not.
    """
    found, sampled = [], len(table.sample) / table.sample.total
    wanted = {side: distinct_keys(log_ids[side])[0] for side in id_names}
    for column, keys in _unique_columns(table):
        span = float(keys.max()) - float(keys.min()) + 1
        counts_up = span < 10 * table.sample.total
        for side, ids in wanted.items():
            if not (shared := np.isin(ids, keys)).any():
                continue
            fit = min(shared.mean() / sampled, 1.0)
            named = _points_to(side, id_names[side], f"{title} {column}")
            if counts_up and not named:
                fit *= min((float(ids.max()) - float(ids.min()) + 1) / span, 1.0)
            found.append(IdColumn(column, side, float(fit), named, counts_up))
    return sorted(found, key=lambda key: key.rank, reverse=True)


def _unique_columns(table: RawSample) -> Iterator[tuple[str, np.ndarray]]:
    for name in filter(None, table.columns):
        with suppress(InputError):  # What cannot be read as IDs is no key.
            if all(file.has(name) for file in table.files):
                keys = id_keys(name, table.sample.column(name))
                distinct = distinct_keys(keys)[0]
                if len(distinct) >= LEAST_DISTINCT * max((keys != MISSING).sum(), len(keys) / 2):
                    yield name, distinct


def _points_to(side: str, id_name: str, text: str) -> bool:
    """`products.csv` points to `product_id`, and `items.csv` to any item ID."""
    words = {*names.SIDES[side].split(), *names.words_of(id_name)} - set(names.CODE.split())
    return any(word in words or word.removesuffix("s") in words for word in names.words_of(text) if word[2:])


@dataclass(frozen=True)
class SideTableFiles:
    side: str
    files: list[File]
    key: str
    """Its name for the side's ID."""
    doubt: str = ""


def side_by_name(files: list[File], config: Config) -> str | None:
    """The side whose ID, and no other, the files have."""
    sides = [side for side, entity in config.entities.items() if entity.id and files[0].has(entity.id)]
    return sides[0] if len(sides) == 1 and len(files[0].columns) > 1 else None


@dataclass(frozen=True)
class TableDrafter:
    config: Config
    dialect: Dialect
    roles: Roles
    log_columns: set[str]
    item_keys: np.ndarray
    leaks: LeakFinder

    def add_to(self, draft: Draft) -> list[File]:
        """Returns the files that are neither the log nor a side's table."""
        tables = [self._given(side, it.table) for side, it in self.config.entities.items() if it.table]
        given, unused = {file.path for table in tables for file in table.files}, []
        for index, files in enumerate(it for it in self.roles.others if it[0].path not in given):
            table = self._found(files, search=index < MAX_TABLES_SEARCHED)
            if table and not self.config.entities[table.side].table:
                tables.append(table)
            else:
                unused += files
        for side in self.config.entities:
            self._choose(draft, side, [it for it in tables if it.side == side])
        return unused

    def _given(self, side: str, paths: list[str]) -> SideTableFiles:
        files, name = find_files(paths, self.dialect), self.config.entities[side].id
        if not files[0].has(name) and len(files[0].columns) > 1:
            for key in self._keys(files, {side: name})[:1]:
                doubt = f"it has only {key.fit:.0%} of the log's IDs."
                return SideTableFiles(side, files, key.column, "" if key.fit >= 0.5 else doubt)
        require_columns(files[:1], [name], " Nor is there another that has the log's IDs, each once.")
        return SideTableFiles(side, files, name)

    def _found(self, files: list[File], search: bool) -> SideTableFiles | None:
        """Rows of the log that lack the label, as a contest's test file has them, are no table."""
        id_names = {side: entity.id for side, entity in self.config.entities.items() if entity.id}
        if set(files[0].columns) <= {*self.log_columns, *id_names.values()} and len(id_names) == 1:
            return None
        if side := side_by_name(files, self.config):
            return SideTableFiles(side, files, id_names[side])
        if not (search and id_names and files[0].columns[1:]) or any(map(files[0].has, id_names.values())):
            return None
        keys = []
        with suppress(InputError):
            keys = [it for it in self._keys(files, id_names) if it.is_shown]
        if not keys or any(it.side != keys[0].side and it.rank == keys[0].rank for it in keys):
            return None
        key, doubt = keys[0], "it counts up as the log's IDs do, but so might any table's rows."
        return SideTableFiles(key.side, files, key.column, doubt if key.counts_up and not key.named else "")

    def _choose(self, draft: Draft, side: str, tables: list[SideTableFiles]) -> None:
        """A side has one table. Of several, the one that describes most is taken."""
        entity, settings = self.config.entities[side], draft.settings[side]
        taken = {line.key for lines in draft.features.values() for line in lines}
        choices = []
        for table in tables:
            paths = entity.table or self.roles.paths_of(table.files)
            try:
                choices.append((table, paths, self._lines(table, taken)))
            except InputError as error:
                if entity.table:
                    raise
                settings.append(Line("table", paths, f"doubtful: it is left out. {error}", active=False))
        choices.sort(key=lambda choice: (not choice[0].doubt, _worth(choice[2])), reverse=True)
        for table, paths, lines in choices[:1]:
            settings.append(Line("table", paths))
            if table.key != entity.id:
                settings.append(
                    Line("table_id", table.key, f"doubtful: {table.doubt}" if table.doubt else "")
                )
            draft.features[side] += lines
        remark = (
            f"doubtful: it is left out, as a side has one table. Join them, or choose with --{side}-table."
        )
        settings += [Line("table", paths, remark, active=False) for _, paths, _ in choices[1:]]

    def _keys(self, files: list[File], id_names: dict[str, str]) -> list[IdColumn]:
        log_steps = self.roles.parts["train"][0].path.split("/")
        title = " ".join(step for step in files[0].path.split("/") if step not in log_steps)
        return keys_of(RawSample.at(files, self.config), title, id_names, self.leaks.ids)

    def _lines(self, table: SideTableFiles, taken: set[str]) -> list[Line]:
        name, path, log_ids = (
            self.config.entities[table.side].id,
            table.files[0].path,
            self.leaks.ids[table.side],
        )
        require_columns(table.files, [table.key])
        keyed = self.config.entities[table.side].model_copy(update={"id": table.key})
        raw = RawSample.at(table.files, self.config.model_copy(update={table.side: keyed}))
        keys = raw.ids(table.key)
        index = KeyIndex(keys)
        places = np.where(log_ids == MISSING, -1, index.find(log_ids))
        if raw.sample.is_whole and not (places >= 0).any():
            raise InputError(f"{path} has none of the log's {name} values.")
        profiles, lines = raw.profiles(
            [it for it in raw.columns if it not in self.log_columns and it != name], self.item_keys
        )
        firsts, leaks = index.find(keys), self.leaks.on_rows(places >= 0)
        for it in profiles:
            if ((it.keys != it.keys[firsts]) & (keys != MISSING)).mean() > MAX_CONFLICTS:
                raise InputError(f"{path} has many rows for one {table.key}, so it is no side table.")
            if it.name in taken:
                lines.append(Line(it.name, None, "left out: the user's table has this name too.", False))
            else:
                leak = leaks.judge(it.name, it.values.take(places[places >= 0]), table.side)
                lines.append(replace(it, leak=leak).line())
        return lines


def _worth(lines: list[Line]) -> tuple[int, int]:
    """Numbers count last, since a table of little else is often totals that were taken over the log."""
    kinds = [getattr(line.value, "kind", "") for line in lines if line.active]
    return len(kinds) - kinds.count("number"), len(kinds)
