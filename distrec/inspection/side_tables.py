"""Choosing a side's table, and drafting its features."""

from dataclasses import dataclass, replace

import numpy as np

from distrec.config import Config
from distrec.data.dialect import Dialect
from distrec.data.files import File, find_files, require_columns
from distrec.errors import InputError
from distrec.features.keys import MISSING, KeyIndex
from distrec.inspection.draft import Draft, Line
from distrec.inspection.glance import Glance
from distrec.inspection.leaks import LeakFinder
from distrec.inspection.roles import Roles

MOST_CONFLICTS = 0.1


@dataclass(frozen=True)
class TableDrafter:
    config: Config
    dialect: Dialect
    side: str
    log_ids: np.ndarray
    item_keys: np.ndarray
    leaks: LeakFinder

    def add_to(self, draft: Draft, roles: Roles, log_columns: list[str]) -> None:
        """A side has one table. Of several, the one that describes most is taken."""
        given, settings = self.config.entities[self.side].table, draft.settings[self.side]
        taken = {line.key for lines in draft.features.values() for line in lines}
        choices = []
        for files in [find_files(given, self.dialect)] if given else roles.tables[self.side]:
            paths = given or roles.paths_of(files)
            try:
                choices.append((paths, self._lines(files, log_columns, taken)))
            except InputError as error:
                if given:
                    raise
                settings.append(Line("table", paths, f"left out: {error}", active=False))
        choices.sort(key=lambda choice: _worth(choice[1]), reverse=True)
        for paths, lines in choices[:1]:
            settings.append(Line("table", paths))
            draft.features[self.side] += lines
        remark = f"left out: a side has one table. Join them, or choose with --{self.side}-table."
        settings += [Line("table", paths, remark, active=False) for paths, _ in choices[1:]]

    def _lines(self, files: list[File], log_columns: list[str], taken: set[str]) -> list[Line]:
        name = self.config.entities[self.side].id
        require_columns(files, [name])
        table = Glance.at(files, self.config)
        keys = table.ids(name)
        index = KeyIndex(keys)
        places = np.where(self.log_ids == MISSING, -1, index.find(self.log_ids))
        if table.sample.is_whole and not (places >= 0).any():
            raise InputError(f"{files[0].path} has none of the log's {name} values.")
        profiles, lines = table.profiles(
            [it for it in table.columns if it not in log_columns], self.item_keys
        )
        firsts, leaks = index.find(keys), self.leaks.on_rows(places >= 0)
        for it in profiles:
            if ((it.keys != it.keys[firsts]) & (keys != MISSING)).mean() > MOST_CONFLICTS:
                raise InputError(f"{files[0].path} has many rows for one {name}, so it is no side table.")
            if it.name in taken:
                lines.append(Line(it.name, None, "left out: the user's table has this name too.", False))
            else:
                leak = leaks.judge(it.name, it.values.take(places[places >= 0]), of_entity=True)
                lines.append(replace(it, leak=leak).line())
        return lines


def _worth(lines: list[Line]) -> tuple[int, int]:
    """Numbers count last, since a table of little else is often totals that were taken over the log."""
    kinds = [getattr(line.value, "kind", "") for line in lines if line.active]
    return len(kinds) - kinds.count("number"), len(kinds)
