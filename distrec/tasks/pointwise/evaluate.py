"""The evaluator of rows: by scenario and slice, for a run's held-out shards, `evaluate` and `compare`."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from distrec.config import Config
from distrec.distributed import Workers
from distrec.evaluation.metrics import (
    ClickMetrics,
    Labelled,
    Metrics,
    MetricSums,
    RatingMetrics,
    Terms,
    log_losses,
)
from distrec.evaluation.requests import REQUEST_METRICS, WithRequests, request_metrics
from distrec.evaluation.scenarios import SCENARIOS, scenario_codes, with_gaps
from distrec.evaluation.significance import (
    GROUPS,
    MIN_GROUPS,
    Estimate,
    PairedSums,
    groups_of,
    ratios,
    without_each_group,
)
from distrec.features.counters import CounterEncoder
from distrec.features.keys import MISSING
from distrec.features.layout import UNKNOWN, Layout, NewField
from distrec.parallel import map_in_threads, usable_cores
from distrec.prepare.breakdown import Breakdown
from distrec.prepare.counters.passes import count_rows
from distrec.prepare.encode import live_part, write_shards
from distrec.prepare.scan import InputScan
from distrec.progress import Progress
from distrec.shards.rows import Block, EncodedRows, read_blocks
from distrec.tasks.pointwise.scorer import Scorer
from distrec.tasks.pointwise.trained import PointwiseModel

SLICES = ("new_user", "new_item", "known")
MAX_SHARDS_AHEAD = 6
# Coarser than the AUC's own bins, because each group has a copy. They only decide the interval's width.
_BINS, _LOGIT_LIMIT = 1 << 14, 16.0

Parts = Mapping[str, list[Block]]
Scored = tuple[EncodedRows, dict[str, np.ndarray]]
"""A shard's rows, and their scores by scenario."""


@dataclass(frozen=True)
class Evaluator:
    scorer: Scorer
    layout: Layout
    config: Config
    workers: Workers
    progress: Progress

    def of_part(
        self, parts: Parts, part: str, stage: str, only: Collection[str] = (), by: Breakdown | None = None
    ) -> dict[str, Metrics]:
        """The metrics of each scenario, of the rows whose user or item really is new, and of the other rows.

        `only` asks for some scenarios and nothing else. `live` is added wherever the part has it.
        """
        live = parts.get(live_part(part), [])
        self.progress.stage(stage, len(parts[part]) + len(live))
        metrics = self.of_shards(parts[part], only or (*SCENARIOS, *SLICES), by)
        for name, found in (self.of_shards(live, ["as_is"], by, len(parts[part])) if live else {}).items():
            metrics["live" if name == "as_is" else f"live {name}"] = found
        return {
            name: metrics[name] for name in sorted(metrics, key=lambda name: name not in (*SCENARIOS, "live"))
        }

    def of_shards(
        self, shards: list[Block], names: Collection[str], by: Breakdown | None = None, done: int = 0
    ) -> dict[str, Metrics]:
        """Of these scenarios and slices. Progress goes on from `done` shards."""
        sums = {name: _metrics_for(self.config) for name in (*names, *(by.names if by else ()))}

        def terms_of(scored: Scored) -> list[tuple[str, Terms]]:
            rows, scores = scored
            chosen = _slices(_new_ids(self.layout, rows.codes)) | (by.slices(rows) if by else {})
            return [(name, sums[name].terms(*sliced)) for name, sliced in _sliced(sums, scores, rows, chosen)]

        scenarios = [name for name in names if name in SCENARIOS]
        scored = self.scored(shards, partial(scenario_codes, self.layout, names=scenarios), scenarios)
        for number, terms in enumerate(map_in_threads(terms_of, scored, _threads()), 1):
            for name, (places, amounts) in terms:
                np.add.at(sums[name].sums, places, amounts)
            self.progress.reached(done + min(number * self.workers.count, len(shards)))
        for counted in sums.values():
            self.workers.all_reduce(torch.from_numpy(counted.sums))
        return {name: counted.compute() for name, counted in sums.items()}

    def scored(
        self,
        shards: list[Block],
        codes_of: Callable[[EncodedRows], Iterable[np.ndarray]],
        scenarios: Collection[str],
    ) -> Iterator[Scored]:
        """This worker's shards. `codes_of` gives the rows' codes in each scenario."""
        layout, workers = self.layout, self.workers
        # Sharded tables answer only when all workers ask, so they go in rounds and pad to the same length.
        rounds = [shards[at : at + workers.count] for at in range(0, len(shards), workers.count)]

        def read(round_: list[Block]) -> tuple[EncodedRows, list[np.ndarray]]:
            local = read_blocks(round_[workers.rank : workers.rank + 1])
            rows = local[0] if local else EncodedRows.padding(layout, 0)
            return rows, list(codes_of(rows.padded(layout, max(shard.rows for shard in round_))))

        for rows, by_scenario in map_in_threads(read, rounds, _threads()):
            scores = (self.scorer.score(codes)[: len(rows)] for codes in by_scenario)
            yield rows, dict(zip(scenarios, scores, strict=True))


