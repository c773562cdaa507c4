"""A folder of prepared shards, as training and evaluation see it."""

from dataclasses import asdict, dataclass

import numpy as np
import safetensors.numpy

from distrec import storage
from distrec.config import Config
from distrec.data.directory import Directory
from distrec.data.shards import Block
from distrec.errors import InputError
from distrec.features.encoder import load_layout
from distrec.features.layout import Layout

# Raise this whenever preparing would write anything else, so that older shards are not reused.
PREPARED_VERSION = 1


@dataclass(frozen=True)
class Labels:
    """Weighted sums over a part's labels."""

    weight: float = 0.0
    total: float = 0.0
    squares: float = 0.0

    @classmethod
    def of(cls, labels: np.ndarray, weights: np.ndarray) -> "Labels":
        weighted = weights.astype(np.float64) * labels
        return cls(
            float(weights.sum(dtype=np.float64)), float(weighted.sum()), float((weighted * labels).sum())
        )

    def __add__(self, other: "Labels") -> "Labels":
        return Labels(self.weight + other.weight, self.total + other.total, self.squares + other.squares)

    def check_learnable(self, config: Config) -> None:
        if config.data.keep_negatives < 1 and self.total == self.weight:
            raise InputError("data.keep_negatives leaves no unclicked training row. Raise it.")
        if self.weight == 0:
            raise InputError(f"Every training row has a weight of zero in {config.data.weight!r}.")
        if config.task == "click" and self.mean in (0, 1):
            raise InputError(
                f"The label {config.data.label!r} is {self.mean:g} in every training row. "
                "A click model needs both clicked and unclicked rows."
            )

    @property
    def mean(self) -> float:
        return self.total / self.weight

    @property
    def deviation(self) -> float:
        return max(self.squares / self.weight - self.mean**2, 0.0) ** 0.5


@dataclass(frozen=True)
class Size:
    """What the defaults follow from."""

    rows: int
    users: int
    items: int
    user_crowding: float
    item_crowding: float


@dataclass(frozen=True)
class Prepared:
    folder: str
    layout: Layout
    parts: dict[str, list[Block]]
    """train, and valid and test where they have rows."""
    labels: Labels
    """Of the training rows."""
    directory: Directory

    @property
    def encoder_folder(self) -> str:
        return f"{self.folder}/encoder"

    def pretrained_folder(self, side: str) -> str:
        return f"{self.folder}/pretrained/{side}"

    def rows(self, part: str) -> int:
        """For ranking, which has pairs in place of blocks: distinct pairs."""
        return sum(block.rows for block in self.parts.get(part, [])) or self.directory.pairs[part]

    @property
    def size(self) -> Size:
        trained, crowding = self.directory.trained, self.directory.crowding
        return Size(self.rows("train"), trained["user"], trained["item"], crowding["user"], crowding["item"])

    def occurrences(self) -> dict[str, np.ndarray]:
        """For each large field, how many training rows use each row of its table."""
        arrays = safetensors.numpy.load(storage.read_bytes(f"{self.folder}/occurrences.safetensors"))
        return {self.layout.fields[int(index)].name: counts for index, counts in arrays.items()}

    def finish(self, occurrences: dict[int, np.ndarray]) -> None:
        """Write the manifest, last of all: a folder without one is not used."""
        arrays = {str(index): counts.astype(np.float32) for index, counts in occurrences.items()}
        storage.write_bytes(f"{self.folder}/occurrences.safetensors", safetensors.numpy.save(arrays))
        parts = {
            part: [(block.path.removeprefix(self.folder), block.row_group, block.rows) for block in blocks]
            for part, blocks in self.parts.items()
        }
        storage.write_json(f"{self.folder}/manifest.json", {"labels": asdict(self.labels), "parts": parts})


def open_prepared(folder: str) -> Prepared | None:
    if not storage.exists(f"{folder}/manifest.json"):
        return None
    manifest = storage.read_json(f"{folder}/manifest.json")
    parts = {
        part: [Block(folder + path, row_group, rows) for path, row_group, rows in blocks]
        for part, blocks in manifest["parts"].items()
    }
    layout, directory = load_layout(f"{folder}/encoder"), Directory.load(f"{folder}/directory")
    return Prepared(folder, layout, parts, Labels(**manifest["labels"]), directory)
