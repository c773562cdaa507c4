"""Arrow files, which are mapped from a local disk rather than read."""

from collections.abc import Iterable

import pyarrow as pa

from distrec import storage


def write_arrow(path: str, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    with storage.open_file(path, "wb") as file, pa.ipc.new_file(file, schema) as writer:
        for table in tables:
            writer.write_table(table)


def read_arrow(path: str) -> pa.Table:
    source = pa.memory_map(path) if storage.is_local(path) else pa.py_buffer(storage.read_bytes(path))
    return pa.ipc.open_file(source).read_all()
