"""The last passes: encode the rows, and shuffle them into shards."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from distrec import storage
from distrec.data.handover import HELD_OUT
from distrec.data.labels import Labels
from distrec.data.passes import PartPiece
from distrec.data.reading import map_piece
from distrec.data.records import TAIL, Records, lots_of
from distrec.data.shards import Block, Dealing, spill_records, write_shard
from distrec.data.sources import id_columns, input_columns, target_columns
from distrec.data.spills import SPILL_BYTES, Spill, read_spills, shards_together
from distrec.data.split import LEARNT_SOURCES, Split
from distrec.data.sums import KeyedSums
from distrec.data.survey import Survey
from distrec.data.tallies import FoldSums
from distrec.data.targets import read_labels, read_times, read_weights
from distrec.features.encoder import Encoder
from distrec.features.layout import UNKNOWN
from distrec.features.lists import count_codes
from distrec.features.values import Values
from distrec.hashing import random_shares

EARLIER_TEST = "earlier-test"


@dataclass(frozen=True)
class Written:
    parts: dict[str, list[Block]]
    labels: Labels
    occurrences: dict[int, np.ndarray]
    """For each large field, how many training rows use each row of its table."""
    unknown_shares: dict[str, float]
    """By field, in the held-out rows."""


def write_shards(
    survey: Survey,
    encoder: Encoder,
    fold_sums: FoldSums | None = None,
    handover: str | None = None,
    earlier: Encoder | None = None,
) -> Written:
    """With `handover`, the rows that are cut from the training files are also kept there, as values.

    With a warm start's `earlier` encoder, the test rows are also written as that encodes them.
    """
    width, layout = encoder.layout.width + TAIL, encoder.layout
    rows = (
        survey.rows
        | dict.fromkeys(survey.split.lowest_ranks, survey.cut_rows)
        | {"train": survey.learnt_rows}
    )
    dealings = {part: Dealing.plan(count, width, by_user=part != "train") for part, count in rows.items()}
    if earlier and "test" in rows:
        dealings[EARLIER_TEST] = Dealing.plan(rows["test"], earlier.layout.width + TAIL, by_user=True)
    spills: dict[str, list[Spill]] = defaultdict(list)
    occurrences = {field.index: np.zeros(field.size) for field in layout.fields if field.large}
    labels, unknown = Labels(), Counter[str]()
    files = survey.files.get("train", [])
    logged = [name for name in survey.config.features if any(file.has(name) for file in files)]
    task = _Encoding(encoder, fold_sums, survey.split, dealings, survey.scratch, handover, logged, earlier)
    for encoded in survey.run("Encoding", task, survey.pieces):
        labels += encoded.labels
        unknown.update(encoded.unknown)
        for part, spill in encoded.spills:
            spills[part].append(spill)
        for index, counts in encoded.occurrences.items():
            counts.add_to(occurrences[index][:, None])

    shards = [
        (part, some)
        for part in spills
        for some in shards_together(spills[part], dealings[part].shards, survey.cpus)
    ]
    shuffle = partial(_write_shards, survey.folder, dict(spills), dealings)
    parts: dict[str, list[Block]] = {part: [] for part in spills}
    for (part, _), blocks in zip(shards, survey.run("Shuffling", shuffle, shards), strict=True):
        parts[part] += blocks
    held_out = sum(block.rows for part in ("valid", "test") for block in parts.get(part, []))
    return Written(parts, labels, occurrences, {name: it / held_out for name, it in unknown.items()})


@dataclass
class _Encoded:
    """What one task has done. Lists of it grow batch by batch."""

    spills: list[tuple[str, Spill]] = field(default_factory=list)
    """Each with the part that its rows belong to."""
    labels: Labels = field(default_factory=Labels)
    occurrences: dict[int, KeyedSums] = field(default_factory=dict)
    """By a large field's index: how many training rows use each row of its table."""
    unknown: Counter[str] = field(default_factory=Counter)


