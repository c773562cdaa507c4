"""Going through what preparing would do, on a sample, and noting all that it would meet."""

from dataclasses import replace

import numpy as np

from distrec.artifacts.encoder import load_encoder
from distrec.artifacts.warm_start import ParentRun
from distrec.config import Config
from distrec.config.schema import id_columns, needed_columns
from distrec.errors import InputError
from distrec.features.keys import MISSING
from distrec.features.labels import LabelStats
from distrec.features.numeric import known_vectors
from distrec.features.parsing.columns import as_vectors, naming
from distrec.features.values import SideTable, id_keys
from distrec.inspection.cells import cell_keys, distinct_keys, find_placeholders
from distrec.inspection.check.dry_run import SampledPart, dry_run, part_stats
from distrec.inspection.check.report import CheckReport, column_rows, coverage_row, file_row, split_rows
from distrec.inspection.check.size_estimate import SizeEstimate
from distrec.inspection.check.validation import Validator, drift, read_footers, unreadable
from distrec.inspection.init.time_column import unused_time
from distrec.inspection.leaks import LeakFinder
from distrec.inspection.owners import Owners
from distrec.inspection.requests import RequestSpans
from distrec.inspection.responses import find_responses
from distrec.inspection.sample import Problems, Sample, draw_sample
from distrec.prepare.pretrained import VECTOR_COLUMN
from distrec.prepare.scan import PartStats
from distrec.prepare.sources import Sources, load_side_tables
from distrec.prepare.warm_start import refuse_moved_label, refuse_repeats
from distrec.readers.files import File
from distrec.readers.targets import read_times


