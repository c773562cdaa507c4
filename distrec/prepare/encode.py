"""The last passes: encode the rows, and shuffle them into shards."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from distrec import storage
from distrec.artifacts.paths import Folder, HandoverPaths, PreparedPaths
from distrec.config.schema import id_columns, input_columns, target_columns, time_columns
from distrec.features.counters import CounterEncoder
from distrec.features.encoder import Encoder
from distrec.features.labels import LabelStats
from distrec.features.layout import UNKNOWN
from distrec.features.lists import count_codes
from distrec.features.values import Values, id_keys
from distrec.hashing import random_shares
from distrec.prepare.breakdown import Breakdown
from distrec.prepare.counters.counting import Answers
from distrec.prepare.counters.entries import AGED_VIEWS, AS_IS, LIVE, PARENT, TRAINING, is_aged
from distrec.prepare.scan import InputScan, PartChunk
from distrec.prepare.split import HISTORY, LEARNT_SOURCES, Split
from distrec.prepare.target_encoding import FoldSums, KeyedSums
from distrec.readers.chunks import map_chunk
from distrec.readers.targets import optional_times, read_labels, read_requests, read_times, read_weights
from distrec.shards.interactions import PARTS
from distrec.shards.rows import TAIL, Block, EncodedRows, ShardPlan, random_keys_of, spill_rows, write_shard
from distrec.shards.spills import SPILL_BYTES, Spill, read_spills, shards_together

PARENT_TEST = "earlier-test"


def live_part(part: str) -> str:
    """The same rows, whose counters have all that came before them."""
    return f"{part}-live"


def aged_parts(part: str) -> dict[str, int]:
    """A sample of the part's rows in each view that the report compares."""
    return {f"{part}-age-{age}": view for view, age in AGED_VIEWS.items()} | {f"{part}-age-none": AS_IS}


@dataclass(frozen=True)
class Written:
    parts: dict[str, list[Block]]
    labels: LabelStats
    occurrences: dict[int, np.ndarray]
    """For each large field, how many training rows use each row of its table."""
    unknown_shares: dict[str, float]
    """By field, in the held-out rows."""
    new_shares: dict[str, float]
    """With counters: by side, the share of the validation rows whose ID is new."""


def write_shards(
    scan: InputScan,
    encoder: Encoder,
    fold_sums: FoldSums | None = None,
    handover: HandoverPaths | None = None,
    parent: Encoder | None = None,
    answers: Answers | None = None,
    widest: int = 0,
    by: Breakdown | None = None,
) -> Written:
    """With `handover`, the rows that are cut from the training files are also kept there, as values.

    With a warm start's `parent` encoder, the test rows are also written as that encodes them.
    Encoders that are given the same `widest` layout deal their rows to shards alike.
    """
    width, layout = encoder.layout.width + bool(by) + TAIL, encoder.layout
    rows = scan.rows | dict.fromkeys(scan.split.lowest_ranks, scan.cut_rows) | {"train": scan.learnt_rows}
    rows.pop(HISTORY, None)
    held_out: list[str] = [part for part in ("valid", "test") if part in rows]
    views: dict[str, tuple[str, int]] = {
        part: (part, TRAINING if part == "train" else AS_IS) for part in rows if part != "carried"
    }
    timed = [
        part
        for part in held_out
        if all(file.has(str(scan.config.data.time)) for file in scan.files.get(part, []))
    ]
    for part in timed if answers else ():
        views[live_part(part)], rows[live_part(part)] = (part, LIVE), rows[part]
        if answers and answers.aged_share and part == timed[0]:
            views |= {name: (part, view) for name, view in aged_parts(part).items()}
            rows |= dict.fromkeys(aged_parts(part), 1)
    plans = {
        part: replace(ShardPlan.plan(count, max(width, widest + TAIL), by_user=part != "train"), width=width)
        for part, count in rows.items()
    }
    if parent and "test" in rows:
        plans[PARENT_TEST] = ShardPlan.plan(rows["test"], parent.layout.width + TAIL, by_user=True)
    spills: dict[str, list[Spill]] = defaultdict(list)
    occurrences = {field.index: np.zeros(field.size) for field in layout.fields if field.large}
    labels, unknown, new = LabelStats(), Counter[str](), Counter[str]()
    files = scan.files.get("train", [])
    logged = [name for name in scan.config.features if any(file.has(name) for file in files)]
    task = _Encoding(
        encoder, fold_sums, scan.split, plans, scan.scratch, handover, logged, parent, views, answers, by
    )
    for encoded in scan.run("Encoding", task, [chunk for chunk in scan.chunks if chunk[0] != HISTORY]):
        labels += encoded.labels
        unknown.update(encoded.unknown)
        new.update(encoded.new)
        for part, spill in encoded.spills:
            spills[part].append(spill)
        for index, counts in encoded.occurrences.items():
            counts.add_to(occurrences[index][:, None])

    groups = {part: shards_together(spills[part], plans[part].shards, scan.cpus) for part in spills}
    shards = [(part, group) for part in spills for group in groups[part]]
    shuffle = partial(_write_shards, scan.folder, dict(spills), plans)
    parts: dict[str, list[Block]] = {part: [] for part in spills}
    for (part, _), blocks in zip(shards, scan.run("Shuffling", shuffle, shards), strict=True):
        parts[part] += blocks
    scored = sum(block.rows for part in held_out for block in parts.get(part, []))
    validated = sum(block.rows for block in parts.get("valid", []))
    unknown_shares = {name: count / scored for name, count in unknown.items()}
    new_shares = {side: new[side] / (validated or 1) for side in scan.config.entities if answers}
    return Written(parts, labels, occurrences, unknown_shares, new_shares)


