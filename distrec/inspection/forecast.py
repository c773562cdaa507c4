"""From a sample of the training rows to the whole run: its tables, its size, its settings and its memory."""

from dataclasses import dataclass, replace

import numpy as np

from distrec.config import Config
from distrec.data.prepared import Size
from distrec.errors import InputError
from distrec.features.encoder import Encoder
from distrec.features.fitting import Statistics, all_fillers, with_crosses
from distrec.features.layout import UNKNOWN, Layout, NewField
from distrec.features.lists import LIST_KINDS, Fillers, members
from distrec.features.values import SideTable
from distrec.hashing import random_bits
from distrec.inspection.cell_keys import distinct_keys
from distrec.inspection.rehearsal import Part

CROSS_SAMPLE = 100_000


@dataclass(frozen=True)
class Forecast:
    distinct: dict[str, int]
    """The values of each ID, category and list in all the training rows."""
    layout: Layout
    size: Size

    @classmethod
    def of(
        cls,
        config: Config,
        rows: Part,
        side_tables: dict[str, SideTable],
        before: Encoder | None,
        learns: bool,
    ) -> "Forecast":
        """In a warm start, the tables of `before` grow, if the run `learns`."""
        ranking = config.task == "ranking"
        rows = rows.interactions(config) if ranking and len(rows) else rows
        if not len(rows):
            needs = ": an interaction needs both IDs, and a label and a weight above zero" * ranking
            raise InputError(f"No rows are left to train on with data.holdout: {config.data.holdout}{needs}.")
        share = len(rows) / rows.total
        statistics = _statistics(config, rows, before.fillers if before else {})
        if (fillers := all_fillers([statistics], before)) != statistics.fillers:
            statistics = _statistics(config, rows, fillers)
        encoder, distinct, fields, features = statistics.encoder(side_tables), {}, [], config.features
        for field in encoder.layout.fields:
            size, own = field.size, rows.values[field.name]
            if counted := statistics.counts.get(field.name):
                keys = (
                    members(own, features[field.name], fillers.get(field.name, ()))[1]
                    if field.kind in LIST_KINDS
                    else own
                )
                keys, counts = distinct_keys(keys)
                distinct[field.name] = estimate_distinct(counts, share)
                if before:
                    new = counts[before.codings[field.name].codes(keys) == UNKNOWN]
                    added = estimate_distinct(new[new >= share * counted.min_count], share) * learns
                    size = min(before.layout.named(field.name).size + added, counted.max_size)
                elif share < 1:
                    most = min(distinct[field.name], int(counts.sum() / share / counted.min_count))
                    size = max(size, min(most + 1, counted.max_size))
            fields.append(NewField(field.name, field.side, field.kind, size, field.width))
        layout = Layout(()).extended(fields)
        if not ranking:
            plain = [it.name for it in layout.fields if it.kind in ("id", "category", "number")]
            some = slice(None, None, 1 + len(rows) // CROSS_SAMPLE)
            sample = {name: rows.values[name][some] for name in plain}
            layout = with_crosses(
                replace(encoder, layout=layout), rows.total, sample, rows.labels[some], before
            ).layout
        table_rows = sum(field.size for field in layout.fields)
        return cls(distinct, layout, replace(_size(config, rows, distinct), table_rows=table_rows))


def _statistics(config: Config, rows: Part, fillers: Fillers) -> Statistics:
    statistics, lots = Statistics(config, fillers), random_bits(np.arange(len(rows)), "sample")
    if config.task == "ranking":  # It counts each user and item once, by its last row.
        for entity in config.entities.values():
            once = len(rows) - 1 - np.unique(rows.values[entity.id][::-1], return_index=True)[1]
            statistics.add({name: rows.values[name].take(once) for name in entity.features}, lots[once])
    else:
        statistics.add(rows.values, lots)
    return statistics


def estimate_distinct(counts: np.ndarray, share: float) -> int:
    """Chao and Lin's estimate: the more values a sample has only once, the more it has missed."""
    once, twice = (counts == 1).sum(), (counts == 2).sum()
    missed = once**2 / (2 * twice + once * share / (1 - share)) if once and share < 1 else 0
    return len(counts) + round(missed)


def _size(config: Config, rows: Part, distinct: dict[str, int]) -> Size:
    share, ids = len(rows) / rows.total, [rows.values[it] for it in config.id_fields.values()]
    users, items = (max(distinct.get(it, 0), 1) for it in config.id_fields.values())
    if config.task != "ranking":
        dropped = (1 - config.data.keep_negatives) * (rows.labels == 0).mean()
        return Size(max(round(rows.total * (1 - dropped)), 1), users, items, 0, 0)
    _, firsts, repeats = np.unique(random_bits(ids[0]).view(np.int64) + ids[1], True, return_counts=True)
    counts = [distinct_keys(keys[firsts])[1] for keys in ids]
    user_crowding, item_crowding = (1 + float(it @ (it - 1) / it.sum()) / share for it in counts)
    return Size(estimate_distinct(repeats, share), users, items, user_crowding, item_crowding)