def evaluator_of(model: PointwiseModel, config: Config, progress: Progress) -> Evaluator:
    return Evaluator(model.scorer, model.encoder.layout, config, Workers(), progress)


def evaluate_rows(model: PointwiseModel, scan: InputScan, by: str | None) -> dict[str, Metrics]:
    _note_negatives(scan)
    breakdown = Breakdown.of(scan, by) if by else None
    parts = _prepared(model, scan, by=breakdown)
    return evaluator_of(model, scan.config, scan.progress).of_part(parts, "test", "Scoring", by=breakdown)


def compare_rows(models: Sequence[PointwiseModel], scans: list[InputScan]) -> PairedSums:
    """Both models meet the same shards, from which they lose the same IDs and values."""
    config, progress, layouts = scans[0].config, scans[0].progress, [model.encoder.layout for model in models]
    _note_negatives(scans[0])
    shared, widest = _shared_layout(layouts), max(layout.width for layout in layouts)
    prepared = [_prepared(model, scan, widest) for model, scan in zip(models, scans, strict=True)]
    scenarios = {"test": list(SCENARIOS)}
    if any(live_part("test") in parts for parts in prepared):
        scenarios[live_part("test")] = ["live"]
    names = [name for listed in scenarios.values() for name in listed]
    sums = {name: [GroupedRows(config) for _ in models] for name in (*names, "new_user", "new_item")}
    for part, listed in scenarios.items():
        progress.stage("Scoring", len(prepared[0]["test"]))
        streams = [
            evaluator_of(model, config, progress).scored(
                parts.get(part, parts["test"]),
                partial(_without_shared, model.encoder.layout, shared, listed),
                listed,
            )
            for model, parts in zip(models, prepared, strict=True)
        ]
        for done, both in enumerate(zip(*streams, strict=True), 1):
            new_to_both = np.logical_and(*map(_new_ids, layouts, (rows.codes for rows, _ in both)))
            wanted = listed + (["new_user", "new_item"] if part == "test" else [])
            for place, (rows, scores) in enumerate(both):
                groups = groups_of(rows.owners, rows.random_keys)
                for name, sliced in _sliced(wanted, scores, rows, _slices(new_to_both)):
                    sums[name][place].add(*sliced, groups[_slices(new_to_both).get(name, slice(None))])
            progress.reached(done)
    return sums


class GroupedRows:
    """One run's AUC and log loss, or its RMSE; and its metrics within requests."""

    def __init__(self, config: Config) -> None:
        self.rows, self.finite = 0, True
        self._clicks, self._whole = config.task == "click", _metrics_for(config)
        self._weights, self._losses = np.zeros((2, GROUPS))
        self._histograms = np.zeros((2, GROUPS, _BINS if self._clicks else 0))
        self._requests = np.zeros((GROUPS, 1 + len(REQUEST_METRICS))) if config.data.request else None

    def add(self, scores: np.ndarray, rows: Labelled, groups: np.ndarray) -> None:
        self.rows += len(scores)
        self.finite &= bool(np.isfinite(scores).all())
        if not self.finite:
            return
        labels, weights = rows.labels, rows.weights
        self._whole.add(scores, rows._replace(users=np.full(len(scores), MISSING)))  # GAUC is not compared.
        losses = log_losses(scores, labels) if self._clicks else (scores - labels) ** 2
        self._weights += np.bincount(groups, weights, GROUPS)
        self._losses += np.bincount(groups, weights * losses, GROUPS)
        if self._clicks:
            bins = np.clip((scores / _LOGIT_LIMIT + 1) * (_BINS / 2), 0, _BINS - 1).astype(np.int64)
            np.add.at(self._histograms, (labels.astype(np.int64), groups, bins), weights)
        if self._requests is not None:
            firsts, metrics = request_metrics(scores, labels, rows.requests)
            np.add.at(self._requests, groups[firsts], np.column_stack([np.ones(len(firsts)), metrics]))

    def estimates(self) -> dict[str, Estimate]:
        metrics, groups = self._whole.compute() if self.finite else {}, np.count_nonzero(self._weights)
        losses = ratios(without_each_group(self._losses), without_each_group(self._weights))
        within = {}
        if self._requests is not None:
            (counts, *totals), with_requests = (
                without_each_group(self._requests).T,
                np.count_nonzero(self._requests[:, 0]),
            )
            for name, total in zip(REQUEST_METRICS, totals, strict=True):
                within[name] = Estimate(metrics.get(name), ratios(total, counts), int(with_requests))
        if not self._clicks:
            return within | {"rmse": Estimate(metrics.get("rmse"), np.sqrt(losses), int(groups))}
        used = self._histograms[:, :, self._histograms.any(axis=(0, 1))]
        skips, clicks = map(without_each_group, used)
        aucs = ratios((clicks * (skips.cumsum(1) - skips / 2)).sum(1), clicks.sum(1) * skips.sum(1))
        with_rarer_class = used.any(axis=2).sum(axis=1).min()
        # Pooled AUC rewards telling requests apart, which orders nothing. Beside theirs it is only shown.
        decides = not (within and within["request_auc"].groups >= MIN_GROUPS)
        return within | {
            "auc": Estimate(metrics.get("auc"), aucs, int(with_rarer_class), decides),
            "logloss": Estimate(metrics.get("logloss"), losses, int(groups)),
        }


