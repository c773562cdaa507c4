"""Each task's loss, as one worker's part: the parts' gradients add up to the global batch's."""

import torch
import torch.nn.functional as F

from distrec.models.scorer import Scale
from distrec.workers import Workers


def click_loss(
    outputs: torch.Tensor, labels: torch.Tensor, weights: torch.Tensor, scale: Scale, workers: Workers
) -> torch.Tensor:
    """Log loss for each head, from outputs [heads, B] and weights that sum to about one over all workers."""
    logits = outputs + scale.centre
    return F.binary_cross_entropy_with_logits(logits, labels.expand_as(logits), reduction="none") @ weights


def rating_loss(
    outputs: torch.Tensor, labels: torch.Tensor, weights: torch.Tensor, scale: Scale, workers: Workers
) -> torch.Tensor:
    """RMSE for each head, in units of the labels' deviation."""
    own = (outputs - (labels - scale.centre) / scale.spread).square() @ weights
    # A mean of the workers' roots is not the root of their mean, so the root is taken of the global sum.
    root = (workers.add_up(own.detach().clone()) + 1e-12).sqrt()
    return (own + own.detach()) / (2 * root)


LOSSES = {"click": click_loss, "rating": rating_loss}
