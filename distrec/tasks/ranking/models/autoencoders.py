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
        sparse = batch.inputs[self.name]
        values, counts = (sparse.clean, sparse.counts) if clean else (sparse.noisy, sparse.shown)
        first = sparse.times_table(values)[:, : self.width]
        hidden = torch.tanh(first + self.bias + counts.log1p()[:, None] * self.by_count)
        for layer in self.ups[: (depth or self.depth) - 1]:
            hidden = torch.tanh(layer(hidden))
        return hidden * (counts > 0)[:, None]

    def loss(self, batch: AutoencoderBatch, code: torch.Tensor, depth: int | None = None) -> torch.Tensor:
        """Each entity's squared error, when the code of layer `depth` is decoded."""
        for layer in reversed(self.downs[: (depth or self.depth) - 1]):
            code = torch.tanh(layer(code))
        return squared_error(batch.inputs[self.name], code)

    def layer_loss(self, batch: AutoencoderBatch, layer: int) -> torch.Tensor:
        """For pre-training: one layer as an autoencoder of the clean output of those below it."""
        if layer == 0:
            return self.loss(batch, self.encode(batch, 1), 1)
        with torch.no_grad():
            below = self.encode(batch, layer, clean=True)
        code = torch.tanh(self.ups[layer - 1](batch.noised(below, self.name)))
        errors = (torch.tanh(self.downs[layer - 1](code)) - below).square().mean(1)
        return errors * (batch.inputs[self.name].counts > 0)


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
        sparse = batch.inputs[self.name]
        values, counts = (sparse.clean, sparse.counts) if clean else (sparse.noisy, sparse.shown)
        states = self.encoder(self._tokens(sparse, values))[0]
        last = states[torch.arange(len(states)), sparse.counts - 1]
        return torch.tanh(self.context(last)) * (counts > 0)[:, None]

    def loss(self, batch: AutoencoderBatch, code: torch.Tensor) -> torch.Tensor:
        """Each entity's mean log loss over its tokens, as a share of what a blind guess would lose."""
        sparse = batch.inputs[self.name]
        assert sparse.targets
        earlier = nn.functional.pad(self._tokens(sparse, sparse.clean), (0, 0, 1, -1))
        inputs = torch.cat([earlier, code[:, None].expand(-1, earlier.shape[1], -1)], 2)
        first = torch.tanh(self.first_state(code)).expand(self.decoder.num_layers, -1, -1).contiguous()
        states = self.decoder(inputs, (first, torch.zeros_like(first)))[0]
        hidden = TOKEN_GAIN * self.readout(torch.cat([states, inputs], 2)[sparse.owners, _steps(sparse)])

        # A sampled softmax: the true token counts once, and each other stands for those not drawn.
        rows, true = sparse.targets.rows, sparse.targets.places
        true_rows = rows.index_select(0, true)
        right = (hidden * true_rows[:, : self.width]).sum(1) * self.width**-0.5 + true_rows[:, self.width]
        drawn = sparse.targets.weights.nonzero()[:, 0]
        wrong = _outputs(rows[drawn], hidden) + sparse.targets.weights[drawn].log()
        wrong = wrong.masked_fill(drawn == true[:, None], -1e4).logsumexp(1)
        losses = code.new_zeros(len(code)).index_add(0, sparse.owners, nn.functional.softplus(wrong - right))
        return losses / (sparse.counts.clamp(min=1) * self.unit)

    def layer_loss(self, batch: AutoencoderBatch, layer: int) -> torch.Tensor:
        return self.loss(batch, self.encode(batch))

    def _tokens(self, sparse: SparseInput, values: torch.Tensor) -> torch.Tensor:
        """[entities, steps, width], oldest first, with zeros after each sequence's end."""
        vectors = sparse.rows.index_select(0, sparse.places)[:, : self.width] * (TOKEN_GAIN * values[:, None])
        blank = vectors.new_zeros(len(sparse.counts), max(int(sparse.counts.max()), 1), self.width)
        return blank.index_put((sparse.owners, _steps(sparse)), vectors)


def squared_error(sparse: SparseInput, hidden: torch.Tensor) -> torch.Tensor:
    """Each entity's error over all of a source's columns. An entity that lacks the source has none."""
    assert sparse.targets
    places, weights = sparse.targets.places, sparse.targets.weights
    # Entries outside the sample land in the last column, which has no weight.
    wanted = hidden.new_zeros(len(hidden), len(weights))
    wanted.index_put_((sparse.owners, places), sparse.clean, accumulate=True)
    return (_outputs(sparse.targets.rows, hidden) - wanted).square() @ weights * (sparse.counts > 0)


def _outputs(rows: torch.Tensor, hidden: torch.Tensor) -> torch.Tensor:
    """A last layer, from rows of its table. The column after each row's weights is its bias."""
    width = hidden.shape[-1]
    return torch.addmm(rows[:, width], hidden * width**-0.5, rows[:, :width].T)


def _steps(sparse: SparseInput) -> torch.Tensor:
    """Each entry's step in time. Entries come latest first."""
    owners = sparse.owners
    return sparse.bounds[1:][owners] - 1 - torch.arange(len(owners), device=owners.device)