def _prepared(model: PointwiseModel, scan: InputScan, widest: int = 0, by: Breakdown | None = None) -> Parts:
    encoder = replace(model.encoder, config=scan.config)
    counters = CounterEncoder.of(encoder)
    answers = count_rows(scan, counters, model.counter_files, learns=False) if counters else None
    return write_shards(scan, encoder, answers=answers, widest=widest, by=by).parts


def _metrics_for(config: Config) -> MetricSums:
    pooled = ClickMetrics() if config.task == "click" else RatingMetrics()
    return WithRequests(pooled) if config.data.request else pooled


def _threads() -> int:
    """They hide values before the model and count after it, so that a GPU need not wait for either."""
    return min(usable_cores() // 2, MAX_SHARDS_AHEAD) or 1


def _slices(new: np.ndarray) -> dict[str, np.ndarray]:
    return {"new_user": new[:, 0], "new_item": new[:, 1], "known": ~(new[:, 0] | new[:, 1])}


def _sliced(
    names: Iterable[str], scores: dict[str, np.ndarray], rows: EncodedRows, slices: dict[str, np.ndarray]
) -> Iterator[tuple[str, tuple[np.ndarray, Labelled]]]:
    """For each scenario or slice, its scores and its rows."""
    labelled = Labelled(
        rows.labels.astype(np.float64), rows.weights.astype(np.float64), rows.users, rows.requests
    )
    for name in names:
        chosen, scenario = (slices[name], "as_is") if name in slices else (slice(None), name)
        yield name, (scores[scenario][chosen], labelled.take(chosen))


def _new_ids(layout: Layout, codes: np.ndarray) -> np.ndarray:
    """Whether each row's user and its item are new, [rows, 2]. A side with no ID has no new ones."""
    ids, logged = layout.ids, layout.logged_ids
    return (codes[:, [field.start for field in ids]] == UNKNOWN) & [field in logged for field in ids]


def _note_negatives(scan: InputScan) -> None:
    if set(shares := scan.config.data.logged_negatives) - {"test"}:
        scan.progress.note(f"These rows are taken to have {shares.get('test', 1):.0%} of their negatives.")


def _shared_layout(layouts: list[Layout]) -> Layout:
    """One slot for each column that either run can lose, in the same order whichever run comes first."""
    losable = (layout.ids + layout.content for layout in layouts)
    listed = sorted([(field.name, field.side, field.kind) for field in fields] for fields in losable)
    kinds = {name: kind for fields in listed for name, _, kind in fields}
    return Layout(()).extended(
        NewField(name, "user", "id" if kind == "id" else "category", 2) for name, kind in kinds.items()
    )


def _without_shared(
    layout: Layout, shared: Layout, scenarios: list[str], rows: EncodedRows
) -> Iterator[np.ndarray]:
    """The codes in each scenario, with what the rows lose drawn on the shared layout."""
    known, kept = np.ones((len(rows), shared.width), np.int32), np.zeros(len(rows), bool)
    for name in scenarios:
        gaps = with_gaps(shared, known, rows.random_keys, *SCENARIOS.get(name, (0, 0))) == UNKNOWN
        lost = {field.name: gaps[:, field.start] for field in shared.fields}
        yield layout.hide(
            rows.codes, np.stack([lost.get(field.name, kept) for field in layout.fields], axis=1)
        )
