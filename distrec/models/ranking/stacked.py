"""The stacked denoising autoencoder of one source that has no order: equations 1 and 2."""

from itertools import pairwise

import torch
from torch import nn

from distrec.models.ranking.feeding import Feed, Reading


class Stacked(nn.Module):
    def __init__(self, name: str, widths: list[int]) -> None:
        super().__init__()
        self.name, self.depth, self.width = name, len(widths), widths[0]
        self.bias = nn.Parameter(torch.zeros(widths[0]))
        # Rows are scaled to length one, so how many entries they have is an input of its own.
        self.by_count = nn.Parameter(torch.zeros(widths[0]))
        self.ups = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(widths))
        self.downs = nn.ModuleList(nn.Linear(outer, inner) for inner, outer in pairwise(widths))

    def encode(self, feed: Feed, depth: int | None = None, clean: bool = False) -> torch.Tensor:
        """The output of the first `depth` layers; zero for an entity that is shown nothing."""
        reading = feed.readings[self.name]
        values, counts = (reading.clean, reading.counts) if clean else (reading.noisy, reading.shown)
        first = reading.times_table(values)[:, : self.width]
        hidden = torch.tanh(first + self.bias + counts.log1p()[:, None] * self.by_count)
        for layer in self.ups[: (depth or self.depth) - 1]:
            hidden = torch.tanh(layer(hidden))
        return hidden * (counts > 0)[:, None]

    def loss(self, feed: Feed, code: torch.Tensor, depth: int | None = None) -> torch.Tensor:
        """Each entity's squared error, when the code of layer `depth` is decoded."""
        for layer in reversed(self.downs[: (depth or self.depth) - 1]):
            code = torch.tanh(layer(code))
        return squared_error(feed.readings[self.name], code)

    def layer_loss(self, feed: Feed, layer: int) -> torch.Tensor:
        """For pre-training: one layer as an autoencoder of the clean output of those below it."""
        if layer == 0:
            return self.loss(feed, self.encode(feed, 1), 1)
        with torch.no_grad():
            below = self.encode(feed, layer, clean=True)
        code = torch.tanh(self.ups[layer - 1](feed.noised(below, self.name)))
        errors = (torch.tanh(self.downs[layer - 1](code)) - below).square().mean(1)
        return errors * (feed.readings[self.name].counts > 0)


def outputs(rows: torch.Tensor, hidden: torch.Tensor) -> torch.Tensor:
    """A last layer, from rows of its table. The column after each row's weights is its bias."""
    width = hidden.shape[-1]
    return torch.addmm(rows[:, width], hidden * width**-0.5, rows[:, :width].T)


def squared_error(reading: Reading, hidden: torch.Tensor) -> torch.Tensor:
    """Each entity's error over all of a source's columns. An entity that lacks the source has none."""
    assert reading.targets
    places, weights = reading.targets.places, reading.targets.weights
    # Entries outside the sample land in the last column, which has no weight.
    wanted = hidden.new_zeros(len(hidden), len(weights))
    wanted.index_put_((reading.owners, places), reading.clean, accumulate=True)
    return (outputs(reading.targets.rows, hidden) - wanted).square() @ weights * (reading.counts > 0)
