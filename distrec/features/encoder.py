"""The one encoder, for training and for scoring."""

from dataclasses import asdict, dataclass, replace

import numpy as np
import pyarrow as pa
import safetensors.numpy

from distrec import storage
from distrec.config import Config
from distrec.features.buckets import Buckets
from distrec.features.crosses import cross_codes
from distrec.features.layout import Field, Layout
from distrec.features.sets import set_codes
from distrec.features.values import SideTable, Values, read_values
from distrec.features.vocabulary import Vocabulary

Coding = Vocabulary | Buckets


@dataclass(frozen=True)
class Encoder:
    config: Config
    layout: Layout
    codings: dict[str, Coding]
    side_tables: dict[str, SideTable]

    def __post_init__(self) -> None:
        # Built now, the indexes travel with the encoder and are not built again by every task.
        for indexed in (*self.codings.values(), *self.side_tables.values()):
            getattr(indexed, "index", None)

    @property
    def stored_columns(self) -> set[str]:
        """The features that rows need not bring, because a side table has them."""
        return {name for side in self.side_tables.values() for name in side.table.column_names[1:]}

    def read(self, rows: pa.Table) -> dict[str, Values]:
        return read_values(self.config, self.side_tables, rows)

    def encode(self, values: dict[str, Values]) -> np.ndarray:
        """The int32 codes [rows, slots] of what `read` gave."""
        features = self.config.features
        # Filled field by field, so each field's slots are kept adjacent in memory.
        codes = np.empty((self.layout.width, len(values[self.config.user.id])), np.int32).T
        for field in self.layout.fields:
            coding = self.codings.get(field.name)
            if coding is None:
                parents = [self.layout.fields[index] for index in field.parents]
                codes[:, field.slots] = cross_codes(field, parents, codes)
            elif field.kind == "set" and isinstance(coding, Vocabulary):
                max_length = features[field.name].max_length
                codes[:, field.slots] = set_codes(values[field.name], coding, max_length, field.width)
            else:
                codes[:, field.start] = coding.codes(values[field.name])
        return codes

    def save(self, folder: str) -> None:
        arrays, described = {}, []
        for field in self.layout.fields:
            settings = {}
            if coding := self.codings.get(field.name):
                settings = {key: getattr(coding, key) for key in coding.__dataclass_fields__}
                arrays[str(field.index)] = settings.pop("edges" if isinstance(coding, Buckets) else "keys")
            described.append({"field": asdict(field), "coding": settings})
        storage.write_json(f"{folder}/fields.json", described)
        storage.write_bytes(f"{folder}/codings.safetensors", safetensors.numpy.save(arrays))
        for side, side_table in self.side_tables.items():
            with (
                storage.open_file(f"{folder}/{side}.arrow", "wb") as file,
                pa.ipc.new_file(file, side_table.table.schema) as writer,
            ):
                writer.write_table(side_table.table)


def load_layout(folder: str) -> Layout:
    fields = [Field(**entry["field"]) for entry in storage.read_json(f"{folder}/fields.json")]
    return Layout(tuple(replace(field, parents=tuple(field.parents)) for field in fields))


def load_encoder(config: Config, local_folder: str) -> Encoder:
    layout = load_layout(local_folder)
    arrays = safetensors.numpy.load_file(f"{local_folder}/codings.safetensors")
    codings: dict[str, Coding] = {}
    for field, entry in zip(layout.fields, storage.read_json(f"{local_folder}/fields.json"), strict=True):
        if entry["coding"]:
            kind = Buckets if "seen" in entry["coding"] else Vocabulary
            codings[field.name] = kind(arrays[str(field.index)], **entry["coding"])
    side_tables = {
        side: SideTable(pa.ipc.open_file(pa.memory_map(f"{local_folder}/{side}.arrow")).read_all())
        for side, entity in config.entities.items()
        if entity.table
    }
    return Encoder(config, layout, codings, side_tables)
