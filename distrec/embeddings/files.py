"""Large tables on storage. Each worker saves its own parts, and they are joined without being loaded."""

import shutil

import numpy as np
import torch

from distrec import storage
from distrec.embeddings.plain import PlainTables
from distrec.embeddings.tables import Part, Tables, TableSpec

_ROWS_AT_ONCE = 1 << 16


def save_parts(tables: Tables, folder: str) -> None:
    for part in tables.parts():
        with storage.open_file(_path(folder, part), "wb") as file:
            for rows in part.rows.split(_ROWS_AT_ONCE):
                file.write(rows.cpu().contiguous().numpy().data.cast("B"))


def restore_parts(tables: Tables, folder: str) -> None:
    for part in tables.parts():
        with storage.open_file(_path(folder, part)) as file:
            for rows in part.rows.split(_ROWS_AT_ONCE):
                content = bytearray(file.read(4 * rows.numel()))
                rows.copy_(torch.frombuffer(content, dtype=torch.float32).view_as(rows))


def join_parts(specs: list[TableSpec], parts_folder: str, folder: str) -> None:
    """Write each table as one .npy file."""
    for spec in specs:
        parts = f"{parts_folder}/{spec.field.index}"
        with storage.open_file(f"{folder}/{spec.field.index}.npy", "wb") as file:
            header = {"descr": "<f4", "fortran_order": False, "shape": (spec.field.size, spec.width)}
            np.lib.format.write_array_header_1_0(file, header)
            header_size = file.tell()
            for name in storage.names_in(parts):
                with storage.open_file(f"{parts}/{name}") as part:
                    shutil.copyfileobj(part, file, 1 << 22)
            if file.tell() - header_size != 4 * spec.field.size * spec.width:
                raise OSError(f"{parts} does not hold the whole table. Can every worker write there?")


def map_tables(specs: list[TableSpec], local_folder: str) -> PlainTables:
    """Tables that read from disk only the rows that are asked for."""
    paths = [f"{local_folder}/{spec.field.index}.npy" for spec in specs]
    arrays = [np.load(path, mmap_mode="c") for path in paths]
    return PlainTables(specs, [torch.from_numpy(array) for array in arrays])


def _path(folder: str, part: Part) -> str:
    return f"{folder}/{part.spec.field.index}/{part.start:010}"