@dataclass
class _Encoded:
    """What one task has done. Lists of it grow batch by batch."""

    spills: list[tuple[str, Spill]] = field(default_factory=list)
    """Each with the part that its rows belong to."""
    labels: LabelStats = field(default_factory=LabelStats)
    occurrences: dict[int, KeyedSums] = field(default_factory=dict)
    """By a large field's index: how many training rows use each row of its table."""
    unknown: Counter[str] = field(default_factory=Counter)
    new: Counter[str] = field(default_factory=Counter)


@dataclass(frozen=True)
class _Encoding:
    """Encodes a chunk's rows, and spills them in the order of the shards that they go to."""

    encoder: Encoder
    fold_sums: FoldSums | None
    split: Split
    plans: dict[str, ShardPlan]
    scratch: Folder
    handover: HandoverPaths | None
    logged: list[str]
    """The features that are columns of the training files."""
    parent: Encoder | None
    views: dict[str, tuple[str, int]]
    """For each part that is written: the part whose rows it has, and the view of their counters."""
    answers: Answers | None
    by: Breakdown | None

    def __call__(self, item: PartChunk) -> _Encoded:
        source, chunk = item
        config, result = self.encoder.config, _Encoded()
        waiting: dict[str, list[EncodedRows]] = {}
        held_out: list[pa.Table] = []
        numbers_of = self.answers.reader(source) if self.answers else None

        def spill(part: str) -> None:
            name = f"{chunk.first_row:015}-{len(result.spills):06}"
            path = self.scratch.entry(f"{source}-{name}")
            result.spills.append((part, spill_rows(path, waiting.pop(part), self.plans[part])))
            if held_out and self.handover:
                table = pa.concat_tables(held_out)
                with storage.open_file(self.handover.held_out_file(name), "wb") as file:
                    pq.write_table(table, file, compression="lz4", write_statistics=False)
                held_out.clear()

        def encode(rows: pa.Table, numbers: np.ndarray) -> dict[str, EncodedRows]:
            values, parts = self.encoder.read(rows), self.split.parts_from(source, rows, numbers)
            if self.handover and source == "train" and not parts["train"].all():
                held_out.append(self._as_values(rows, values).filter(~parts["train"]))
            return self._encode_parts(source, rows, numbers, values, parts, numbers_of)

        columns = input_columns(config) + target_columns(config) + self.split.columns_from(source)
        columns += (time_columns(config) if self.answers else []) + ([self.by.column] if self.by else [])
        for parts in map_chunk(encode, chunk, columns, config):
            for part, encoded in parts.items():
                self._count(part, encoded, result)
                waiting.setdefault(part, []).append(encoded)
                # One row group can be far larger than a task's share.
                held = sum(batch.matrix.nbytes for batch in waiting[part])
                if held > max(SPILL_BYTES, self.plans[part].shards << 18):
                    spill(part)
        for part in list(waiting):
            spill(part)
        for counts in result.occurrences.values():
            counts.compact()
        return result

    def _encode_parts(
        self,
        source: str,
        rows: pa.Table,
        numbers: np.ndarray,
        values: dict[str, Values],
        parts: dict[str, np.ndarray],
        numbers_of: Callable[[np.ndarray, int], np.ndarray] | None,
    ) -> dict[str, EncodedRows]:
        config, learnt = self.encoder.config, source in LEARNT_SOURCES
        training = parts.get("train", np.zeros(len(numbers), bool))
        left_out = self.fold_sums.left_out(rows, values, training) if self.fold_sums and learnt else None
        labels, weights = read_labels(config, rows), read_weights(config, rows)
        # In held-out rows of a down-sampled log, each negative stands for those that were dropped too.
        logged_share = config.data.logged_negatives.get(source, 1)
        weights = np.where(training | (labels != 0), weights, weights / logged_share)
        if learnt and config.data.keep_negatives < 1:
            # Dropped only now, these rows still count in the vocabularies and the target encodings.
            kept = random_shares(numbers, "negatives") < config.data.keep_negatives
            parts["train"] = training & ((labels == 1) | kept)
        requests = read_requests(config, rows)
        times = optional_times(config, rows) if self.answers else np.empty(0)
        random_keys = random_keys_of(np.where(training & (requests != 0), requests, numbers))
        tail = (labels, weights, random_keys, values[config.id_fields["user"]], requests)
        codes = self.encoder.for_scoring(self.encoder.encode(values, left_out), ~training)
        encoded = EncodedRows.pack(
            np.column_stack([codes, self.by.places(rows)]) if self.by else codes, *tail
        )
        views = {name: (parts[part], view) for name, (part, view) in self.views.items() if part in parts}
        by_part = {}
        for name, (mask, view) in views.items():
            if self.answers and "-age-" in name:
                mask = mask & is_aged(self.answers.aged_share, requests, numbers)
            if mask.any():
                by_part[name] = encoded if mask.all() and len(views) == 1 else encoded[np.flatnonzero(mask)]
                if self.answers and numbers_of:
                    self.answers.counters.fill(
                        by_part[name].codes, numbers_of(numbers[mask], view), times[mask]
                    )
        if self.parent and "test" in by_part:
            test = np.flatnonzero(parts["test"])
            codes = self.parent.for_scoring(
                self.parent.encode({name: column.take(test) for name, column in values.items()})
            )
            if numbers_of and (counters := CounterEncoder.of(self.parent)):
                counters.fill(codes, numbers_of(numbers[test], PARENT), times[test])
            by_part[PARENT_TEST] = EncodedRows.pack(codes, *(column[test] for column in tail))
        return by_part

    def _as_values(self, rows: pa.Table, values: dict[str, Values]) -> pa.Table:
        """The rows in types that do not depend on their file's, and that read back as they are."""
        config, data = self.encoder.config, self.encoder.config.data
        columns = {name: values[name] for name in id_columns(config) + self.logged}
        if data.request and data.request in rows.column_names:
            columns[data.request] = id_keys(data.request, rows[data.request])
        readers = {data.label: read_labels, data.weight: read_weights, data.time: read_times}
        return pa.table({name: read(config, rows) for name, read in readers.items() if name} | columns)

    def _count(self, part: str, rows: EncodedRows, result: _Encoded) -> None:
        layout = self.encoder.layout
        if part not in PARTS:
            return
        if part != "train":
            counts = np.count_nonzero(rows.codes == UNKNOWN, axis=0)
            result.unknown.update({field.name: int(counts[field.start]) for field in layout.fields})
            result.new.update(
                {field.side: int(counts[field.start]) for field in layout.logged_ids if part == "valid"}
            )
            return
        result.labels += LabelStats.of(rows.labels, rows.weights)
        for large in layout.fields:
            if large.large:
                table_rows, counts = count_codes(rows.codes[:, large.slots], large.size)
                result.occurrences.setdefault(large.index, KeyedSums()).add(table_rows, counts[:, None])


def _write_shards(
    folder: PreparedPaths,
    spills: dict[str, list[Spill]],
    plans: dict[str, ShardPlan],
    item: tuple[str, range],
) -> list[Block]:
    part, shards = item
    contents, paths = read_spills(spills[part], shards), [folder.shard(part, shard) for shard in shards]
    return [block for path in paths for block in write_shard(path, next(contents), plans[part])]
