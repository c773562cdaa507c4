"""The evaluator of rows: by scenario and slice, for a run's held-out shards, `evaluate` and `compare`."""

from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import torch

from distrec.config import Config
from distrec.config.schema import input_columns, target_columns
from distrec.distributed import Workers
from distrec.evaluation.metrics import ClickMetrics, Metrics, MetricSums, RatingMetrics, Terms, log_losses
from distrec.evaluation.scenarios import SCENARIOS, scenario_codes, with_gaps
from distrec.evaluation.significance import (
    GROUPS,
    Estimate,
    PairedSums,
    groups_of,
    ratios,
    without_each_group,
)
from distrec.features.keys import MISSING
from distrec.features.layout import UNKNOWN, Layout, NewField
from distrec.features.values import read_values
from distrec.parallel import map_in_threads, usable_cores
from distrec.prepare.encode import write_shards
from distrec.prepare.scan import InputScan
from distrec.progress import Progress
from distrec.readers.chunks import map_chunk
from distrec.readers.targets import read_labels, read_weights
from distrec.shards.rows import Block, EncodedRows, random_keys_of, read_blocks
from distrec.tasks.pointwise.scorer import Scorer
from distrec.tasks.pointwise.trained import PointwiseModel

SLICES = ("new_user", "new_item", "known")
MAX_SHARDS_AHEAD = 6
# Coarser than the AUC's own bins, because each group has a copy. They only decide the interval's width.
_BINS, _LOGIT_LIMIT = 1 << 14, 16.0


