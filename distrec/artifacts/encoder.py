"""The stored encoder and catalogues. Their Arrow files are mapped from a local disk rather than read."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, replace

import numpy as np
import pyarrow as pa
import safetensors.numpy

from distrec import storage
from distrec.artifacts.paths import EncoderPaths
from distrec.config import Config
from distrec.features.catalogue import Catalogue
from distrec.features.counters import CounterScale
from distrec.features.encoder import Encoder
from distrec.features.layout import Field, Layout
from distrec.features.numeric import Standardiser, stored_buckets
from distrec.features.target_encoding import TargetEncoding
from distrec.features.values import SideTable
from distrec.features.vocabulary import Vocabulary

_COUNTS = ("trained", "foreseen", "listed")
_TRANSFORMS: dict[str, Callable] = {
    "number": stored_buckets,
    "vector": Standardiser,
    "record": TargetEncoding,
    "counter": CounterScale,
}


def save_encoder(encoder: Encoder, folder: EncoderPaths) -> None:
    arrays, described = {}, []
    for field in encoder.layout.fields:
        transform, settings = encoder.transforms.get(field.name), {}
        for key in getattr(transform, "__dataclass_fields__", ()):
            if isinstance(value := getattr(transform, key), np.ndarray):
                arrays[f"{field.index}.{key}"] = np.ascontiguousarray(value)
            else:
                settings[key] = value
        described.append({"field": asdict(field), "coding": settings})
    storage.write_json(folder.fields, described)
    storage.write_bytes(folder.transforms, safetensors.numpy.save(arrays))
    for side, side_table in encoder.side_tables.items():
        write_arrow(folder.side_table(side), side_table.table.schema, [side_table.table])


def load_layout(folder: EncoderPaths) -> Layout:
    fields = [Field(**entry["field"]) for entry in storage.read_json(folder.fields)]
    return Layout(tuple(replace(field, parents=tuple(field.parents)) for field in fields))


def load_encoder(
    config: Config, folder: EncoderPaths, side_tables: dict[str, SideTable] | None = None
) -> Encoder:
    """With the side tables that it was saved with, unless others are given."""
    layout = load_layout(folder)
    settings = [entry["coding"] for entry in storage.read_json(folder.fields)]
    for name, array in safetensors.numpy.load(storage.read_bytes(folder.transforms)).items():
        index, key = name.split(".")
        settings[int(index)][key] = array
    transforms = {
        field.name: _TRANSFORMS.get(field.kind, Vocabulary)(**arguments)
        for field, arguments in zip(layout.fields, settings, strict=True)
        if arguments
    }
    if side_tables is None:
        sides = [side for side, entity in config.entities.items() if entity.table]
        side_tables = {side: SideTable(read_arrow(folder.side_table(side))) for side in sides}
    return Encoder(config, layout, transforms, side_tables)


def save_catalogue(catalogue: Catalogue, path: str) -> None:
    table = catalogue.table.replace_schema_metadata({name: str(getattr(catalogue, name)) for name in _COUNTS})
    write_arrow(path, table.schema, [table])


def load_catalogue(path: str) -> Catalogue:
    table = read_arrow(path)
    return Catalogue(table, *(int(table.schema.metadata[name.encode()]) for name in _COUNTS))


def write_arrow(path: str, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    with storage.open_file(path, "wb") as file, pa.ipc.new_file(file, schema) as writer:
        for table in tables:
            writer.write_table(table)


def read_arrow(path: str) -> pa.Table:
    source = pa.memory_map(path) if storage.is_local(path) else pa.py_buffer(storage.read_bytes(path))
    return pa.ipc.open_file(source).read_all()
