"""Large tables on storage. Each worker saves its own parts, and nothing here holds a whole table."""

import shutil
from itertools import pairwise

import numpy as np
import torch

from distrec import storage
from distrec.embeddings.plain import PlainTables
from distrec.embeddings.tables import Tables, TableSpec

_BYTES_AT_ONCE = 1 << 24


def save_parts(tables: Tables, folder: str) -> bool:
    """Save this worker's rows and their optimiser state. Returns whether all of it is finite."""
    finite = True
    for part in tables.parts():
        for name, values in (("rows", part.rows), ("squares", part.squares)):
            finite &= save_rows(values, part.start, f"{folder}/{part.spec.field.index}/{name}")
    return finite


def restore_parts(tables: Tables, folder: str) -> None:
    """The workers that saved them may have been more or fewer."""
    for part in tables.parts():
        for name, values in (("rows", part.rows), ("squares", part.squares)):
            restore_rows(values, part.start, part.spec.field.size, f"{folder}/{part.spec.field.index}/{name}")


def save_rows(rows: torch.Tensor, start: int, folder: str) -> bool:
    """Rows of a float32 matrix, in a file that is named after the first of them."""
    finite = True
    with storage.open_file(f"{folder}/{start:010}", "wb") as file:
        for some in rows.view(-1).split(_BYTES_AT_ONCE // 4):
            finite &= bool(some.sum().isfinite())
            file.write(some.cpu().numpy().data.cast("B"))
    return finite


def restore_rows(rows: torch.Tensor, start: int, total: int, folder: str) -> None:
    """Fill rows from `start` on, of a matrix of `total` rows, from whichever files have them."""
    width, starts = rows.shape[1:].numel(), list(map(int, storage.names_in(folder)))
    if starts[:1] != [0]:
        raise FileNotFoundError(f"{folder} lacks its first rows")
    for first, stop in pairwise([*starts, total]):
        low, high = max(first, start), min(stop, start + len(rows))
        at = (low - first) * width * 4
        for some in (
            rows[low - start : high - start].view(-1).split(_BYTES_AT_ONCE // 4) if low < high else ()
        ):
            content = storage.read_bytes(f"{folder}/{first:010}", at, at := at + 4 * len(some))
            if len(content) != 4 * len(some):
                raise EOFError(f"{folder}/{first:010} is cut short")
            some.copy_(torch.frombuffer(bytearray(content), dtype=torch.float32))


def gather_rows(rows: torch.Tensor, sources: np.ndarray, path: str) -> None:
    """Fill rows from those of a joined table that `sources` names. Where it is zero, a row is left alone."""
    with storage.open_file(path) as file:
        np.lib.format.read_magic(file)
        (total, width), *_ = np.lib.format.read_array_header_1_0(file)
        header_size, step = file.tell(), _BYTES_AT_ONCE // (4 * width)
    order = np.argsort(sources, kind="stable")
    firsts = np.arange(1, total + step, step)
    for first, (low, high) in zip(
        firsts.tolist(), pairwise(np.searchsorted(sources[order], firsts)), strict=False
    ):
        if low < high:
            wanted, at = sources[order[low:high]] - first, header_size + 4 * width * first
            content = storage.read_bytes(path, at, at + 4 * width * (int(wanted[-1]) + 1))
            if len(content) < 4 * width * (wanted[-1] + 1):
                raise EOFError(f"{path} is cut short")
            found = np.frombuffer(content, np.float32).reshape(-1, width)[wanted]
            rows[order[low:high]] = torch.from_numpy(found).to(rows.device)


def join_parts(specs: list[TableSpec], parts_folder: str, folder: str) -> None:
    """Write each table as one .npy file."""
    for spec in specs:
        parts = f"{parts_folder}/{spec.field.index}/rows"
        with storage.open_file(f"{folder}/{spec.field.index}.npy", "wb") as file:
            header = {"descr": "<f4", "fortran_order": False, "shape": (spec.field.size, spec.width)}
            np.lib.format.write_array_header_1_0(file, header)
            header_size = file.tell()
            for name in storage.names_in(parts):
                with storage.open_file(f"{parts}/{name}") as part:
                    shutil.copyfileobj(part, file, _BYTES_AT_ONCE)
            if file.tell() - header_size != 4 * spec.field.size * spec.width:
                raise OSError(f"{parts} does not hold the whole table. Can every worker write there?")


def map_tables(specs: list[TableSpec], local_folder: str) -> PlainTables:
    """Tables that read from disk only the rows that are asked for."""
    paths = [f"{local_folder}/{spec.field.index}.npy" for spec in specs]
    arrays = [np.load(path, mmap_mode="c") for path in paths]
    return PlainTables(specs, [torch.from_numpy(array) for array in arrays])
