"""The passes that fit the encoder: on training rows, on top of a parent run's, or on entities."""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pyarrow as pa

from distrec import storage
from distrec.artifacts.encoder import load_encoder, read_arrow
from distrec.artifacts.warm_start import ParentRun, VocabCounts
from distrec.config import Config
from distrec.config.schema import id_columns, input_columns, target_columns
from distrec.errors import InputError
from distrec.features.counters import CounterEncoder
from distrec.features.drift import Means, Shares, means_of, shares_of
from distrec.features.encoder import Encoder
from distrec.features.fitting import Statistics, all_fillers, with_crosses
from distrec.features.lists import Fillers, first_members
from distrec.features.remap import Usage, cross_origins, field_origins, grown_vocabulary
from distrec.features.values import SideTable, read_values
from distrec.hashing import random_bits, random_shares
from distrec.prepare.counters.keys import with_counters
from distrec.prepare.scan import SAMPLE_ROWS, InputScan, PartChunk, RowSample
from distrec.prepare.split import LEARNT_SOURCES, Split
from distrec.prepare.target_encoding import FoldSums, FoldTally, KFold, TargetEncodingPlan
from distrec.readers.chunks import batch_rows, map_chunk
from distrec.readers.targets import read_labels, read_times, read_weights
from distrec.shards.interactions import InteractionData


@dataclass(frozen=True)
class Fitted:
    encoder: Encoder
    fold_sums: FoldSums | None = None
    shares: Shares = field(default_factory=dict)
    usage: dict[str, Usage] = field(default_factory=dict)
    """By the field's index."""
    origins: dict[int, np.ndarray] = field(default_factory=dict)
    """In a warm start, for every field."""
    occurrences: dict[int, np.ndarray] = field(default_factory=dict)
    """How often the runs before this one used each row of the large tables."""
    means: Means = field(default_factory=dict)
    carried_means: Means = field(default_factory=dict)


def fit_on_rows(scan: InputScan, side_tables: dict[str, SideTable], parent: ParentRun | None) -> Fitted:
    config = scan.config
    before = load_encoder(config, parent.model.encoder, side_tables) if parent else None
    (statistics, carried, cut), sample = _gather(scan, side_tables, before.fillers if before else {})
    if (fillers := all_fillers([statistics, carried], before)) != statistics.fillers:
        (statistics, carried, cut), sample = _gather(scan, side_tables, fillers)
    old_counts = VocabCounts.load(parent.handover) if parent else VocabCounts({}, {})
    transforms = before.transforms if before else {}
    shares = shares_of(statistics, transforms) if statistics.rows else {}
    means, carried_means = means_of(statistics, transforms), means_of(carried, transforms)
    statistics.merge(carried)

    vocabularies, usage = {}, {}
    for name, counts in statistics.counts.items():
        if parent and before:
            old_usage = old_counts.usage[str(before.layout.named(name).index)]
            run, forget_after = parent.chain.runs + 1, config.train.forget_after
            vocabularies[name], usage[name] = grown_vocabulary(
                counts, cut.counts[name], before.transforms[name], old_usage, run, forget_after
            )
        else:
            vocabularies[name], totals = counts.vocabulary()
            usage[name] = Usage(totals, np.broadcast_to(np.int32(1), len(totals)))
    rows, fold_sums = statistics.rows + (parent.chain.rows if parent else 0), None
    encoder = statistics.encoder(side_tables, vocabularies, before)
    encoder = with_crosses(encoder, rows, sample.values, sample.labels, before)
    if config.crosses == "auto" and not parent:
        names = [field.name for field in encoder.layout.features("cross")]
        scan.progress.note(f"Crosses chosen: {', '.join(names) or 'none'}.")
    encoder = with_counters(encoder, sample, before)
    if (counters := CounterEncoder.of(encoder)) and not parent:
        names = [field.name.removeprefix("counter of ") for field in counters.fields]
        scan.progress.note(f"Counters: {', '.join(names)}.")
    if config.model.track_records and id_columns(config) and not counters:  # Counters say the same, and more.
        k_fold = KFold.of(config, sample.times)
        plan = TargetEncodingPlan.of(encoder, rows, sample.values, sample.labels, k_fold, before)
        tallies = scan.run("Tallying labels", partial(_tally_chunk, plan, scan.split), scan.learnt_chunks)
        encoder, fold_sums = plan.merge_tallies(encoder, tallies, before)
    by_index = {str(encoder.layout.named(name).index): usage[name] for name in usage}
    fitted = Fitted(encoder, fold_sums, shares, by_index, means=means, carried_means=carried_means)
    return _following(fitted, before, old_counts) if before else fitted


def keep_parent_encoder(config: Config, side_tables: dict[str, SideTable], parent: ParentRun) -> Fitted:
    """For a warm start that takes no steps."""
    paths = {side: parent.model.encoder.side_table(side) for side in side_tables}
    stored = {side: SideTable(read_arrow(path)) for side, path in paths.items() if storage.exists(path)}
    encoder = load_encoder(config, parent.model.encoder, side_tables | stored)
    origins = {field.index: np.arange(field.size, dtype=np.int32) for field in encoder.layout.fields}
    return Fitted(encoder, origins=origins)


