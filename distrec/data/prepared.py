"""A folder of prepared shards, as training and evaluation see it."""

from dataclasses import asdict, astuple, dataclass, field, replace
from typing import Any

import numpy as np
import safetensors.numpy

from distrec import storage
from distrec.data.directory import Directory
from distrec.data.handover import HANDOVER, Earlier, Lineage, read_arrays
from distrec.data.labels import Labels
from distrec.data.shards import Block
from distrec.features.encoder import load_layout
from distrec.features.layout import Layout

# Raise this whenever preparing would write anything else, so that older shards are not reused.
PREPARED_VERSION = 2
REFIT = "refit"


@dataclass(frozen=True)
class Size:
    """What the defaults follow from."""

    rows: int
    users: int
    items: int
    user_crowding: float
    item_crowding: float
    earlier_rows: int = 0
    """Those that the runs before this one trained on."""
    table_rows: int = 0
    """Of all fields together. Format 1 did not count them, and its defaults do without."""


@dataclass(frozen=True)
class Prepared:
    folder: str
    layout: Layout
    parts: dict[str, list[Block]]
    """train, and valid and test where they have rows."""
    labels: Labels
    """Of the training rows."""
    directory: Directory
    earlier: Earlier | None = None
    changes: dict[str, Any] = field(default_factory=dict)
    """What a warm start changes."""
    refit: "Prepared | None" = None
    """What training goes on with, once the figures have been measured."""

    @property
    def encoder_folder(self) -> str:
        return f"{self.folder}/encoder"

    @property
    def handover_folder(self) -> str:
        return f"{self.folder}/{HANDOVER}"

    @property
    def first_labels(self) -> Labels:
        return Lineage.load(self.handover_folder).first_labels

    @property
    def learns(self) -> bool:
        """False for a warm start that is to take no step."""
        return self.changes.get("learns", True)

    @property
    def final(self) -> "Prepared":
        """What the saved model is made from."""
        return self.refit or self

    def as_earlier(self, checkpoint: str | None = None) -> Earlier:
        """As its refit sees it. That is part of the same run, and so takes the same place in the chain."""
        lineage = Lineage.load(self.handover_folder)
        return Earlier(self.folder, "", replace(lineage, runs=lineage.runs - 1), self.folder, checkpoint)

    def pretrained_folder(self, side: str) -> str:
        return f"{self.folder}/pretrained/{side}"

    def rows(self, part: str) -> int:
        """For ranking, which has pairs in place of blocks: distinct pairs."""
        return sum(block.rows for block in self.parts.get(part, [])) or self.directory.pairs[part]

    @property
    def size(self) -> Size:
        trained, crowding = self.directory.trained, self.directory.crowding
        size = Size(self.rows("train"), trained["user"], trained["item"], crowding["user"], crowding["item"])
        earlier_rows = self.earlier.lineage.rows if self.earlier else 0
        return replace(
            size, earlier_rows=earlier_rows, table_rows=sum(field.size for field in self.layout.fields)
        )

    def occurrences(self) -> dict[str, np.ndarray]:
        """For each large field, how many training rows have used each row of its table, over all runs."""
        arrays = read_arrays(self.handover_folder, "occurrences")
        return {self.layout.fields[int(index)].name: counts for index, counts in arrays.items()}

    def origins(self) -> dict[int, np.ndarray]:
        """For each field of a warm start, the earlier row that each of its rows goes on from."""
        return {int(index): origins for index, origins in read_arrays(self.folder, "origins").items()}

    def finish(self, origins: dict[int, np.ndarray]) -> None:
        """Write the manifest, last of all: a folder without one is not used."""
        arrays = {str(index): own for index, own in origins.items()}
        storage.write_bytes(f"{self.folder}/origins.safetensors", safetensors.numpy.save(arrays))
        parts = {
            part: [(block.path.removeprefix(self.folder), *astuple(block)[1:]) for block in blocks]
            for part, blocks in self.parts.items()
        }
        manifest = {"labels": asdict(self.labels), "changes": self.changes, "parts": parts}
        storage.write_json(f"{self.folder}/manifest.json", manifest)


def open_prepared(folder: str, directory: Directory | None = None) -> Prepared | None:
    """`directory` is for a folder that has none of its own."""
    if not storage.exists(f"{folder}/manifest.json"):
        return None
    manifest = storage.read_json(f"{folder}/manifest.json")
    parts = {
        part: [Block(folder + path, *rest) for path, *rest in blocks]
        for part, blocks in manifest["parts"].items()
    }
    if directory is None or storage.exists(f"{folder}/directory"):
        directory = Directory.load(f"{folder}/directory")
    earlier = Earlier.open(changes["from"]) if (changes := manifest["changes"]) else None
    layout, refit = load_layout(f"{folder}/encoder"), open_prepared(f"{folder}/{REFIT}", directory)
    return Prepared(folder, layout, parts, Labels(**manifest["labels"]), directory, earlier, changes, refit)