@dataclass(frozen=True)
class _Encoding:
    """Encodes a piece's rows, and spills them in the order of the shards that they go to."""

    encoder: Encoder
    fold_sums: FoldSums | None
    split: Split
    dealings: dict[str, Dealing]
    scratch: str
    handover: str | None
    logged: list[str]
    """The features that are columns of the training files."""
    earlier: Encoder | None

    def __call__(self, item: PartPiece) -> _Encoded:
        source, piece = item
        config, result = self.encoder.config, _Encoded()
        waiting: dict[str, list[Records]] = {}
        held_out: list[pa.Table] = []

        def spill(part: str) -> None:
            name = f"{piece.first_row:015}-{len(result.spills):06}"
            records = waiting.pop(part)
            result.spills.append(
                (part, spill_records(f"{self.scratch}/{source}-{name}", records, self.dealings[part]))
            )
            if held_out:
                with storage.open_file(f"{self.handover}/{HELD_OUT}/{name}.parquet", "wb") as file:
                    pq.write_table(
                        pa.concat_tables(held_out), file, compression="lz4", write_statistics=False
                    )
                held_out.clear()

        def encode(rows: pa.Table, numbers: np.ndarray) -> dict[str, Records]:
            values, parts = self.encoder.read(rows), self.split.parts_from(source, rows, numbers)
            if self.handover and source == "train" and not parts["train"].all():
                held_out.append(self._as_values(rows, values).filter(~parts["train"]))
            return self._records(source, rows, numbers, values, parts)

        columns = input_columns(config) + target_columns(config) + self.split.columns_from(source)
        for parts in map_piece(encode, piece, columns, config):
            for part, records in parts.items():
                self._count(part, records, result)
                waiting.setdefault(part, []).append(records)
                # One row group can be far larger than a task's share.
                held = sum(batch.matrix.nbytes for batch in waiting[part])
                if held > max(SPILL_BYTES, self.dealings[part].shards << 18):
                    spill(part)
        for part in list(waiting):
            spill(part)
        for counts in result.occurrences.values():
            counts.compact()
        return result

    def _records(
        self,
        source: str,
        rows: pa.Table,
        numbers: np.ndarray,
        values: dict[str, Values],
        parts: dict[str, np.ndarray],
    ) -> dict[str, Records]:
        config, learnt = self.encoder.config, source in LEARNT_SOURCES
        training = parts.get("train", np.zeros(len(numbers), bool))
        left_out = self.fold_sums.left_out(rows, values, training) if self.fold_sums and learnt else None
        labels, weights = read_labels(config, rows), read_weights(config, rows)
        # In held-out rows of a down-sampled log, each negative stands for those that were dropped too.
        weights = np.where(
            training | (labels != 0), weights, weights / config.data.logged_negatives.get(source, 1)
        )
        if learnt and config.data.keep_negatives < 1:
            # Dropped only now, these rows still count in the vocabularies and the track records.
            parts["train"] = training & (
                (labels == 1) | (random_shares(numbers, "negatives") < config.data.keep_negatives)
            )
        tail = (labels, weights, lots_of(numbers), values[config.id_fields["user"]])
        records = Records.pack(self.encoder.encode(values, left_out), *tail)
        found = {
            part: records if own.all() else records[np.flatnonzero(own)]
            for part, own in parts.items()
            if own.any()
        }
        if self.earlier and "test" in found:
            test = np.flatnonzero(parts["test"])
            codes = self.earlier.encode({name: column.take(test) for name, column in values.items()})
            found[EARLIER_TEST] = Records.pack(codes, *(column[test] for column in tail))
        return found

    def _as_values(self, rows: pa.Table, values: dict[str, Values]) -> pa.Table:
        """The rows in types that do not depend on their file's, and that read back as they are."""
        config = self.encoder.config
        columns = {name: values[name] for name in id_columns(config) + self.logged}
        readers = {
            config.data.label: read_labels,
            config.data.weight: read_weights,
            config.data.time: read_times,
        }
        return pa.table({name: read(config, rows) for name, read in readers.items() if name} | columns)

    def _count(self, part: str, records: Records, result: _Encoded) -> None:
        layout = self.encoder.layout
        if part == EARLIER_TEST:
            return
        if part != "train":
            counts = np.count_nonzero(records.codes == UNKNOWN, axis=0)
            result.unknown.update({field.name: int(counts[field.start]) for field in layout.fields})
            return
        result.labels += Labels.of(records.labels, records.weights)
        for large in layout.fields:
            if large.large:
                table_rows, counts = count_codes(records.codes[:, large.slots], large.size)
                result.occurrences.setdefault(large.index, KeyedSums()).add(table_rows, counts[:, None])


def _write_shards(
    folder: str, spills: dict[str, list[Spill]], dealings: dict[str, Dealing], item: tuple[str, range]
) -> list[Block]:
    part, shards = item
    contents = read_spills(spills[part], shards)
    return [
        block
        for shard in shards
        for block in write_shard(f"{folder}/{part}/{shard:05}.parquet", next(contents), dealings[part])
    ]
