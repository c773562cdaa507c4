"""A batch as models see it: its codes, its rows of the large tables, and its dropout masks."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch

from distrec.embeddings.tables import Tables, TableSpec
from distrec.features.keys import KeyIndex
from distrec.features.layout import UNKNOWN
from distrec.features.lists import count_codes
from distrec.hashing import seed_of

_PERIOD = 262_147  # A prime, so that rows of any width start at every place in turn.


class Noise:
    """Dropout masks and random vectors that do not depend on how a batch is divided among workers.

    Each draw is a slice of numbers made once, from a place fixed by the step and the row. Rows are shuffled,
    so this is as good as fresh draws, which on a CPU would cost more than the model.
    """

    def __init__(self, seed: int, first_position: int, device: torch.device) -> None:
        random = torch.Generator().manual_seed(seed_of("noise", seed))
        self._uniform = ((torch.randperm(_PERIOD, generator=random) + 0.5) / _PERIOD).to(device)
        self._seed, self._first_position = seed, first_position
        self._banks: dict[tuple[float | None, torch.dtype], torch.Tensor] = {}
        self.begin(torch.tensor(self.random_key(0)))

    def random_key(self, step: int) -> int:
        return 1 + seed_of("draw", self._seed, step) % (_PERIOD - 1)

    def begin(self, key: torch.Tensor) -> None:
        """On a GPU the step's key stays there, so that a captured step can be replayed with another."""
        self._key, self._draws = int(key) if key.is_cpu else key.long().view(1), 0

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
        place = (self._key * stride + self._first_position * (count // len(like))) % _PERIOD
        return self._banks[key].unfold(0, count, 1)[place].view(like.shape)


@dataclass(frozen=True)
class Fetched:
    """Rows of one large table: one for each row of the batch or, for a list, for each distinct member."""

    codes: torch.Tensor
    rows: torch.Tensor
    places: torch.Tensor | None = None
    """For a list: which of `rows` each slot holds, [B, slots]."""
    uses: torch.Tensor | None = None
    """For a list: how many slots hold each of `rows`."""


@dataclass(frozen=True)
class Batch:
    codes: torch.Tensor
    """[rows, slots], after sampling has hidden what it hides."""
    fetched: dict[str, Fetched]
    """By field. Hidden values are fetched too, for their L2 penalty; models never see those."""
    noise: Noise | None = None
    """Given in training only."""
    presence: torch.Tensor | None = None
    """When explaining: ones [rows, fields] that scale each field, so their gradient is its relevance."""

    def __len__(self) -> int:
        return len(self.codes)

    def dropout(self, values: torch.Tensor, rate: float) -> torch.Tensor:
        return values * self.noise.dropout_mask(values, rate) if self.noise and rate else values


def fetch(tables: Tables, codes: np.ndarray, device: torch.device) -> dict[str, Fetched]:
    """The large tables' rows for codes [rows, slots] that nothing has hidden yet."""
    return fetch_wanted(tables, [to_device(array, device) for array in wanted_rows(tables.specs, codes)])


def wanted_rows(specs: list[TableSpec], codes: np.ndarray, padded: bool = False) -> list[np.ndarray]:
    """Each table's codes in turn. A list's are followed by their `places` and `uses`."""
    wanted: list[np.ndarray] = []
    for spec in specs:
        slots, single = codes[:, spec.field.slots], spec.field.width == 1
        wanted += [np.maximum(slots[:, 0], UNKNOWN)] if single else _members(slots, spec.field.size, padded)
    return wanted


def fetch_wanted(tables: Tables, wanted: list[torch.Tensor]) -> dict[str, Fetched]:
    rest = iter(wanted)
    groups = [list(islice(rest, 1 if spec.field.width == 1 else 3)) for spec in tables.specs]
    by_table = zip(tables.specs, groups, tables.fetch([group[0] for group in groups]), strict=True)
    return {spec.field.name: Fetched(codes, rows, *of_list) for spec, (codes, *of_list), rows in by_table}


def to_device(array: np.ndarray, device: torch.device) -> torch.Tensor:
    return torch.from_numpy(np.require(array, requirements=["C", "W"])).to(device, non_blocking=True)


def _members(slots: np.ndarray, size: int, padded: bool) -> list[np.ndarray]:
    # Row 0 is always fetched, for the empty slots to point at.
    distinct, uses = (np.pad(array, (1, 0)) for array in count_codes(slots, size))
    places = KeyIndex(distinct.astype(np.int64)).find(np.maximum(slots, UNKNOWN, dtype=np.int64).reshape(-1))
    if padded:
        more = (0, (1 << len(distinct).bit_length()) - len(distinct))
        distinct, uses = np.pad(distinct, more), np.pad(uses, more)
    return [distinct, places.reshape(slots.shape), uses.astype(np.float32)]