def evaluate_shards(
    scorer: Scorer,
    layout: Layout,
    task: str,
    shards: list[Block],
    workers: Workers,
    progress: Progress,
    only: Collection[str] = (),
) -> dict[str, Metrics]:
    """The metrics of each scenario, of the rows whose user or item really is new, and of the other rows.

    `only` asks for some scenarios and nothing else. Progress is counted in shards.
    """
    scenarios, slices = only or SCENARIOS, () if only else SLICES
    metrics = {name: _metrics_for(task) for name in (*scenarios, *slices)}
    # Sharded tables answer only when all workers ask, so they go in rounds and pad to the same length.
    rounds = [shards[at : at + workers.count] for at in range(0, len(shards), workers.count)]

    def read(round_: list[Block]) -> tuple[EncodedRows, list[np.ndarray]]:
        local = read_blocks(round_[workers.rank : workers.rank + 1])
        rows = local[0] if local else EncodedRows.padding(layout, 0)
        padded = rows.padded(layout, max(shard.rows for shard in round_))
        return rows, list(scenario_codes(layout, padded, scenarios))

    def terms_of(scored: tuple[EncodedRows, list[np.ndarray]]) -> list[tuple[str, Terms]]:
        rows, scores = scored[0], dict(zip(scenarios, scored[1], strict=True))
        columns = rows.labels.astype(np.float64), rows.weights.astype(np.float64), rows.users
        by_name = _sliced(metrics, scores, _new_ids(layout, rows.codes), *columns)
        return [(name, metrics[name].terms(*sliced)) for name, sliced in by_name]

    # Threads hide values before the model and count after it, so that a GPU need not wait for either.
    threads = min(usable_cores() // 2, MAX_SHARDS_AHEAD) or 1
    scored = (
        (rows, [scorer.score(codes)[: len(rows)] for codes in by_scenario])
        for rows, by_scenario in map_in_threads(read, rounds, threads)
    )
    for number, terms in enumerate(map_in_threads(terms_of, scored, threads), 1):
        for name, (places, amounts) in terms:
            np.add.at(metrics[name].sums, places, amounts)
        progress.reached(min(number * workers.count, len(shards)))
    for counted in metrics.values():
        workers.all_reduce(torch.from_numpy(counted.sums))
    return {name: counted.compute() for name, counted in metrics.items()}


def evaluate_rows(model: PointwiseModel, scan: InputScan) -> dict[str, Metrics]:
    config, progress = model.config, scan.progress
    _share_of_negatives(config, progress)
    shards = write_shards(scan, model.encoder).parts["test"]
    progress.stage("Scoring", len(shards))
    return evaluate_shards(model.scorer, model.encoder.layout, config.task, shards, Workers(), progress)


class GroupedRows:
    """One run's AUC and log loss, or its RMSE."""

    def __init__(self, task: str) -> None:
        self.rows, self.finite = 0, True
        self._clicks, self._whole = task == "click", _metrics_for(task)
        self._weights, self._losses = np.zeros((2, GROUPS))
        self._histograms = np.zeros((2, GROUPS, _BINS if self._clicks else 0))

    def add(self, scores: np.ndarray, labels: np.ndarray, weights: np.ndarray, groups: np.ndarray) -> None:
        self.rows += len(scores)
        self.finite &= bool(np.isfinite(scores).all())
        if not self.finite:
            return
        self._whole.add(scores, labels, weights, np.full(len(scores), MISSING))  # GAUC is not compared.
        losses = log_losses(scores, labels) if self._clicks else (scores - labels) ** 2
        self._weights += np.bincount(groups, weights, GROUPS)
        self._losses += np.bincount(groups, weights * losses, GROUPS)
        if self._clicks:
            bins = np.clip((scores / _LOGIT_LIMIT + 1) * (_BINS / 2), 0, _BINS - 1).astype(np.int64)
            np.add.at(self._histograms, (labels.astype(np.int64), groups, bins), weights)

    def estimates(self) -> dict[str, Estimate]:
        metrics, groups = self._whole.compute() if self.finite else {}, np.count_nonzero(self._weights)
        losses = ratios(without_each_group(self._losses), without_each_group(self._weights))
        if not self._clicks:
            return {"rmse": Estimate(metrics.get("rmse"), np.sqrt(losses), int(groups))}
        used = self._histograms[:, :, self._histograms.any(axis=(0, 1))]
        skips, clicks = map(without_each_group, used)
        aucs = ratios((clicks * (skips.cumsum(1) - skips / 2)).sum(1), clicks.sum(1) * skips.sum(1))
        with_rarer_class = used.any(axis=2).sum(axis=1).min()
        return {
            "auc": Estimate(metrics.get("auc"), aucs, int(with_rarer_class)),
            "logloss": Estimate(metrics.get("logloss"), losses, int(groups)),
        }


def compare_rows(models: Sequence[PointwiseModel], scan: InputScan) -> PairedSums:
    config, layouts = models[0].config, [model.encoder.layout for model in models]
    both, progress, shared = scan.config, scan.progress, _shared_layout(layouts)
    negatives = _share_of_negatives(config, progress)
    names = (*SCENARIOS, "new_user", "new_item")
    slices = {name: [GroupedRows(config.task) for _ in models] for name in names}

    def add(rows: pa.Table, numbers: np.ndarray) -> int:
        labels, users = read_labels(config, rows), read_values(config, {}, rows, ())[config.id_fields["user"]]
        weights = read_weights(config, rows) / np.where(labels == 0, negatives, 1)
        groups, codes = groups_of(users, numbers), [model.encode(rows).inputs for model in models]
        hidden = _hidden_by_scenario(shared, numbers)
        new_to_both = np.logical_and(*map(_new_ids, layouts, codes))
        for place, model in enumerate(models):
            scores = {name: _score_without(model, codes[place], lost) for name, lost in hidden.items()}
            for name, sliced in _sliced(slices, scores, new_to_both, labels, weights, groups):
                slices[name][place].add(*sliced)
        return int(numbers[-1]) + 1

    progress.stage("Scoring", scan.rows["test"])
    columns = input_columns(both) + target_columns(config)
    for _, chunk in scan.chunks:
        for done in map_chunk(add, chunk, columns, both):
            progress.reached(done)
    return slices


def _metrics_for(task: str) -> MetricSums:
    return ClickMetrics() if task == "click" else RatingMetrics()


def _sliced(
    names: Iterable[str], scores: dict[str, np.ndarray], new: np.ndarray, *columns: np.ndarray
) -> Iterator[tuple[str, list[np.ndarray]]]:
    """For each scenario or slice, its scores and its rows of the columns."""
    rows_of = {"new_user": new[:, 0], "new_item": new[:, 1], "known": ~new.any(axis=1)}
    for name in names:
        rows, scenario = (rows_of[name], "as_is") if name in SLICES else (slice(None), name)
        yield name, [column[rows] for column in (scores[scenario], *columns)]


def _new_ids(layout: Layout, codes: np.ndarray) -> np.ndarray:
    """Whether each row's user and its item are new, [rows, 2]. A side with no ID has no new ones."""
    ids, logged = layout.ids, layout.logged_ids
    return (codes[:, [field.start for field in ids]] == UNKNOWN) & [field in logged for field in ids]


def _share_of_negatives(config: Config, progress: Progress) -> float:
    share = config.data.logged_negatives.get("test", 1)
    if set(config.data.logged_negatives) - {"test"}:
        progress.note(f"These rows are taken to have {share:.0%} of their negatives.")
    return share


def _shared_layout(layouts: list[Layout]) -> Layout:
    """One slot for each column that either run can lose, in the same order whichever run comes first."""
    losable = (layout.ids + layout.content for layout in layouts)
    listed = sorted([(field.name, field.side, field.kind) for field in fields] for fields in losable)
    kinds = {name: kind for fields in listed for name, _, kind in fields}
    return Layout(()).extended(
        NewField(name, "user", "id" if kind == "id" else "category", 2) for name, kind in kinds.items()
    )


def _hidden_by_scenario(shared: Layout, numbers: np.ndarray) -> dict[str, dict[str, np.ndarray]]:
    """By scenario and column, the rows that lose it. The random keys are those that `evaluate` draws."""
    known, random_keys = np.ones((len(numbers), shared.width), np.int32), random_keys_of(numbers)
    hidden = {}
    for name, shares in SCENARIOS.items():
        lost = with_gaps(shared, known, random_keys, *shares) == UNKNOWN
        hidden[name] = {field.name: lost[:, field.start] for field in shared.fields}
    return hidden


def _score_without(model: PointwiseModel, codes: np.ndarray, lost: dict[str, np.ndarray]) -> np.ndarray:
    layout, kept = model.encoder.layout, np.zeros(len(codes), bool)
    codes = layout.hide(codes, np.stack([lost.get(field.name, kept) for field in layout.fields], axis=1))
    return model.scorer.score(codes)
