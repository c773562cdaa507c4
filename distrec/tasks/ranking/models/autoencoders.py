"""The autoencoder of one source: stacked and denoising (DHA's equations 1 and 2), or an LSTM."""

import math
from itertools import pairwise

import torch
from torch import nn

from distrec.tasks.ranking.models.batch import AutoencoderBatch, SparseInput

# Table rows start near zero, and an LSTM needs inputs of about size one.
TOKEN_GAIN = 4.0


class StackedAutoencoder(nn.Module):
    def __init__(self, name: str, widths: list[int]) -> None:
        super().__init__()
        self.name, self.depth, self.width = name, len(widths), widths[0]
        self.bias = nn.Parameter(torch.zeros(widths[0]))
        # Rows are scaled to length one, so how many entries they have is an input of its own.
        self.by_count = nn.Parameter(torch.zeros(widths[0]))
        self.ups = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(widths))
        self.downs = nn.ModuleList(nn.Linear(outer, inner) for inner, outer in pairwise(widths))

    def encode(self, batch: AutoencoderBatch, depth: int | None = None, clean: bool = False) -> torch.Tensor:
        """The output of the first `depth` layers; zero for an entity that is shown nothing."""
        reading = batch.readings[self.name]
        values, counts = (reading.clean, reading.counts) if clean else (reading.noisy, reading.shown)
        first = reading.times_table(values)[:, : self.width]
        hidden = torch.tanh(first + self.bias + counts.log1p()[:, None] * self.by_count)
        for layer in self.ups[: (depth or self.depth) - 1]:
            hidden = torch.tanh(layer(hidden))
        return hidden * (counts > 0)[:, None]

    def loss(self, batch: AutoencoderBatch, code: torch.Tensor, depth: int | None = None) -> torch.Tensor:
        """Each entity's squared error, when the code of layer `depth` is decoded."""
        for layer in reversed(self.downs[: (depth or self.depth) - 1]):
            code = torch.tanh(layer(code))
        return squared_error(batch.readings[self.name], code)

    def layer_loss(self, batch: AutoencoderBatch, layer: int) -> torch.Tensor:
        """For pre-training: one layer as an autoencoder of the clean output of those below it."""
        if layer == 0:
            return self.loss(batch, self.encode(batch, 1), 1)
        with torch.no_grad():
            below = self.encode(batch, layer, clean=True)
        code = torch.tanh(self.ups[layer - 1](batch.noised(below, self.name)))
        errors = (torch.tanh(self.downs[layer - 1](code)) - below).square().mean(1)
        return errors * (batch.readings[self.name].counts > 0)


def outputs(rows: torch.Tensor, hidden: torch.Tensor) -> torch.Tensor:
    """A last layer, from rows of its table. The column after each row's weights is its bias."""
    width = hidden.shape[-1]
    return torch.addmm(rows[:, width], hidden * width**-0.5, rows[:, :width].T)


def squared_error(reading: SparseInput, hidden: torch.Tensor) -> torch.Tensor:
    """Each entity's error over all of a source's columns. An entity that lacks the source has none."""
    assert reading.targets
    places, weights = reading.targets.places, reading.targets.weights
    # Entries outside the sample land in the last column, which has no weight.
    wanted = hidden.new_zeros(len(hidden), len(weights))
    wanted.index_put_((reading.owners, places), reading.clean, accumulate=True)
    return (outputs(reading.targets.rows, hidden) - wanted).square() @ weights * (reading.counts > 0)


class SequenceAutoencoder(nn.Module):
    depth = 1

    def __init__(self, name: str, tokens: int, widths: list[int]) -> None:
        """The first width is that of the tokens' vectors, the last that of the LSTMs. More add layers."""
        super().__init__()
        self.name, self.width, state, layers = name, widths[0], widths[-1], max(len(widths) - 1, 1)
        self.unit = math.log(max(tokens, 2))
        self.encoder = nn.LSTM(self.width, state, layers, batch_first=True)
        self.context = nn.Linear(state, state)
        self.first_state = nn.Linear(state, state)
        self.decoder = nn.LSTM(self.width + state, state, layers, batch_first=True)
        self.readout = nn.Linear(2 * state + self.width, self.width)

    def encode(self, batch: AutoencoderBatch, clean: bool = False) -> torch.Tensor:
        """The context vector kappa; zero for an entity that is shown nothing."""
        reading = batch.readings[self.name]
        values, counts = (reading.clean, reading.counts) if clean else (reading.noisy, reading.shown)
        states = self.encoder(self._tokens(reading, values))[0]
        last = states[torch.arange(len(states)), reading.counts - 1]
        return torch.tanh(self.context(last)) * (counts > 0)[:, None]

    def loss(self, batch: AutoencoderBatch, code: torch.Tensor) -> torch.Tensor:
        """Each entity's mean log loss over its tokens, as a share of what a blind guess would lose."""
        reading = batch.readings[self.name]
        assert reading.targets
        earlier = nn.functional.pad(self._tokens(reading, reading.clean), (0, 0, 1, -1))
        inputs = torch.cat([earlier, code[:, None].expand(-1, earlier.shape[1], -1)], 2)
        first = torch.tanh(self.first_state(code)).expand(self.decoder.num_layers, -1, -1).contiguous()
        states = self.decoder(inputs, (first, torch.zeros_like(first)))[0]
        hidden = TOKEN_GAIN * self.readout(torch.cat([states, inputs], 2)[reading.owners, _steps(reading)])

        # A sampled softmax: the true token counts once, and each other stands for those not drawn.
        rows, true = reading.targets.rows, reading.targets.places
        own = rows.index_select(0, true)
        right = (hidden * own[:, : self.width]).sum(1) * self.width**-0.5 + own[:, self.width]
        drawn = reading.targets.weights.nonzero()[:, 0]
        wrong = outputs(rows[drawn], hidden) + reading.targets.weights[drawn].log()
        wrong = wrong.masked_fill(drawn == true[:, None], -1e4).logsumexp(1)
        losses = code.new_zeros(len(code)).index_add(0, reading.owners, nn.functional.softplus(wrong - right))
        return losses / (reading.counts.clamp(min=1) * self.unit)

    def layer_loss(self, batch: AutoencoderBatch, layer: int) -> torch.Tensor:
        return self.loss(batch, self.encode(batch))

    def _tokens(self, reading: SparseInput, values: torch.Tensor) -> torch.Tensor:
        """[entities, steps, width], oldest first, with zeros after each sequence's end."""
        vectors = reading.rows.index_select(0, reading.places)[:, : self.width] * (
            TOKEN_GAIN * values[:, None]
        )
        blank = vectors.new_zeros(len(reading.counts), max(int(reading.counts.max()), 1), self.width)
        return blank.index_put((reading.owners, _steps(reading)), vectors)


def _steps(reading: SparseInput) -> torch.Tensor:
    """Each entry's step in time. Entries come latest first."""
    return (
        reading.bounds[1:][reading.owners]
        - 1
        - torch.arange(len(reading.owners), device=reading.owners.device)
    )
