"""Who met what: the catalogues and the pairs of a run, as training and evaluation see them."""

from dataclasses import asdict, dataclass

from distrec import storage
from distrec.data.pairs import shard_path
from distrec.features.catalogue import Catalogue


@dataclass(frozen=True)
class Directory:
    folder: str
    shards: int
    cut_parts: list[str]
    """The parts that came from `data.train`. To the saved model, their pairs count as seen."""
    pairs: dict[str, int]
    """The interactions of each part. Only ranking has any."""
    trained: dict[str, int]
    """By side, the entities that have training rows."""
    mean_weight: float
    crowding: dict[str, float]
    """By side, how many pairs the entity of a random training pair has."""

    @property
    def shard_paths(self) -> list[str]:
        return [shard_path(self.folder, shard) for shard in range(self.shards)]

    def catalogue(self, side: str) -> Catalogue:
        return Catalogue.load(f"{self.folder}/{side}.arrow")

    def save(self, catalogues: dict[str, Catalogue]) -> None:
        for side, catalogue in catalogues.items():
            catalogue.save(f"{self.folder}/{side}.arrow")
        described = {key: value for key, value in asdict(self).items() if key != "folder"}
        storage.write_json(f"{self.folder}/directory.json", described)

    @classmethod
    def load(cls, folder: str) -> "Directory":
        return cls(folder, **storage.read_json(f"{folder}/directory.json"))
