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

MIN_DISTINCT = 0.9
MIN_FIT, MIN_FIT_BY_CHANCE = 0.2, 0.9
MAX_CONFLICTS, MAX_TABLES_SEARCHED = 0.1, 16


@dataclass(frozen=True)
class _IdColumn:
    """A table's column that holds the log's user or item IDs under another name."""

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
        return self.fit >= (MIN_FIT if self.named or not self.counts_up else MIN_FIT_BY_CHANCE)

    @property
    def rank(self) -> tuple[bool, bool, bool, float]:
        return self.fit >= MIN_FIT, self.named, names.suggests(self.column, names.CODE), self.fit


@dataclass(frozen=True)
class _TableFiles:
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
        entities = self.config.entities
        tables = [self._given(side, entity.table) for side, entity in entities.items() if entity.table]
        given, unused = {file.path for table in tables for file in table.files}, []
        for index, files in enumerate(group for group in self.roles.others if group[0].path not in given):
            table = self._detect(files, search=index < MAX_TABLES_SEARCHED)
            if table and not entities[table.side].table:
                tables.append(table)
            else:
                unused += files
        for side in entities:
            self._choose(draft, side, [table for table in tables if table.side == side])
        return unused

    def _given(self, side: str, paths: list[str]) -> _TableFiles:
        files, name = find_files(paths, self.dialect), self.config.entities[side].id
        if not files[0].has(name) and len(files[0].columns) > 1:
            for key in self._keys(files, {side: name})[:1]:
                doubt = f"it has only {key.fit:.0%} of the log's IDs."
                return _TableFiles(side, files, key.column, "" if key.fit >= 0.5 else doubt)
        require_columns(files[:1], [name], " Nor is there another that has the log's IDs, each once.")
        return _TableFiles(side, files, name)

    def _detect(self, files: list[File], search: bool) -> _TableFiles | None:
        """Rows of the log that lack the label, as a contest's test file has them, are no table."""
        id_names = {side: entity.id for side, entity in self.config.entities.items() if entity.id}
        if set(files[0].columns) <= {*self.log_columns, *id_names.values()} and len(id_names) == 1:
            return None
        if side := side_by_name(files, self.config):
            return _TableFiles(side, files, id_names[side])
        if not (search and id_names and files[0].columns[1:]) or any(map(files[0].has, id_names.values())):
            return None
        keys = []
        with suppress(InputError):
            keys = [key for key in self._keys(files, id_names) if key.is_shown]
        if not keys or any(key.side != keys[0].side and key.rank == keys[0].rank for key in keys):
            return None
        key, doubt = keys[0], "it counts up as the log's IDs do, but so might any table's rows."
        return _TableFiles(key.side, files, key.column, doubt if key.counts_up and not key.named else "")

    def _choose(self, draft: Draft, side: str, tables: list[_TableFiles]) -> None:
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
                settings.append(Line("table_id", table.key, table.doubt and f"doubtful: {table.doubt}"))
            draft.features[side] += lines
        doubt = f"it is left out, as a side has one table. Join them, or choose with --{side}-table."
        settings += [Line("table", paths, f"doubtful: {doubt}", active=False) for _, paths, _ in choices[1:]]

    def _keys(self, files: list[File], id_names: dict[str, str]) -> list[_IdColumn]:
        log_steps = self.roles.parts["train"][0].path.split("/")
        title = " ".join(step for step in files[0].path.split("/") if step not in log_steps)
        return _id_columns(RawSample.at(files, self.config), title, id_names, self.leaks.ids)

    def _lines(self, table: _TableFiles, taken: set[str]) -> list[Line]:
        entity, path = self.config.entities[table.side], table.files[0].path
        log_ids = self.leaks.ids[table.side]
        require_columns(table.files, [table.key])
        keyed = entity.model_copy(update={"id": table.key})
        raw = RawSample.at(table.files, self.config.model_copy(update={table.side: keyed}))
        keys = raw.ids(table.key)
        index = KeyIndex(keys)
        places = np.where(log_ids == MISSING, -1, index.find(log_ids))
        if raw.sample.is_whole and not (places >= 0).any():
            raise InputError(f"{path} has none of the log's {entity.id} values.")
        columns = [name for name in raw.columns if name not in self.log_columns and name != entity.id]
        profiles, lines = raw.profiles(columns, self.item_keys)
        firsts, leaks = index.find(keys), self.leaks.on_rows(places >= 0)
        for profile in profiles:
            if ((profile.keys != profile.keys[firsts]) & (keys != MISSING)).mean() > MAX_CONFLICTS:
                raise InputError(f"{path} has many rows for one {table.key}, so it is no side table.")
            if profile.name in taken:
                lines.append(Line(profile.name, None, "left out: the user's table has this name too.", False))
            else:
                leak = leaks.find(profile.name, profile.values.take(places[places >= 0]), table.side)
                lines.append(replace(profile, leak=leak).line())
        return lines


def _id_columns(
    table: RawSample, title: str, id_names: dict[str, str], log_ids: dict[str, np.ndarray]
) -> list[_IdColumn]:
    """Each column that tells the table's rows apart and has IDs of one of these sides, the best first.

    `title` is what the table's path has that the log's has not.
    """
    candidates, sampled = [], len(table.sample) / table.sample.total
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
            candidates.append(_IdColumn(column, side, float(fit), named, counts_up))
    return sorted(candidates, key=lambda key: key.rank, reverse=True)


def _unique_columns(table: RawSample) -> Iterator[tuple[str, np.ndarray]]:
    for name in filter(None, table.columns):
        with suppress(InputError):  # What cannot be read as IDs is no key.
            if all(file.has(name) for file in table.files):
                keys = id_keys(name, table.sample.column(name))
                distinct = distinct_keys(keys)[0]
                if len(distinct) >= MIN_DISTINCT * max((keys != MISSING).sum(), len(keys) / 2):
                    yield name, distinct


def _points_to(side: str, id_name: str, text: str) -> bool:
    """`products.csv` points to `product_id`, and `items.csv` to any item ID."""
    words = {*names.SIDES[side].split(), *names.words_of(id_name)} - set(names.CODE.split())
    return any(word in words or word.removesuffix("s") in words for word in names.words_of(text) if word[2:])


def _worth(lines: list[Line]) -> tuple[int, int]:
    """Numbers count last, since a table of little else is often totals that were taken over the log."""
    kinds = [getattr(line.value, "kind", "") for line in lines if line.active]
    return len(kinds) - kinds.count("number"), len(kinds)
