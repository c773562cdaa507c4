"""A folder of prepared shards, as training and evaluation see it."""

from dataclasses import asdict, astuple, dataclass, field, replace
from typing import Any

import numpy as np
import safetensors.numpy

from distrec import storage
from distrec.artifacts.encoder import load_layout
from distrec.artifacts.paths import BundlePaths, PreparedPaths, StatePaths
from distrec.artifacts.warm_start import ParentRun, RunChain, read_arrays
from distrec.features.labels import LabelStats
from distrec.features.layout import Layout
from distrec.shards.interactions import InteractionData
from distrec.shards.rows import Block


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
    new_shares: dict[str, float] = field(default_factory=dict)
    """With counters: by side, the share of the validation rows whose ID is new."""


@dataclass(frozen=True)
class Prepared:
    folder: PreparedPaths
    layout: Layout
    parts: dict[str, list[Block]]
    """train, and valid and test where they have rows."""
    labels: LabelStats
    """Of the training rows."""
    interactions: InteractionData
    parent: ParentRun | None = None
    changes: dict[str, Any] = field(default_factory=dict)
    """What a warm start changes."""
    new_shares: dict[str, float] = field(default_factory=dict)
    refit: "Prepared | None" = None
    """What training goes on with, once the metrics have been measured."""

    @property
    def first_labels(self) -> LabelStats:
        return RunChain.load(self.folder.handover).first_labels

    @property
    def learns(self) -> bool:
        """False for a warm start that is to take no step."""
        return self.changes.get("learns", True)

    @property
    def final(self) -> "Prepared":
        """What the saved model is made from."""
        return self.refit or self

    def as_parent(self, checkpoint: StatePaths | None = None) -> ParentRun:
        """As its refit sees it. That is part of the same run, and so takes the same place in the chain."""
        chain = RunChain.load(self.folder.handover)
        chain = replace(chain, runs=chain.runs - 1)
        return ParentRun(self.folder, "", chain, BundlePaths(self.folder), checkpoint)

    def rows(self, part: str) -> int:
        """For ranking, which has pairs in place of blocks: distinct pairs."""
        return sum(block.rows for block in self.parts.get(part, [])) or self.interactions.pairs[part]

    @property
    def size(self) -> Size:
        trained, crowding = self.interactions.trained, self.interactions.crowding
        size = Size(self.rows("train"), trained["user"], trained["item"], crowding["user"], crowding["item"])
        earlier_rows = self.parent.chain.rows if self.parent else 0
        table_rows = sum(field.size for field in self.layout.fields)
        return replace(size, earlier_rows=earlier_rows, table_rows=table_rows, new_shares=self.new_shares)

    def occurrences(self) -> dict[str, np.ndarray]:
        """For each large field, how many training rows have used each row of its table, over all runs."""
        arrays = read_arrays(self.folder.handover.occurrences)
        return {self.layout.fields[int(index)].name: counts for index, counts in arrays.items()}

    def origins(self) -> dict[int, np.ndarray]:
        """For each field of a warm start, the earlier row that each of its rows goes on from."""
        return {int(index): origins for index, origins in read_arrays(self.folder.origins).items()}

    def finish(self, origins: dict[int, np.ndarray]) -> None:
        """Write the manifest, last of all: a folder without one is not used."""
        arrays = {str(index): rows for index, rows in origins.items()}
        storage.write_bytes(self.folder.origins, safetensors.numpy.save(arrays))
        parts = {
            part: [(block.path.removeprefix(self.folder), *astuple(block)[1:]) for block in blocks]
            for part, blocks in self.parts.items()
        }
        manifest = {
            "labels": asdict(self.labels),
            "changes": self.changes,
            "new_shares": self.new_shares,
            "parts": parts,
        }
        storage.write_json(self.folder.manifest, manifest)


def open_prepared(folder: PreparedPaths, interactions: InteractionData | None = None) -> Prepared | None:
    """`interactions` is for a folder that has none of its own."""
    if not storage.exists(folder.manifest):
        return None
    manifest = storage.read_json(folder.manifest)
    parts = {
        part: [Block(folder + path, *rest) for path, *rest in blocks]
        for part, blocks in manifest["parts"].items()
    }
    if interactions is None or storage.exists(folder.interactions):
        interactions = InteractionData.load(folder.interactions)
    parent = ParentRun.open(changes["from"]) if (changes := manifest["changes"]) else None
    layout, refit = load_layout(folder.encoder), open_prepared(folder.refit, interactions)
    labels = LabelStats(**manifest["labels"])
    return Prepared(
        folder, layout, parts, labels, interactions, parent, changes, manifest.get("new_shares", {}), refit
    )