def fit_on_entities(
    config: Config,
    interactions: InteractionData,
    side_tables: dict[str, SideTable],
    parent: Encoder | None = None,
) -> Encoder:
    """Ranking encodes each user and item once, so each counts once in the vocabularies and buckets."""
    if not interactions.pairs["train"]:
        needs = f"both IDs, and {config.data.label!r} above zero" if config.data.label else "both IDs"
        raise InputError(f"No training row is an interaction, which needs {needs}, and a weight above zero.")
    statistics = _gather_entities(config, interactions, side_tables, parent.fillers if parent else {})
    if (fillers := all_fillers([statistics], parent)) != statistics.fillers:
        statistics = _gather_entities(config, interactions, side_tables, fillers)
    return statistics.encoder(side_tables, earlier=parent)


def _gather_entities(
    config: Config, interactions: InteractionData, side_tables: dict[str, SideTable], fillers: Fillers
) -> Statistics:
    statistics, size = Statistics(config, fillers), batch_rows(config)
    for side, entity in config.entities.items():
        catalogue = interactions.catalogue(side)
        for start in range(0, catalogue.trained, size):
            rows = catalogue.rows.slice(start, min(size, catalogue.trained - start))
            values = read_values(config, side_tables, rows, entity.features)
            random_keys = random_bits(values[entity.id], "sample")
            statistics.add({name: values[name] for name in entity.features}, random_keys)
    return statistics


def _gather(
    scan: InputScan, side_tables: dict[str, SideTable], fillers: Fillers
) -> tuple[list[Statistics], RowSample]:
    """The statistics of the new training rows, the carried ones and the cut ones; and a sample."""
    config, chunks = scan.config, scan.learnt_chunks
    statistics, samples = {source: Statistics(config, fillers) for source in (*LEARNT_SOURCES, "cut")}, []
    task = partial(_fit_chunk, side_tables, fillers, scan.split, scan.learnt_rows)
    results = scan.run("Fitting features", task, chunks)
    for (source, _), (learnt, cut, sample) in zip(chunks, results, strict=True):
        statistics[source].merge(learnt)
        statistics["cut"].merge(cut)
        samples.append(sample)
    if not len((sample := RowSample.joined(samples)).labels):
        raise InputError(f"No rows are left to train on with data.holdout: {config.data.holdout}.")
    return list(statistics.values()), sample


def _following(fitted: Fitted, before: Encoder, old_counts: VocabCounts) -> Fitted:
    encoder = replace(fitted.encoder, layout=fitted.encoder.layout.following(before.layout))
    origins, occurrences = {}, {}
    for new, old in zip(encoder.layout.fields, before.layout.fields, strict=True):
        uses = old_counts.occurrences.get(str(new.index), np.ones(old.size, np.float32))
        if new.kind == "cross":
            old_rows = cross_origins(before, encoder, new.parents, new.size, uses > 0)
        else:
            old_rows = field_origins(before, encoder, new)
        origins[new.index] = old_rows
        if new.large:
            occurrences[new.index] = uses[old_rows.clip(min=0)] * (old_rows > 0)
    return replace(fitted, encoder=encoder, origins=origins, occurrences=occurrences)


def _fit_chunk(
    side_tables: dict[str, SideTable], fillers: Fillers, split: Split, train_rows: int, item: PartChunk
) -> tuple[Statistics, Statistics, RowSample]:
    """Second pass: gather the encoder's statistics, from training rows alone.

    Those of the cut rows only say what is not to be forgotten.
    """
    (source, chunk), config, statistics = item, split.config, Statistics(split.config, fillers)
    cut = Statistics(config, fillers)
    candidates = config.features if config.crosses == "auto" else config.context.features
    counted = config.item.features if config.data.time and config.counters.keys == "auto" else {}
    scalars = [
        name for name, feature in (candidates | counted).items() if feature.kind in ("category", "number")
    ]
    sets = {name: feature for name, feature in counted.items() if feature.kind == "set"}
    sampled, share = id_columns(config) + scalars, SAMPLE_ROWS / train_rows

    def fit(rows: pa.Table, numbers: np.ndarray) -> RowSample:
        if config.train.forget_after:
            held_out = ~split.parts_from(source, rows, numbers)["train"]
            values = read_values(config, side_tables, rows.filter(held_out))
            cut.add(values, numbers[held_out].view(np.uint64))
        rows, numbers = _training_rows(split, source, rows, numbers)
        values = read_values(config, side_tables, rows)
        statistics.add(values, random_bits(numbers, "sample"))
        chosen = np.flatnonzero(random_shares(numbers, "choice") < share)
        times = read_times(config, rows)[chosen] if config.data.time else np.zeros(len(chosen))
        columns = {name: values[name][chosen] for name in sampled}
        columns |= {
            name: first_members(values[name].take(chosen), sets[name], fillers.get(name, ())) for name in sets
        }
        return RowSample(
            columns, read_labels(config, rows)[chosen], read_weights(config, rows)[chosen], times
        )

    columns = input_columns(config) + target_columns(config) + split.columns_from(source)
    return statistics, cut, RowSample.joined(list(map_chunk(fit, chunk, columns, config)))


def _tally_chunk(plan: TargetEncodingPlan, split: Split, item: PartChunk) -> FoldTally:
    """Third pass, for the target encodings: add up the training labels. It reads only a few columns."""
    (source, chunk), config = item, split.config
    columns = plan.columns + target_columns(config) + split.columns_from(source)
    tally = FoldTally()
    for rows, _ in map_chunk(partial(_training_rows, split, source), chunk, columns, config):
        plan.tally(rows, tally)
    for cells in tally.cells.values():
        cells.compact()
    return tally


def _training_rows(
    split: Split, source: str, rows: pa.Table, numbers: np.ndarray
) -> tuple[pa.Table, np.ndarray]:
    training = split.parts_from(source, rows, numbers)["train"]
    return (rows, numbers) if training.all() else (rows.filter(training), numbers[training])
