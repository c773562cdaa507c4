"""The LSTM encoder-decoder of a sequence."""

import math

import torch
from torch import nn

from distrec.models.ranking.feeding import Feed, Reading
from distrec.models.ranking.stacked import outputs

# Table rows start near zero, and an LSTM needs inputs of about size one.
TOKEN_GAIN = 4.0


class Recurrent(nn.Module):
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

    def encode(self, feed: Feed, clean: bool = False) -> torch.Tensor:
        """The context vector kappa; zero for an entity that is shown nothing."""
        reading = feed.readings[self.name]
        values, counts = (reading.clean, reading.counts) if clean else (reading.noisy, reading.shown)
        states = self.encoder(self._tokens(reading, values))[0]
        last = states[torch.arange(len(states)), reading.counts - 1]
        return torch.tanh(self.context(last)) * (counts > 0)[:, None]

    def loss(self, feed: Feed, code: torch.Tensor) -> torch.Tensor:
        """Each entity's mean log loss over its tokens, as a share of what a blind guess would lose."""
        reading = feed.readings[self.name]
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

    def layer_loss(self, feed: Feed, layer: int) -> torch.Tensor:
        return self.loss(feed, self.encode(feed))

    def _tokens(self, reading: Reading, values: torch.Tensor) -> torch.Tensor:
        """[entities, steps, width], oldest first, with zeros after each sequence's end."""
        vectors = reading.rows.index_select(0, reading.places)[:, : self.width] * (
            TOKEN_GAIN * values[:, None]
        )
        blank = vectors.new_zeros(len(reading.counts), max(int(reading.counts.max()), 1), self.width)
        return blank.index_put((reading.owners, _steps(reading)), vectors)


def _steps(reading: Reading) -> torch.Tensor:
    """Each entry's step in time. Entries come latest first."""
    return (
        reading.bounds[1:][reading.owners]
        - 1
        - torch.arange(len(reading.owners), device=reading.owners.device)
    )
