"""Large tables on storage. Each worker saves its own rows, and scoring maps only those that it needs."""

import io
from itertools import pairwise

import numpy as np
import torch

from distrec import storage
from distrec.artifacts.paths import TablePaths
from distrec.embeddings.plain import PlainTables
from distrec.embeddings.tables import LocalShard, Tables, TableSpec
from distrec.parallel import map_in_threads
from distrec.storage import Checksums, MappedFile

_BYTES_PER_BATCH, _READS_AHEAD, _REMOTE_THREADS = 1 << 24, 4, 4
_LONGEST_HEADER = 4096


def save_tables(tables: Tables, folder: TablePaths) -> bool:
    """Save this worker's rows and their optimiser state. Returns whether all of it is finite."""
    files = [
        (values, part.start, path)
        for part in tables.local_shards()
        for values, path in stored_as(part, folder)
    ]
    return all(list(map_in_threads(lambda file: save_rows(*file), files, _threads_for(folder))))


def restore_tables(tables: Tables, folder: TablePaths) -> None:
    """The workers that saved them may have been more or fewer."""
    for part in tables.local_shards():
        for values, path in stored_as(part, folder):
            restore_rows(values, part.start, part.spec.field.size, path)


def stored_as(part: LocalShard, folder: TablePaths) -> list[tuple[torch.Tensor, str]]:
    index = part.spec.field.index
    return [(part.rows, folder.rows(index)), (part.accumulator, folder.accumulator(index))]


def save_rows(rows: torch.Tensor, start: int, folder: str) -> bool:
    """Rows of a float32 matrix, in a file that is named after the first of them."""
    finite = True
    with storage.write_summed(f"{folder}/{start:010}") as file:
        for chunk in rows.view(-1).split(_BYTES_PER_BATCH // 4):
            finite &= bool(chunk.sum().isfinite())
            file.write(chunk.cpu().numpy().data.cast("B"))
    return finite


def restore_rows(rows: torch.Tensor, start: int, total: int, folder: str) -> None:
    """Fill rows from `start` on, of a matrix of `total` rows, from whichever files have them."""
    width = rows.shape[1:].numel()
    for path, offset, held in _files_of(folder, total):
        low, high = max(held.start, start), min(held.stop, start + len(rows))
        at = offset + (low - held.start) * width * 4
        if low < high:
            chunks = rows[low - start : high - start].view(-1).split(_BYTES_PER_BATCH // 4)
            wanted = [(path, at + place * _BYTES_PER_BATCH, len(chunk)) for place, chunk in enumerate(chunks)]
            contents = map_in_threads(lambda request: _read_floats(*request), wanted, _READS_AHEAD)
            for chunk, floats in zip(chunks, contents, strict=True):
                chunk.copy_(torch.from_numpy(floats.copy()))


def gather_rows(rows: torch.Tensor, sources: np.ndarray, total: int, table: str) -> None:
    """Fill rows from those of a stored matrix that `sources` names. Where it is -1, a row is left alone."""
    width, order = rows.shape[1:].numel(), np.argsort(sources, kind="stable")
    sources, step = sources[order], _BYTES_PER_BATCH // (4 * width)
    for path, offset, held in _files_of(table, total):
        firsts = [*held[::step], held.stop]
        for first, (low, high) in zip(firsts, pairwise(np.searchsorted(sources, firsts)), strict=False):
            if low < high:
                wanted, at = sources[low:high] - first, offset + (first - held.start) * width * 4
                stored = _read_floats(path, at, width * (int(wanted[-1]) + 1)).reshape(-1, *rows.shape[1:])
                rows[order[low:high]] = torch.from_numpy(stored[wanted]).to(rows.device)


def join_tables(specs: list[TableSpec], parts_folder: TablePaths, folder: TablePaths) -> None:
    """Write each table as one .npy file."""

    def join(spec: TableSpec) -> None:
        parts = parts_folder.rows(spec.field.index)
        with storage.write_summed(folder.joined(spec.field.index)) as file:
            header = {"descr": "<f4", "fortran_order": False, "shape": (spec.field.size, spec.width)}
            np.lib.format.write_array_header_1_0(file, header)
            header_size = file.size
            for name in _parts_in(parts):
                for content in storage.read_chunks(f"{parts}/{name}"):
                    file.write(content)
            if file.size - header_size != 4 * spec.field.size * spec.width:
                raise OSError(f"{parts} does not hold the whole table. Can every worker write there?")

    list(map_in_threads(join, specs, _threads_for(folder)))


class MappedMatrix:
    """A .npy file of float32 rows."""

    def __init__(self, checksums: Checksums, name: str) -> None:
        self._file = MappedFile(checksums, name)
        self._file.verify_ranges(np.zeros(1, np.int64), _LONGEST_HEADER)
        header = io.BytesIO(self._file.content[:_LONGEST_HEADER])
        np.lib.format.read_magic(header)
        shape, by_column, kind = np.lib.format.read_array_header_1_0(header)
        if by_column:
            raise ValueError(f"{name} is not stored by row")
        self._start, self._row_bytes = header.tell(), shape[1] * kind.itemsize
        self.unverified = np.frombuffer(self._file.content, kind, np.prod(shape), self._start).reshape(shape)

    def verify_rows(self, rows: np.ndarray) -> None:
        if not self._file.verified:
            starts = self._start + rows.astype(np.int64) * self._row_bytes
            self._file.verify_ranges(starts, self._row_bytes)

    def take(self, rows: np.ndarray) -> np.ndarray:
        self.verify_rows(rows)
        return self.unverified[rows]

    def whole(self) -> np.ndarray:
        self._file.verify()
        return self.unverified


class MappedTables(PlainTables):
    """Stored tables that read from disk, and verify, only the rows that are asked for."""

    def __init__(self, specs: list[TableSpec], checksums: Checksums, inside: TablePaths) -> None:
        """`inside` is the tables' folder within the one that the checksums are of."""
        self._matrices = [MappedMatrix(checksums, inside.joined(spec.field.index)) for spec in specs]
        super().__init__(specs, [torch.from_numpy(matrix.unverified) for matrix in self._matrices])

    def fetch(self, codes: list[torch.Tensor]) -> list[torch.Tensor]:
        for matrix, rows in zip(self._matrices, codes, strict=True):
            matrix.verify_rows(rows.numpy())
        return super().fetch(codes)


def _files_of(table: str, total: int) -> list[tuple[str, int, range]]:
    """Of a joined table or a folder of parts: each file, the byte at which its rows start, and those rows."""
    if table.endswith(".npy"):
        with storage.open_file(table, block_size=4096) as file:
            np.lib.format.read_magic(file)
            np.lib.format.read_array_header_1_0(file)
            return [(table, file.tell(), range(total))]
    starts = list(map(int, _parts_in(table)))
    if starts[:1] != [0]:
        raise FileNotFoundError(f"{table} lacks its first rows")
    return [(f"{table}/{first:010}", 0, range(first, stop)) for first, stop in pairwise([*starts, total])]


def _threads_for(folder: str) -> int:
    return 1 if storage.is_local(folder) else _REMOTE_THREADS


def _parts_in(folder: str) -> list[str]:
    return [name for name in storage.names_in(folder) if name.isdigit()]


def _read_floats(path: str, start: int, count: int) -> np.ndarray:
    content = storage.read_bytes(path, start, start + 4 * count)
    if len(content) != 4 * count:
        raise EOFError(f"{path} is cut short")
    return np.frombuffer(content, np.float32)
