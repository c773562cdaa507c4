"""Dropout masks and random vectors that do not depend on how a batch is divided among workers."""

import torch

from distrec.hashing import seed_of

_PERIOD = 262_147  # A prime, so that rows of any width start at every place in turn.


class NoiseBank:
    """Numbers that are made once. Each draw is a stretch of them, from a place fixed by the step and the row.

    Rows are shuffled, so this is as good as fresh draws, which on a CPU would cost more than the model.
    """

    def __init__(self, seed: int, device: torch.device) -> None:
        random = torch.Generator().manual_seed(seed_of("noise", seed))
        self._uniform = ((torch.randperm(_PERIOD, generator=random) + 0.5) / _PERIOD).to(device)
        self._seed, self._shaped = seed, dict[tuple[float | None, torch.dtype], torch.Tensor]()

    def lot(self, step: int) -> int:
        return 1 + seed_of("draw", self._seed, step) % (_PERIOD - 1)

    def at(self, lot: torch.Tensor, first_position: int) -> "Noise":
        """On a GPU the step's lot stays there, so that a recorded step can be replayed with another."""
        return Noise(self, int(lot) if lot.is_cpu else lot.long().view(1), first_position)

    def stretch(self, rate: float | None, place: int | torch.Tensor, like: torch.Tensor) -> torch.Tensor:
        """Of a dropout mask or, with no rate, of normal numbers."""
        numbers, uniform = self._shaped.get((rate, like.dtype)), self._uniform
        count = like.numel()
        if numbers is None or len(numbers) < _PERIOD + count:
            shaped = torch.special.ndtri(uniform) if rate is None else (uniform >= rate) / (1 - rate)
            numbers = self._shaped[rate, like.dtype] = shaped.to(like.dtype).repeat(2 + count // _PERIOD)
        return numbers.unfold(0, count, 1)[place].view(like.shape)


class Noise:
    """The draws of one step, for the rows from one position of the global batch on."""

    def __init__(self, bank: NoiseBank, lot: int | torch.Tensor, first_position: int) -> None:
        self._bank, self._lot, self._first_position, self._draws = bank, lot, first_position, 0

    def dropout_mask(self, like: torch.Tensor, rate: float) -> torch.Tensor:
        return self._draw(like, rate)

    def normal(self, like: torch.Tensor) -> torch.Tensor:
        return self._draw(like, None)

    def _draw(self, like: torch.Tensor, rate: float | None) -> torch.Tensor:
        self._draws += 1
        stride, count = 1 + seed_of("stride", self._draws) % (_PERIOD - 1), like.numel()
        place = (self._lot * stride + self._first_position * (count // len(like))) % _PERIOD
        return self._bank.stretch(rate, place, like)
