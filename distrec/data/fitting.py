"""The passes that fit the encoder: on training rows, on top of an earlier run's, or on entities."""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from distrec import storage
from distrec.config import Config
from distrec.data.directory import Directory
from distrec.data.handover import Earlier, History
from distrec.data.passes import RowSample, fit_piece, tally_piece
from distrec.data.reading import batch_rows
from distrec.data.sources import id_columns
from distrec.data.split import LEARNT_SOURCES
from distrec.data.survey import Survey
from distrec.data.tallies import Folding, FoldSums, RecordPlan
from distrec.errors import InputError
from distrec.features.arrow_files import read_arrow
from distrec.features.drift import Means, Shares, means_of, shares_of
from distrec.features.encoder import Encoder, load_encoder
from distrec.features.fitting import Statistics, all_fillers, with_crosses
from distrec.features.growth import Usage, cross_origins, field_origins, grown_vocabulary
from distrec.features.lists import Fillers
from distrec.features.values import SideTable, read_values
from distrec.hashing import random_bits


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
    """Earlier runs' uses of each row of the large tables."""
    means: Means = field(default_factory=dict)
    carried_means: Means = field(default_factory=dict)


def fit_on_rows(survey: Survey, side_tables: dict[str, SideTable], earlier: Earlier | None) -> Fitted:
    config = survey.config
    before = load_encoder(config, f"{earlier.model}/encoder", side_tables) if earlier else None
    (statistics, carried, cut), sample = _gather(survey, side_tables, before.fillers if before else {})
    if (fillers := all_fillers([statistics, carried], before)) != statistics.fillers:
        (statistics, carried, cut), sample = _gather(survey, side_tables, fillers)
    history = History.load(earlier.handover) if earlier else History({}, {})
    codings = before.codings if before else {}
    shares = shares_of(statistics, codings) if statistics.rows else {}
    means, carried_means = means_of(statistics, codings), means_of(carried, codings)
    statistics.merge(carried)

    vocabularies, usage = {}, {}
    for name, counts in statistics.counts.items():
        if earlier and before:
            own = history.usage[str(before.layout.named(name).index)]
            run, forget_after = earlier.lineage.runs + 1, config.train.forget_after
            vocabularies[name], usage[name] = grown_vocabulary(
                counts, cut.counts[name], before.codings[name], own, run, forget_after
            )
        else:
            vocabularies[name], totals = counts.vocabulary()
            usage[name] = Usage(totals, np.broadcast_to(np.int32(1), len(totals)))
    rows, fold_sums = statistics.rows + (earlier.lineage.rows if earlier else 0), None
    encoder = statistics.encoder(side_tables, vocabularies, before)
    encoder = with_crosses(encoder, rows, sample.values, sample.labels, before)
    if config.crosses == "auto" and not earlier:
        names = [field.name for field in encoder.layout.features("cross")]
        survey.progress.note(f"Crosses chosen: {', '.join(names) or 'none'}.")
    if config.model.track_records and id_columns(config):
        plan = RecordPlan.of(
            encoder, rows, sample.values, sample.labels, Folding.of(config, sample.times), before
        )
        tallies = survey.run(
            "Tallying labels", partial(tally_piece, plan, survey.split), survey.learnt_pieces
        )
        encoder, fold_sums = plan.add_up(encoder, tallies, before)
    by_index = {str(encoder.layout.named(name).index): own for name, own in usage.items()}
    fitted = Fitted(encoder, fold_sums, shares, by_index, means=means, carried_means=carried_means)
    return _following(fitted, before, history) if before else fitted


def keep_earlier(config: Config, side_tables: dict[str, SideTable], earlier: Earlier) -> Fitted:
    """For a warm start that takes no steps."""
    paths = {side: f"{earlier.model}/encoder/{side}.arrow" for side in side_tables}
    stored = {side: SideTable(read_arrow(path)) for side, path in paths.items() if storage.exists(path)}
    encoder = load_encoder(config, f"{earlier.model}/encoder", side_tables | stored)
    return Fitted(
        encoder, origins={it.index: np.arange(it.size, dtype=np.int32) for it in encoder.layout.fields}
    )


def fit_on_entities(
    config: Config, directory: Directory, side_tables: dict[str, SideTable], earlier: Encoder | None = None
) -> Encoder:
    """Ranking encodes each user and item once, so each counts once in the vocabularies and buckets."""
    if not directory.pairs["train"]:
        needs = "both IDs" + f", and {config.data.label!r} above zero" * bool(config.data.label)
        raise InputError(f"No training row is an interaction, which needs {needs}, and a weight above zero.")
    statistics = _gather_entities(config, directory, side_tables, earlier.fillers if earlier else {})
    if (fillers := all_fillers([statistics], earlier)) != statistics.fillers:
        statistics = _gather_entities(config, directory, side_tables, fillers)
    return statistics.encoder(side_tables, earlier=earlier)


def _gather_entities(
    config: Config, directory: Directory, side_tables: dict[str, SideTable], fillers: Fillers
) -> Statistics:
    statistics, size = Statistics(config, fillers), batch_rows(config)
    for side, entity in config.entities.items():
        catalogue = directory.catalogue(side)
        for start in range(0, catalogue.trained, size):
            rows = catalogue.rows.slice(start, min(size, catalogue.trained - start))
            values = read_values(config, side_tables, rows, entity.features)
            lots = random_bits(values[entity.id], "sample")
            statistics.add({name: values[name] for name in entity.features}, lots)
    return statistics


def _gather(
    survey: Survey, side_tables: dict[str, SideTable], fillers: Fillers
) -> tuple[list[Statistics], RowSample]:
    """The statistics of the new training rows, the carried ones and the cut ones; and a sample."""
    config, pieces = survey.config, survey.learnt_pieces
    statistics, samples = {source: Statistics(config, fillers) for source in (*LEARNT_SOURCES, "cut")}, []
    task = partial(fit_piece, side_tables, fillers, survey.split, survey.learnt_rows)
    for (source, _), (own, cut, sample) in zip(
        pieces, survey.run("Fitting features", task, pieces), strict=True
    ):
        statistics[source].merge(own)
        statistics["cut"].merge(cut)
        samples.append(sample)
    if not len((sample := RowSample.joined(samples)).labels):
        raise InputError(f"No rows are left to train on with data.holdout: {config.data.holdout}.")
    return list(statistics.values()), sample


def _following(fitted: Fitted, before: Encoder, history: History) -> Fitted:
    encoder = replace(fitted.encoder, layout=fitted.encoder.layout.following(before.layout))
    origins, occurrences = {}, {}
    for now, then in zip(encoder.layout.fields, before.layout.fields, strict=True):
        uses = history.occurrences.get(str(now.index), np.ones(then.size, np.float32))
        own = origins[now.index] = (
            cross_origins(before, encoder, now.parents, now.size, uses > 0)
            if now.kind == "cross"
            else field_origins(before, encoder, now)
        )
        if now.large:
            occurrences[now.index] = uses[own.clip(min=0)] * (own > 0)
    return replace(fitted, encoder=encoder, origins=origins, occurrences=occurrences)
