"""From a sample of the training rows to the whole run: its tables, its size, its settings and its memory."""

from dataclasses import dataclass, replace

import numpy as np

from distrec.config import Config
from distrec.errors import InputError
from distrec.features.encoder import Encoder
from distrec.features.fitting import Statistics, all_fillers, with_crosses
from distrec.features.layout import UNKNOWN, Field, Layout, NewField
from distrec.features.lists import LIST_KINDS, Fillers, members
from distrec.features.values import SideTable
from distrec.hashing import random_bits
from distrec.inspection.cells import distinct_keys
from distrec.inspection.check.dry_run import SampledPart
from distrec.shards.prepared import Size

CROSS_SAMPLE = 100_000


@dataclass(frozen=True)
class SizeEstimate:
    distinct: dict[str, int]
    """The values of each ID, category and list in all the training rows."""
    layout: Layout
    size: Size
    shown: list[Field]
    """The fields that the model reads."""
    tables: set[str]
    """The names of those that have a table."""

    @classmethod
    def of(
        cls,
        config: Config,
        rows: SampledPart,
        side_tables: dict[str, SideTable],
        parent: Encoder | None,
        learns: bool,
    ) -> "SizeEstimate":
        """In a warm start, the tables of `parent` grow, if the run `learns`."""
        ranking = config.task == "ranking"
        rows = rows.interactions(config) if ranking and len(rows) else rows
        if not len(rows):
            needs = ": an interaction needs both IDs, and a label and a weight above zero" if ranking else ""
            raise InputError(f"No rows are left to train on with data.holdout: {config.data.holdout}{needs}.")
        share = len(rows) / rows.total
        statistics = _statistics(config, rows, parent.fillers if parent else {}, ranking)
        if (fillers := all_fillers([statistics], parent)) != statistics.fillers:
            statistics = _statistics(config, rows, fillers, ranking)
        encoder, distinct, fields, features = statistics.encoder(side_tables), {}, [], config.features
        for field in encoder.layout.fields:
            size, keys = field.size, rows.values[field.name]
            if counted := statistics.counts.get(field.name):
                if field.kind in LIST_KINDS:
                    keys = members(keys, features[field.name], fillers.get(field.name, ()))[1]
                keys, counts = distinct_keys(keys)
                distinct[field.name] = _estimate_distinct(counts, share)
                if parent:
                    new = counts[parent.transforms[field.name].codes(keys) == UNKNOWN]
                    added = _estimate_distinct(new[new >= share * counted.min_count], share) * learns
                    size = min(parent.layout.named(field.name).size + added, counted.max_size)
                elif share < 1:
                    most = min(distinct[field.name], int(counts.sum() / share / counted.min_count))
                    size = max(size, min(most + 1, counted.max_size))
            fields.append(NewField(field.name, field.side, field.kind, size, field.width))
        layout = Layout(()).extended(fields)
        if not ranking:
            plain = [field.name for field in layout.fields if field.kind in ("id", "category", "number")]
            stride = slice(None, None, 1 + len(rows) // CROSS_SAMPLE)
            sample = {name: rows.values[name][stride] for name in plain}
            encoder = replace(encoder, layout=layout)
            layout = with_crosses(encoder, rows.total, sample, rows.labels[stride], parent).layout
        table_rows = sum(field.size for field in layout.fields)
        users, items = (max(distinct.get(name, 0), 1) for name in config.id_fields.values())
        counted_size = (_size_of_pairs if ranking else _size_of_rows)(config, rows, users, items)
        shown = layout.features("user", "item") + layout.ids if ranking else layout.fields
        tables = {field.name for field in shown if not (field.is_vector or (ranking and field.kind == "id"))}
        shown = sorted(shown, key=lambda field: field.index)
        return cls(distinct, layout, replace(counted_size, table_rows=table_rows), shown, tables)


def _statistics(config: Config, rows: SampledPart, fillers: Fillers, by_entity: bool) -> Statistics:
    statistics, random_keys = Statistics(config, fillers), random_bits(np.arange(len(rows)), "sample")
    if by_entity:  # Each user and item counts once, by its last row.
        for entity in config.entities.values():
            once = len(rows) - 1 - np.unique(rows.values[entity.id][::-1], return_index=True)[1]
            values = {name: rows.values[name].take(once) for name in entity.features}
            statistics.add(values, random_keys[once])
    else:
        statistics.add(rows.values, random_keys)
    return statistics


def _estimate_distinct(counts: np.ndarray, share: float) -> int:
    """Chao and Lin's estimate: the more values a sample has only once, the more it has missed."""
    once, twice = (counts == 1).sum(), (counts == 2).sum()
    missed = once**2 / (2 * twice + once * share / (1 - share)) if once and share < 1 else 0
    return len(counts) + round(missed)


def _size_of_rows(config: Config, rows: SampledPart, users: int, items: int) -> Size:
    dropped = (1 - config.data.keep_negatives) * (rows.labels == 0).mean()
    return Size(max(round(rows.total * (1 - dropped)), 1), users, items, 0, 0)


def _size_of_pairs(config: Config, rows: SampledPart, users: int, items: int) -> Size:
    share, ids = len(rows) / rows.total, [rows.values[name] for name in config.id_fields.values()]
    _, firsts, repeats = np.unique(random_bits(ids[0]).view(np.int64) + ids[1], True, return_counts=True)
    degrees = [distinct_keys(keys[firsts])[1] for keys in ids]
    crowding = [1 + float(counts @ (counts - 1) / counts.sum()) / share for counts in degrees]
    return Size(_estimate_distinct(repeats, share), users, items, crowding[0], crowding[1])
