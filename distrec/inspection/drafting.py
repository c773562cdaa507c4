"""From files and three column names to a drafted config."""

from dataclasses import replace

import numpy as np

from distrec.config import Config
from distrec.data.files import File, find_files, require_columns
from distrec.data.sources import id_columns, target_columns
from distrec.data.targets import read_labels
from distrec.errors import InputError
from distrec.features.columns import naming
from distrec.features.keys import MISSING, KeyIndex
from distrec.features.values import id_keys
from distrec.inspection.cells import distinct_keys
from distrec.inspection.draft import Draft, Line
from distrec.inspection.leaks import LeakFinder
from distrec.inspection.owners import Owners, named_side
from distrec.inspection.problems import Problems
from distrec.inspection.profiles import Profile, profiles_of
from distrec.inspection.roles import find_roles, neighbours, side_tables_among
from distrec.inspection.sample import Sample, draw_sample
from distrec.inspection.time_column import choose_time, comes_again

MOST_FILES_NAMED = 5


class Drafter:
    """`config` has the paths, the IDs and the label, and no more."""

    def __init__(self, config: Config) -> None:
        self.config, self.roles = config, find_roles(config)
        self.sample, self.columns = _sampled(self.roles.parts["train"], config)
        self.ids = {side: _keys_of(it.id, self.sample) for side, it in config.entities.items()}
        self.items = distinct_keys(self.ids["item"])[0]
        labels = []
        for stretch in self.sample.stretches:
            with naming(f"{stretch.place.file.path}:"):
                labels.append(read_labels(config, stretch.rows))
        self.labels = np.concatenate(labels)
        self.leaks = LeakFinder(self.labels, self.ids["item"])

    def draft(self) -> Draft:
        data, features = self.config.data, {side: list[Line]() for side in ("user", "item", "context")}
        draft = Draft(self._task(), Line("output", "runs/first"), self._notes(), features=features)
        settings = [Line(part, self.roles.paths_of(files)) for part, files in self.roles.parts.items()]
        settings += [Line("label", data.label)] if data.label else []
        settings += [Line("separator", data.separator)] if data.separator else []
        settings += [Line("encoding", data.encoding)] if data.encoding != "utf8" else []
        draft.settings["data"] = settings
        self._add_log(draft)
        for side, entity in self.config.entities.items():
            draft.settings[side] = [Line("id", entity.id)]
            self._add_table(draft, side)
        if not (any(self.roles.tables.values()) or self.config.user.table or self.config.item.table):
            for side, tables in side_tables_among(neighbours(self.config), self.config).items():
                if paths := ", ".join(files[0].path for files in tables[:MOST_FILES_NAMED]):
                    draft.notes.append(f"Beside the log, and perhaps for --{side}-table: {paths}")
        return draft

    def _notes(self) -> list[str]:
        sample, unused = self.sample, [file.path for file in self.roles.unused]
        part = "all" if sample.is_whole else f"{len(sample):,} of{' about' * (not sample.counted)}"
        notes = [f"Drafted by `distrec init` from {part} {sample.total:,} rows. Next: `distrec check`."]
        notes += [f"doubtful: a file is left out. {it}" for it in self.roles.unreadable]
        if unused:
            more = f" and {len(unused) - MOST_FILES_NAMED:,} more" * (len(unused) > MOST_FILES_NAMED)
            notes.append(f"doubtful: files left out: {', '.join(unused[:MOST_FILES_NAMED])}{more}")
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
        profiles, draft.features["context"] = profiles_of(self.columns, self.sample, self.items)
        for index, it in enumerate(profiles):
            # A user's visits may all be close in time, so times must be equal, and not only near.
            owner = owners.of(it.values if it.times is None else it.keys)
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

    def _add_table(self, draft: Draft, side: str) -> None:
        """A side has one table. Of several, the one that describes most is taken."""
        entity = self.config.entities[side]
        tables = [find_files(entity.table, self.config.data)] if entity.table else self.roles.tables[side]
        taken = {line.key for lines in draft.features.values() for line in lines}
        choices = []
        for files in tables:
            paths = entity.table or self.roles.paths_of(files)
            try:
                choices.append((paths, self._table_lines(files, side, taken)))
            except InputError as error:
                if entity.table:
                    raise
                draft.settings[side].append(Line("table", paths, f"left out: {error}", active=False))
        choices.sort(key=lambda choice: _worth(choice[1]), reverse=True)
        for paths, lines in choices[:1]:
            draft.settings[side].append(Line("table", paths))
            draft.features[side] += lines
        remark = f"left out: a side has one table. Join them, or choose with --{side}-table."
        draft.settings[side] += [Line("table", paths, remark, active=False) for paths, _ in choices[1:]]

    def _table_lines(self, files: list[File], side: str, taken: set[str]) -> list[Line]:
        entity = self.config.entities[side]
        require_columns(files, [entity.id])
        sample, columns = _sampled(files, self.config)
        keys = _keys_of(entity.id, sample)
        index = KeyIndex(keys)
        places = np.where(self.ids[side] == MISSING, -1, index.find(self.ids[side]))
        if sample.is_whole and not (places >= 0).any():
            raise InputError(f"{files[0].path} has none of the log's {entity.id} values.")
        profiles, lines = profiles_of([it for it in columns if it not in self.columns], sample, self.items)
        if not entity.table and any(
            ((it.keys != it.keys[index.find(keys)])[keys != MISSING]).mean() > 0.1 for it in profiles
        ):
            raise InputError(f"it has many rows for one {entity.id}, so it is no side table.")
        leaks = self.leaks.on_rows(places >= 0)
        for it in profiles:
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


def _sampled(files: list[File], config: Config) -> tuple[Sample, list[str]]:
    """A sample, and its columns but the IDs and the label."""
    columns = list(dict.fromkeys(name for file in files for name in (*file.columns, *file.partitions)))
    problems, known = Problems(), id_columns(config) + target_columns(config)
    for name in columns:
        with problems.noting(name):
            require_columns(files, [name], everywhere=False)
    columns = [name for name in columns if name in known or name not in problems]
    require_columns(files, set(known) & set(columns), everywhere=False)
    failures = Problems()
    sample = draw_sample(files, columns, config, failures)
    if failures.messages or not len(sample):
        raise InputError([*failures.messages, f"There are no rows in {files[0].path}."][0])
    return sample, [name for name in columns if name not in known]


def _keys_of(name: str, sample: Sample) -> np.ndarray:
    keys = []
    for stretch in sample.stretches:
        with naming(f"{stretch.place.file.path}:"):
            keys.append(id_keys(name, stretch.rows[name]))
    return np.concatenate(keys)
