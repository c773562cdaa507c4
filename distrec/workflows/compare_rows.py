"""Scoring two click or rating models on the same rows, from which both lose the same IDs and values."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from distrec.data.reading import map_piece
from distrec.data.records import lots_of
from distrec.data.sources import input_columns, target_columns
from distrec.data.survey import Survey
from distrec.data.targets import read_labels, read_weights
from distrec.evaluation.grouped import GroupedRows, groups_of
from distrec.evaluation.scenarios import SCENARIOS, with_gaps
from distrec.evaluation.verdict import Slices
from distrec.features.layout import UNKNOWN, Layout
from distrec.features.values import read_values
from distrec.inference.pointwise import PointwiseModel
from distrec.workflows.evaluate import share_of_negatives

NEW = ("new_user", "new_item")


def sum_rows(models: Sequence[PointwiseModel], survey: Survey) -> Slices:
    config, shared = models[0].config, _shared_layout([model.encoder.layout for model in models])
    both, progress = survey.config, survey.progress
    negatives = share_of_negatives(config, progress)
    slices = {name: [GroupedRows(config.task) for _ in models] for name in (*SCENARIOS, *NEW)}

    def add(rows: pa.Table, numbers: np.ndarray) -> int:
        labels, users = read_labels(config, rows), read_values(config, {}, rows, ())[config.id_fields["user"]]
        weights = read_weights(config, rows) / np.where(labels == 0, negatives, 1)
        groups, codes = groups_of(users, numbers), [model.encode(rows).inputs for model in models]
        losses, new_to_both = _losses(shared, numbers), np.logical_and(*map(_new_ids, models, codes))
        for place, model in enumerate(models):
            scores = {name: _score(model, codes[place], lost) for name, lost in losses.items()}
            for name in SCENARIOS:
                slices[name][place].add(scores[name], labels, weights, groups)
            for name, new in zip(NEW, new_to_both.T, strict=True):
                slices[name][place].add(scores["as_is"][new], labels[new], weights[new], groups[new])
        return int(numbers[-1]) + 1

    progress.stage("Scoring", survey.rows["test"])
    columns = input_columns(both) + target_columns(config)
    for _, piece in survey.pieces:
        for done in map_piece(add, piece, columns, both):
            progress.reached(done)
    return slices


def _shared_layout(layouts: list[Layout]) -> Layout:
    """One slot for each column that either run can lose, in the same order whichever run comes first."""
    listed = ([(it.name, it.side, it.kind) for it in own.ids + own.given("user", "item")] for own in layouts)
    shared = Layout(())
    for name, (side, kind) in {name: rest for own in sorted(listed) for name, *rest in own}.items():
        shared = shared.plus(name, side, "id" if kind == "id" else "category", 2)
    return shared


def _losses(shared: Layout, numbers: np.ndarray) -> dict[str, dict[str, np.ndarray]]:
    """By scenario and column, the rows that lose it. The lots are those that `evaluate` draws."""
    known, lots = np.ones((len(numbers), shared.width), np.int32), lots_of(numbers)
    lost = {name: with_gaps(shared, known, lots, *shares) == UNKNOWN for name, shares in SCENARIOS.items()}
    return {name: {field.name: own[:, field.start] for field in shared.fields} for name, own in lost.items()}


def _new_ids(model: PointwiseModel, codes: np.ndarray) -> np.ndarray:
    return codes[:, [field.start for field in model.encoder.layout.ids]] == UNKNOWN


def _score(model: PointwiseModel, codes: np.ndarray, lost: dict[str, np.ndarray]) -> np.ndarray:
    layout, kept = model.encoder.layout, np.zeros(len(codes), bool)
    codes = layout.hide(codes, np.stack([lost.get(field.name, kept) for field in layout.fields], axis=1))
    return model.scorer.score(codes)
