"""Choosing a model's counters and calendar fields, on a sample of the training rows."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from distrec.config.schema import id_columns
from distrec.errors import InputError
from distrec.features.counters import CALENDAR, WIDTH, CounterScale, key_values
from distrec.features.crosses import most_telling
from distrec.features.encoder import Encoder
from distrec.features.keys import MISSING
from distrec.features.labels import LabelStats
from distrec.features.layout import NewField
from distrec.features.parsing.times import EARLIEST, LATEST
from distrec.prepare.scan import RowSample
from distrec.prepare.target_encoding import scoring_contexts

# Users are counted with up to this many item features, each of so many values that a user meets them again.
MAX_ITEM_FEATURES, MIN_VALUES, MAX_VALUES = 2, 3, 500
# An hour or a weekday is learnt only from a log that has it twice. Once, it would stand for a trend.
MIN_CYCLES = 2
PRIOR_ROWS = 100


def with_counters(encoder: Encoder, sample: RowSample, earlier: Encoder | None) -> Encoder:
    """A warm start keeps those of the `earlier` encoder."""
    config, layout = encoder.config, encoder.layout
    if earlier:
        kept = [field for field in earlier.layout.fields if field.kind in ("counter", "calendar")]
        added = [
            NewField(
                field.name, field.side, field.kind, field.size, field.width, earlier.layout.parents(field)
            )
            for field in kept
        ]
        scales = {field.name: earlier.transforms[field.name] for field in kept if field.kind == "counter"}
        return replace(encoder, layout=layout.extended(added), transforms=encoder.transforms | scales)
    if not (config.data.time and config.counters.keys):
        return encoder
    if not EARLIEST <= np.median(sample.times) < LATEST:
        if config.counters.keys != "auto":
            raise InputError(f"counters.keys needs dates and times, but {config.data.time!r} only counts up.")
        return encoder
    if not (
        keys := _chosen_keys(encoder, sample) if config.counters.keys == "auto" else config.counters.keys
    ):
        return encoder
    # The user leads wherever it is a part, then the item: see `CounterEncoder.groups`.
    by_key = [
        sorted(map(layout.named, set(key)), key=lambda field: (field.kind != "id", field.index))
        for key in keys
    ]
    added = [
        NewField(
            f"counter of {' x '.join(field.name for field in parents)}",
            parents[0].side,
            "counter",
            2,
            WIDTH,
            parents,
        )
        for parents in by_key
    ]
    added.append(NewField("counter of all rows", "context", "counter", 2, WIDTH))
    scales = dict.fromkeys((field.name for field in added), _scale(encoder, sample))
    span = np.diff(np.quantile(sample.times, [0.001, 0.999]))[0]
    for name, (seconds, count) in CALENDAR.items():
        if span >= MIN_CYCLES * seconds * count:
            added.append(NewField(f"{name} of {config.data.time}", "context", "calendar", count + 1))
    return replace(encoder, layout=layout.extended(added), transforms=encoder.transforms | scales)


def _chosen_keys(encoder: Encoder, sample: RowSample) -> list[list[str]]:
    """Each ID, their pair, each with the most telling context, and the user with telling item features."""
    config, ids = encoder.config, id_columns(encoder.config)
    keys = [[name] for name in ids] + [ids] * (len(ids) == 2)

    contexts = [
        name for name, field in scoring_contexts(encoder, sample.values).items() if field.kind == "category"
    ]
    if context := most_telling(_codes(encoder, sample, contexts), sample.labels):
        keys += [[name, context] for name in ids]
    fields = encoder.layout.given("item") if config.user.id else []
    candidates = _codes(
        encoder,
        sample,
        (
            field.name
            for field in fields
            if field.name in sample.values and MIN_VALUES < field.size <= MAX_VALUES
        ),
    )
    for _ in range(MAX_ITEM_FEATURES):
        if feature := most_telling(candidates, sample.labels):
            keys.append([config.user.id, feature])
            del candidates[feature]
    return keys


def _scale(encoder: Encoder, sample: RowSample) -> CounterScale:
    config, labels = encoder.config, sample.labels
    weights = np.where(labels == 0, 1 / config.data.logged_negatives.get("train", 1), 1) * sample.weights
    stats = LabelStats.of(labels, weights if weights.any() else np.ones(len(labels)))
    # A log that is down-sampled by weights gives its clicks the weight of one row.
    good = sample.weights[(labels >= stats.mean) & (sample.weights > 0)]
    usual = float(np.median(good)) if len(good) else 1.0

    contexts = {field.name: field for field in encoder.layout.given("context") if field.size <= MAX_VALUES}
    context = most_telling(_codes(encoder, sample, contexts.keys() & sample.values.keys()), labels) or ""
    keys = (
        key_values(encoder, contexts[context], sample.values[context])
        if context
        else np.full(len(labels), MISSING)
    )
    values, places = np.unique(keys, return_inverse=True)
    surplus, weight = (np.bincount(places, weights / usual * column) for column in (labels - stats.mean, 1))
    means = np.where(values == MISSING, 0, surplus / (weight + PRIOR_ROWS)) + stats.mean
    clicks = config.rules.binary_labels and 0 < stats.mean < 1
    return CounterScale(stats.mean, stats.deviation or 1.0, clicks, usual, context, values, means)


def _codes(encoder: Encoder, sample: RowSample, names: Iterable[str]) -> dict[str, np.ndarray]:
    return {name: encoder.transforms[name].codes(sample.values[name]) for name in sorted(names)}
