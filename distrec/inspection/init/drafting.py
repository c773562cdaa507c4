"""From files, and the names of their label and IDs, to a drafted config."""

from dataclasses import replace
from functools import partial

import numpy as np

from distrec.config import Config
from distrec.errors import InputError
from distrec.features.keys import MISSING
from distrec.inspection import names
from distrec.inspection.cells import distinct_keys, find_placeholders
from distrec.inspection.init.draft import Draft, Line
from distrec.inspection.init.file_roles import by_table, find_roles, neighbours, part_names
from distrec.inspection.init.profiles import Profile
from distrec.inspection.init.raw_sample import RawSample
from distrec.inspection.init.request_column import RequestColumn, choose_request, position_lines
from distrec.inspection.init.side_tables import TableDrafter, side_by_name
from distrec.inspection.init.time_column import choose_time, comes_again
from distrec.inspection.leaks import LeakFinder
from distrec.inspection.owners import Owners, named_side
from distrec.inspection.responses import find_responses
from distrec.inspection.value_forms import CATEGORY, are_clumped
from distrec.readers.files import File
from distrec.readers.formats import Dialect
from distrec.readers.targets import read_labels
from distrec.readers.text import header_hint

MAX_NAMED = 5


class Drafter:
    """`config` has the paths, the label and those IDs that the log has, and no more."""

    def __init__(self, config: Config, dialect: Dialect) -> None:
        self.config, self.dialect, self.roles = config, dialect, find_roles(config, dialect)
        self.log = RawSample.at(self.roles.parts["train"], config)
        self.id_names = {side: entity.id for side, entity in config.entities.items()}
        self.ids = {side: self.log.ids(name) for side, name in self.id_names.items()}
        self.placeholders = {
            side: placeholders
            for side, name in self.id_names.items()
            if name and (placeholders := find_placeholders(name, self.log.sample))
        }
        # A placeholder's rows are of many users, or of many items.
        for side, placeholders in self.placeholders.items():
            self.ids[side] = np.where(np.isin(self.ids[side], placeholders.keys), MISSING, self.ids[side])
        self.items = distinct_keys(self.ids["item"])[0]
        self.labels = self.log.read(partial(read_labels, config))
        self.leaks = LeakFinder(self.labels, self.ids)

    def draft(self) -> Draft:
        data, features = self.config.data, {side: list[Line]() for side in ("user", "item", "context")}
        draft = Draft(self._task(), Line("output", "runs/first"), self._notes(), features=features)
        settings = [Line(part, self.roles.paths_of(files)) for part, files in self.roles.parts.items()]
        settings += [Line("label", data.label)] if data.label else []
        draft.settings["data"] = settings + self._dialect_lines()
        for side, name in self.id_names.items():
            doubt = f"doubtful: {self.placeholders[side]}" if side in self.placeholders else ""
            draft.settings[side] = [Line("id", name, doubt)] if name else []
        self._add_log(draft)
        columns = set(self.log.columns)
        tables = TableDrafter(self.config, self.dialect, self.roles, columns, self.items, self.leaks)
        draft.notes += _notes_on_unused([*self.roles.unused, *tables.add_to(draft)])
        if not any(line.key == "table" for side in self.id_names for line in draft.settings[side]):
            draft.notes += self._notes_on_neighbours()
        lines = [line for side in draft.features.values() for line in side]
        if not (any(self.id_names.values()) or any(line.active for line in lines)):
            reasons = "".join(f"\n  {line}" for line in lines[:MAX_NAMED])
            raise InputError(f"No column is fit to learn from. Give the IDs with --user and --item.{reasons}")
        return draft

    def _dialect_lines(self) -> list[Line]:
        dialect = self.dialect
        given = {
            "separator": dialect.separator,
            "encoding": None if dialect.encoding == "utf8" else dialect.encoding,
            "decimal": dialect.decimal,
            "quoted": None if dialect.quoted is None else str(dialect.quoted).lower(),
        }
        return [Line(key, value) for key, value in given.items() if value]

    def _notes(self) -> list[str]:
        sample = self.log.sample
        part = "all" if sample.is_whole else f"{len(sample):,} of{'' if sample.counted else ' about'}"
        notes = [f"Drafted by `distrec init` from {part} {sample.total:,} rows. Next: `distrec check`."]
        notes += [f"doubtful: a file is left out. {message}" for message in self.roles.unreadable]
        paths = [file.path for file in self.log.files]
        for path in [path for path, part in zip(paths, part_names(paths), strict=True) if part][:1]:
            hint = "If it is held out, give it as data.valid or data.test."
            notes.append(f"doubtful: {path} is trained on. {hint}")
        for side in [side for side, name in self.id_names.items() if not name]:
            for name in [name for name in self.log.columns if names.is_id_of(side, name)][:1]:
                notes.append(f"doubtful: if {name!r} is the {side}'s ID, draft again with it as --{side}.")
        if missing := np.isnan(self.labels).sum():
            notes.append(f"The label is missing in {missing:,} of those rows, which training will refuse.")
        return notes

    def _notes_on_neighbours(self) -> list[str]:
        notes = []
        tables = by_table(neighbours(self.config, self.dialect)) if any(self.id_names.values()) else []
        for side in self.id_names:
            paths = [files[0].path for files in tables if side_by_name(files, self.config) == side]
            if paths := [path for path in paths if path not in self.roles.listed][:MAX_NAMED]:
                notes.append(f"doubtful: beside the log, and perhaps for --{side}-table: {', '.join(paths)}")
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
        profiles = [self._in_context(profile, owners) for profile in profiles]
        time, time_line = choose_time(profiles, self.log, self.config)
        draft.settings["data"].append(time_line)
        profiles = [profile for profile in profiles if profile is not time]
        request = (
            choose_request(profiles, self.log.sample, self.ids, time) if self.config.data.label else None
        )
        if request:
            draft.settings["data"].append(self._request_line(request))
            profiles = [profile for profile in profiles if profile.name != request.name]
        unowned = [profile for profile in profiles if not profile.owner and profile.times is None]
        of_rows = {profile.name: profile.values for profile in unowned}
        leaks = {profile.name: profile.leak for profile in profiles}
        leaks |= find_responses(self.leaks, of_rows, leaks, time.times if time else None)
        positions = position_lines(unowned, self.log.sample, request)
        for profile in profiles:
            fallback = "user" if profile.feature.kind == "sequence" else "context"
            side = profile.owner or named_side(profile.name, self.id_names) or fallback
            unfit = self._unfit(profile, side, time)
            line = replace(profile, leak=leaks[profile.name]).line(unfit)
            is_position = line.active and side == "context" and profile.name in positions
            draft.features[side].append(positions[profile.name] if is_position else line)
        if any(line.active for line in draft.features["context"]):
            draft.notes += [
                f"doubtful: few {side}s come twice in these rows. Move their features out of `context`."
                for side in owners.unrepeated
                if self.id_names[side]
            ]

    def _request_line(self, request: RequestColumn) -> Line:
        if all(file.has(request.name) for files in self.roles.parts.values() for file in files):
            return request.line()
        return Line(
            "request", request.name, "doubtful: some files lack it, and all would need it.", active=False
        )

    def _in_context(self, profile: Profile, owners: Owners) -> Profile:
        """With what its relation to the IDs and the label shows."""
        # A user's visits may all be close in time, so times must be equal, and not only near.
        owner = owners.of(profile.values if profile.times is None else profile.keys)
        owner = None if profile.times is not None and names.is_event_time(profile.name) else owner
        leak = self.leaks.find(profile.name, profile.values, owner)
        # A user's or an item's own number is clumped, and tells of the label, by standing for its ID.
        unsettled = profile.may_be_codes and not (owner or leak)
        if unsettled and (are_clumped(profile.values) or self.leaks.is_unordered(profile.values)):
            doubt = "whole numbers that behave as codes. If they measure something, make it a number."
            profile = replace(profile, feature=CATEGORY, doubt=doubt)
        return replace(profile, owner=owner, leak=leak)

    def _unfit(self, profile: Profile, side: str, time: Profile | None) -> str:
        if self.config.task == "ranking" and side == "context":
            return "ranking uses only the features of users and items"
        if profile.times is not None:
            of_row = profile.owner is None and side == "context"
            beside_time = time and time.owner and profile.owner == time.owner
            if of_row or (beside_time and not names.is_origin_time(profile.name)):
                return "a time, whose later values training never sees"
        if time and profile.owner is None and not comes_again(profile, time):
            return "its values do not come again in later rows"
        held_out = [files for part, files in self.roles.parts.items() if part != "train"]
        if not all(any(file.has(profile.name) for file in files) for files in held_out):
            return "the held-out files lack it"
        return ""


def _notes_on_unused(files: list[File]) -> list[str]:
    if not files:
        return []
    more = f" and {len(files) - MAX_NAMED:,} more" if len(files) > MAX_NAMED else ""
    notes = [f"doubtful: files left out: {', '.join(file.path for file in files[:MAX_NAMED])}{more}"]
    for file in files[:MAX_NAMED]:
        if file.header and (hint := header_hint(file.header)):
            if "--separator" in hint:  # The log is read well with the present one.
                hint = " It may have another separator than the log. Write it with the same."
            notes.append(f"{file.path}:{hint}")
    return notes
