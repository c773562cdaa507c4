"""Dropout masks and random vectors that do not depend on how a batch is divided among workers."""

from collections.abc import Callable

import torch

from distrec.hashing import seed_of

_PERIOD = 262_147  # A prime, so that rows of any width start at every place in turn.


class Noise:
    """Each draw is a slice of numbers made once, from a place fixed by the step and the row.

    Rows are shuffled, so this is as good as fresh draws, which on a CPU would cost more than the model.
    """

    def __init__(self, seed: int, first_position: int, device: torch.device) -> None:
        random = torch.Generator().manual_seed(seed_of("noise", seed))
        self._uniform = ((torch.randperm(_PERIOD, generator=random) + 0.5) / _PERIOD).to(device)
        self._seed, self._first_position = seed, first_position
        self._banks: dict[tuple[float | None, torch.dtype], torch.Tensor] = {}
        self.begin(torch.tensor(self.lot(0)))

    def lot(self, step: int) -> int:
        return 1 + seed_of("draw", self._seed, step) % (_PERIOD - 1)

    def begin(self, lot: torch.Tensor) -> None:
        """On a GPU the step's lot stays there, so that a recorded step can be replayed with another."""
        self._lot, self._draws = int(lot) if lot.is_cpu else lot.long().view(1), 0

    def dropout_mask(self, like: torch.Tensor, rate: float) -> torch.Tensor:
        return self._draw(like, rate, lambda uniform: (uniform >= rate) / (1 - rate))

    def normal(self, like: torch.Tensor) -> torch.Tensor:
        return self._draw(like, None, torch.special.ndtri)

    def _draw(
        self, like: torch.Tensor, rate: float | None, shape: Callable[[torch.Tensor], torch.Tensor]
    ) -> torch.Tensor:
        count, key = like.numel(), (rate, like.dtype)
        if len(self._banks.get(key, ())) < _PERIOD + count:
            self._banks[key] = shape(self._uniform).to(like.dtype).repeat(2 + count // _PERIOD)
        self._draws += 1
        stride = 1 + seed_of("stride", self._draws) % (_PERIOD - 1)
        place = (self._lot * stride + self._first_position * (count // len(like))) % _PERIOD
        return self._banks[key].unfold(0, count, 1)[place].view(like.shape)