class Checker:
    def __init__(self, config: Config, sources: Sources, problems: Problems, report: CheckReport) -> None:
        self.config, self.sources, self.problems, self.report = config, sources, problems, report
        self.side_tables: dict[str, SideTable] = {}
        self._warn = report.warnings.append

    def run(self) -> SizeEstimate | None:
        """There is no estimate if the training rows' IDs, labels or times cannot be read."""
        config, sources, report = self.config, self.sources, self.report
        samples = {}
        for part, files in sources.parts.items():
            with self.problems.noting():
                samples[part] = self._validate_part(part, files)
        for side, files in sources.side_tables.items():
            with self.problems.noting():
                self._load_table(side, files)
        for side, files in sources.vectors.items():
            with self.problems.noting():
                self._check_vectors(side, files)
        samples = {part: usable for part in samples if len(usable := self._usable(part, samples[part]))}
        if "train" not in samples:
            return None
        stats_by_part = {part: part_stats(config, part, sample) for part, sample in samples.items()}
        if not self.problems.messages:  # A file that is in two parts has been named already.
            with self.problems.noting():
                refuse_repeats(sources, sources.trained_rows(), stats_by_part)
        parts, uncut = dry_run(config, samples, self.side_tables, stats_by_part["train"].copies())
        rows, parent_encoder = parts["train"], None
        whole = samples["train"].is_whole and len(rows) == rows.total
        if sources.parent:
            self._check_warm_start(sources.parent, stats_by_part["train"])
            if not self.problems.messages:  # With other features, the parent's encoder cannot be loaded.
                parent_encoder = load_encoder(config, sources.parent.model.encoder, self.side_tables)
        report.tables["Split"] = split_rows(config, parts, samples, parent_encoder)
        if not all(sample.is_whole for sample in samples.values()):
            report.notes.append("~ marks an estimate from a sample, and < one that errs on the high side.")
        self._check_coverage(rows, whole)
        self._warn_of_placeholders(samples["train"])
        self._warn_of_random_cut()
        self._warn_of_requests(samples["train"])
        estimate = SizeEstimate.of(config, rows, self.side_tables, parent_encoder, sources.learns)
        size = replace(estimate.size, earlier_rows=sources.parent.chain.rows if sources.parent else 0)
        if config.train.refit and uncut.total > rows.total:
            # The defaults follow from the training part, and the tables from all the rows.
            estimate = SizeEstimate.of(config, uncut, self.side_tables, parent_encoder, sources.learns)
        estimate = replace(estimate, size=size)
        report.tables["Columns"] = column_rows(config, rows, estimate)
        if config.task != "ranking":
            self._check_labels(parts, whole)
            self._warn_of_columns(rows)
        return estimate

    def _check_warm_start(self, parent: ParentRun, training: PartStats) -> None:
        skipped, learns = self.sources.skipped, self.sources.learns
        if skipped:
            rest = "They are skipped" if learns else "No step would be taken"
            self.report.notes.append(f"{parent.path} has learnt from {skipped:,} of the files. {rest}.")
        with self.problems.noting():
            refuse_moved_label(self.sources, training)

    def _validate(
        self, role: str, validator: Validator, files: list[File], columns: list[str], targets: list[str]
    ) -> Sample:
        footers = read_footers(files, columns, targets)
        sample = validator.run(columns, footers)
        self.report.tables.setdefault("Files", []).append(file_row(role, files, sample))
        self.report.warnings += [f"{role}: {sentence}" for sentence in drift(footers, columns)]
        return sample

    def _validate_part(self, part: str, files: list[File]) -> Sample:
        needed = needed_columns(self.config, part)
        ids = [*id_columns(self.config), self.config.data.request]
        targets = [name for name in needed if name not in ids]
        validator = Validator(self.config, files, targets, self.problems)
        sample = self._validate(part, validator, files, [*needed, *self.config.features], targets)
        if sample.counted and not sample.total:
            beside = " or beside it" if len(files) > 1 else ""
            raise InputError(f"There are no rows in {files[0].path}{beside}.")
        if part == "train" and sample.counted and validator.labels.weight and not sample.is_whole:
            with self.problems.noting():
                validator.labels.check_learnable(self.config)
        return sample

    def _load_table(self, side: str, files: list[File]) -> None:
        """Whole, as training does, since an ID's two rows can be anywhere."""
        entity = self.config.entities[side]
        validator = Validator(self.config, files, [], self.problems)
        self._validate(f"{side}.table", validator, files, [entity.id, *entity.features], [])
        if all(file.has(entity.id) for file in files) and self._is_readable(entity.id):
            readable = {name: entity.features[name] for name in entity.features if self._is_readable(name)}
            config = self.config.model_copy(update={side: entity.model_copy(update={"features": readable})})
            self.side_tables |= load_side_tables(config, Sources({}, {side: files}, {}))[0]

    def _check_vectors(self, side: str, files: list[File]) -> None:
        sample, dim = draw_sample(files, [VECTOR_COLUMN], self.config, self.problems), self.config.model.dim
        self.report.tables.setdefault("Files", []).append(file_row(f"{side}.vectors", files, sample))
        for slice_ in sample.slices:
            if VECTOR_COLUMN in slice_.rows.column_names:
                with naming(f"{slice_.place.file.path}: column {VECTOR_COLUMN!r}"):
                    vectors = known_vectors(as_vectors(slice_.rows[VECTOR_COLUMN], ","))[1]
                    if len(vectors) and (vectors.shape[1] != dim or not np.isfinite(vectors).all()):
                        raise InputError(f"must hold {dim} finite numbers, as model.dim says.")

    def _usable(self, part: str, sample: Sample) -> Sample:
        """Without the files and columns that were found wanting, so that the rest can still be checked."""
        needed, slices = needed_columns(self.config, part), []
        for slice_ in sample.slices:
            names = list(filter(self._is_readable, slice_.rows.column_names))
            if set(needed) <= set(names):
                slices.append(replace(slice_, rows=slice_.rows.select(names)))
        return replace(sample, slices=slices)

    def _is_readable(self, name: str) -> bool:
        return unreadable(name) not in self.problems

    def _check_coverage(self, rows: SampledPart, whole: bool) -> None:
        for side, table in self.side_tables.items():
            name = self.config.entities[side].id
            keys = rows.values[name]
            self.report.tables.setdefault("Side table has", []).append(coverage_row(side, table, keys, whole))
            if not self.sources.parent and (keys != MISSING).any() and (table.index.find(keys) < 0).all():
                with self.problems.noting():
                    raise InputError(
                        f"{side}.table has none of the training rows' {name} values. Are they written alike?"
                    )

    def _check_labels(self, parts: dict[str, SampledPart], whole: bool) -> None:
        if whole:
            with self.problems.noting():
                LabelStats.of(parts["train"].labels, parts["train"].weights).check_learnable(self.config)
        refused = whole and self.config.rules.binary_labels and not self.config.train.warm_start
        for name, part in parts.items():
            if len(part) and (part.labels == part.labels[0]).all() and not (refused and name == "train"):
                self._warn(f"The label is {part.labels[0]:g} in all the {name} rows that were sampled.")

    def _warn_of_placeholders(self, sample: Sample) -> None:
        for name in id_columns(self.config):
            if placeholders := find_placeholders(name, sample):
                self._warn(f"In {name!r}, {placeholders}")

    def _warn_of_random_cut(self) -> None:
        data = self.config.data
        at_random = not data.time and data.holdout == "rows" and None in (data.valid, data.test)
        if at_random and (name := unused_time(self.config, self.sources.parts["train"])):
            self._warn(
                f"Rows are held out at random, though {name!r} holds times, so the figures may flatter the "
                "model. If it says when each row happened, give it as data.time."
            )

    def _warn_of_requests(self, sample: Sample) -> None:
        config, name = self.config, self.config.data.request
        if not name:
            return
        tables = [slice_.rows for slice_ in sample.slices]
        requests, users = (
            np.concatenate([id_keys(column, rows[column]) for rows in tables])
            if column
            else np.full(len(sample), MISSING)
            for column in (name, config.user.id)
        )
        times = np.concatenate([read_times(config, rows) for rows in tables]) if config.data.time else None
        spans = RequestSpans.of(requests, users, times)
        hint = "data.request should be the ID of one list, shown to one user at one time."
        if not len(spans):
            self._warn(f"No two of the training rows that were sampled share a value of {name!r}. {hint}")
            return
        shares = {"user": spans.several_users.mean(), "time": spans.share_longer()}
        if spanned := [
            f"{share:.0%} span more than one {what}" for what, share in shares.items() if share > 0.5
        ]:
            self._warn(f"Of the sampled requests in {name!r}, {' and '.join(spanned)}. {hint}")

    def _warn_of_columns(self, rows: SampledPart) -> None:
        ids = {side: rows.values[name] for side, name in self.config.id_fields.items()}
        finder, by_values = LeakFinder(rows.labels, ids), Owners(ids)
        stored = {name: side for side, table in self.side_tables.items() for name in table.table.column_names}
        columns = {name: rows.values[name] for name in self.config.features}
        owners = {name: stored.get(name) or by_values.of(values) for name, values in columns.items()}
        leaks = {name: finder.find(name, values, owners[name]) for name, values in columns.items()}
        of_rows = {name: values for name, values in columns.items() if not owners[name]}
        leaks |= find_responses(finder, of_rows, leaks, rows.times)
        for name, values in columns.items():
            counts = distinct_keys(cell_keys(values))[1]
            if leak := leaks[name]:
                verb = "gives" if leak.sure else "may give"
                self._warn(f"{name!r} {verb} the label away: {leak.evidence}.")
            elif (len(counts) == 1 and counts[0] == len(rows)) or not (len(counts) or self.problems.messages):
                state = "constant" if len(counts) else "missing"
                self._warn(f"{name!r} is {state} in all the training rows that were sampled.")
