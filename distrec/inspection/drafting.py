"""From files and three column names to a drafted config."""

from dataclasses import replace
from functools import partial

import numpy as np

from distrec.config import Config
from distrec.data.dialect import Dialect
from distrec.data.targets import read_labels
from distrec.data.text import header_cure
from distrec.inspection import names
from distrec.inspection.cell_keys import distinct_keys
from distrec.inspection.draft import Draft, Line
from distrec.inspection.glance import Glance
from distrec.inspection.leaks import LeakFinder
from distrec.inspection.owners import Owners, named_side
from distrec.inspection.profiles import Profile
from distrec.inspection.roles import find_roles, neighbours, side_tables_among
from distrec.inspection.side_tables import TableDrafter
from distrec.inspection.time_column import choose_time, comes_again

MOST_FILES_NAMED = 5


class Drafter:
    """`config` has the paths, the IDs and the label, and no more."""

    def __init__(self, config: Config, dialect: Dialect) -> None:
        self.config, self.dialect, self.roles = config, dialect, find_roles(config, dialect)
        has_tables = any(self.roles.tables.values()) or config.user.table or config.item.table
        self.beside = {} if has_tables else side_tables_among(neighbours(config, dialect), config)
        self.log = Glance.at(self.roles.parts["train"], config)
        self.ids = {side: self.log.ids(it.id) for side, it in config.entities.items()}
        self.items = distinct_keys(self.ids["item"])[0]
        self.labels = self.log.read(partial(read_labels, config))
        self.leaks = LeakFinder(self.labels, self.ids["item"])

    def draft(self) -> Draft:
        data, features = self.config.data, {side: list[Line]() for side in ("user", "item", "context")}
        draft = Draft(self._task(), Line("output", "runs/first"), self._notes(), features=features)
        settings = [Line(part, self.roles.paths_of(files)) for part, files in self.roles.parts.items()]
        settings += [Line("label", data.label)] if data.label else []
        draft.settings["data"] = settings + self._dialect_lines()
        self._add_log(draft)
        for side, entity in self.config.entities.items():
            draft.settings[side] = [Line("id", entity.id)]
            tables = TableDrafter(self.config, self.dialect, side, self.ids[side], self.items, self.leaks)
            tables.add_to(draft, self.roles, self.log.columns)
        for side, found in self.beside.items():
            if paths := ", ".join(files[0].path for files in found[:MOST_FILES_NAMED]):
                draft.notes.append(f"Beside the log, and perhaps for --{side}-table: {paths}")
        return draft

    def _dialect_lines(self) -> list[Line]:
        it = self.dialect
        given = {
            "separator": it.separator,
            "encoding": None if it.encoding == "utf8" else it.encoding,
            "decimal": it.decimal,
            "quoted": None if it.quoted is None else str(it.quoted).lower(),
        }
        return [Line(key, value) for key, value in given.items() if value]

    def _notes(self) -> list[str]:
        sample, unused = self.log.sample, [file.path for file in self.roles.unused]
        part = "all" if sample.is_whole else f"{len(sample):,} of{' about' * (not sample.counted)}"
        notes = [f"Drafted by `distrec init` from {part} {sample.total:,} rows. Next: `distrec check`."]
        notes += [f"doubtful: a file is left out. {it}" for it in self.roles.unreadable]
        if unused:
            more = f" and {len(unused) - MOST_FILES_NAMED:,} more" * (len(unused) > MOST_FILES_NAMED)
            notes.append(f"doubtful: files left out: {', '.join(unused[:MOST_FILES_NAMED])}{more}")
        for file in self.roles.unused[:MOST_FILES_NAMED]:
            if file.header and (cure := header_cure(file.header)):
                if "--separator" in cure:  # The log is read well with the present one.
                    cure = " It may have another separator than the log. Write it with the same."
                notes.append(f"{file.path}:{cure}")
        if missing := np.isnan(self.labels).sum():
            notes.append(f"The label is missing in {missing:,} of those rows, which training will refuse.")
        return notes

    def _task(self) -> Line:
        known = self.labels[np.isfinite(self.labels)]
        values, binary = np.unique(known), np.isin(known, (0, 1))
        if not self.config.data.label:
            return Line("task", "ranking", "There is no label, so every row counts as an interaction.")
        if len(values) < 2:
            doubt = "doubtful: the label never varies here. If it does not elsewhere, draft without --label."
            return Line("task", "click" if binary.all() else "rating", doubt)
        if binary.all():
            return Line("task", "click", f"The label is 1 in {100 * known.mean():.3g}% of rows.")
        span = f"the label has {len(values):,} values, from {values[0]:g} to {values[-1]:g}"
        if len(values) == 2 or binary.mean() > 0.95:
            return Line("task", "rating", f"doubtful: {span}. For clicks, write it as 0 or 1.")
        return Line("task", "rating", f"{span.capitalize()}.")

    def _add_log(self, draft: Draft) -> None:
        owners = Owners(self.ids)
        profiles, draft.features["context"] = self.log.profiles(self.log.columns, self.items)
        for index, it in enumerate(profiles):
            # A user's visits may all be close in time, so times must be equal, and not only near.
            owner = owners.of(it.values if it.times is None else it.keys)
            owner = None if it.times is not None and names.is_event_time(it.name) else owner
            profiles[index] = replace(it, owner=owner, leak=self.leaks.judge(it.name, it.values, bool(owner)))
        time, lines = choose_time(profiles)
        draft.settings["data"] += lines
        id_names = {side: entity.id for side, entity in self.config.entities.items()}
        for it in profiles:
            if it.name not in [line.value for line in lines if line.active]:
                history = "user" if it.feature.kind == "sequence" else "context"
                side = it.owner or named_side(it.name, id_names) or history
                draft.features[side].append(it.line(self._unfit(it, side, time)))
        if any(line.active for line in draft.features["context"]):
            draft.notes += [
                f"doubtful: few {side}s come twice in these rows. Move their features out of `context`."
                for side in owners.unrepeated
            ]

    def _unfit(self, profile: Profile, side: str, time: Profile | None) -> str:
        if self.config.task == "ranking" and side == "context":
            return "ranking uses only the features of users and items"
        if profile.owner is None and profile.times is not None and side == "context":
            return "a time, whose later values training never sees"
        if time and profile.owner is None and not comes_again(profile, time):
            return "its values do not come again in later rows"
        held_out = [files for part, files in self.roles.parts.items() if part != "train"]
        if not all(any(file.has(profile.name) for file in files) for files in held_out):
            return "the held-out files lack it"
        return ""
