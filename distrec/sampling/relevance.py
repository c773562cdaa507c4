"""How much of a model's output each field accounts for, by layer-wise relevance propagation."""

import numpy as np
import torch

from distrec.data.records import Records
from distrec.features.layout import Layout
from distrec.models.blocks.batch import to_device
from distrec.models.blocks.rules import explaining
from distrec.models.scorer import Scorer
from distrec.workers import Workers


def relevance(scorer: Scorer, layout: Layout, codes: np.ndarray) -> torch.Tensor:
    """Signed relevance [rows, fields]. With what the biases account for, a row's sums to its output."""
    presence = torch.ones(len(codes), len(layout.fields), device=scorer.device, requires_grad=True)
    batch = scorer.batch(codes, presence)
    with torch.enable_grad(), explaining():
        return torch.autograd.grad(scorer.model.heads(batch)[0].sum(), presence)[0]


def importance(
    scorer: Scorer, layout: Layout, rows: Records, workers: Workers, fields: list[int]
) -> np.ndarray:
    """The paper's l_f: each field's share of the absolute relevance, over all workers' rows."""
    by_field = relevance(scorer, layout, rows.codes)
    for made in layout.fields:
        if made.parents:  # Hiding any parent hides it, so they share its relevance.
            by_field[:, made.parents] += by_field[:, made.index, None] / len(made.parents)
    totals = workers.add_up(to_device(rows.weights, scorer.device) @ by_field.abs())
    shares = np.nan_to_num(totals.cpu().numpy().astype(np.float64)[fields], posinf=0) + 1e-12
    shares = shares / shares.sum() + 1e-5
    return shares / shares.sum()
