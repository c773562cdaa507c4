"""Which files a path, a folder or a glob stands for."""

import re
from dataclasses import replace

from distrec import storage
from distrec.data.formats import is_text
from distrec.data.not_data import is_note, is_of_a_run, runs_among
from distrec.data.table_formats import TableFinder
from distrec.data.walking import Info, Selection, info_of, real_path
from distrec.errors import InputError

_UUID_OR_NUMBER = re.compile(r"[0-9a-f]{8}(?:-?[0-9a-f]{4}){4}[0-9a-f]{8}|([0-9]+)")


def list_files(path: str, tables: TableFinder | None = None) -> dict[str, Info]:
    """Each file's path, in natural order, with what its filesystem says of it.

    A Delta table's files also have their `partitions`. `tables` may be shared by several calls.
    """
    tables = tables or TableFinder()
    if storage.is_file(path):
        return _committed({path: info_of(path)}, Selection(path), tables)
    exists = storage.exists(path)
    selection = Selection(path) if exists else Selection.of_glob(path)
    seen = selection.walk() if exists or (selection.steps and storage.is_folder(selection.base)) else {}
    tables.remember(selection.base, seen)
    taken, runs = {file: info for file, info in seen.items() if selection.takes(file)}, runs_among(seen)
    files = {
        file: info
        for file, info in taken.items()
        if info["type"] != "directory" and info["size"] and not is_of_a_run(file, runs)
    }
    files = _committed(files, selection, tables)
    data = {file: files[file] for file in sorted(files, key=natural_order) if not is_note(file)}
    if not data:
        found = exists or taken
        raise InputError(f"{path} {'holds no Parquet, CSV or TSV files' if found else 'does not exist'}.")
    return data


def natural_order(path: str) -> tuple[str, str]:
    """A key by which part-2 comes before part-10."""
    return _UUID_OR_NUMBER.sub(lambda found: found[0].zfill(24), path), path


def _committed(files: dict[str, Info], selection: Selection, tables: TableFinder) -> dict[str, Info]:
    """Of the files in a Delta table, those of its latest version, none of which may be missing."""
    kept, real_paths, met = {}, set(), set()
    for path, info in files.items():
        real = real_path(path)
        table = tables.table_of(real.rpartition("/")[0])
        if table is None or is_text(path):
            kept[path] = info
            continue
        met.add(table)
        if real in table.partitions:
            table.require_whole(real)
            kept[path] = info | {"partitions": table.partitions[real]}
            real_paths.add(real)
    real_selection = replace(selection, base=real_path(selection.base))
    for table in met:  # A commit may have come since the folder was listed.
        for real in sorted(filter(real_selection.takes, table.partitions.keys() - real_paths)):
            if not storage.is_file(real):
                raise InputError(f"The Delta table {table.root} lists {real}, which is not there. Repair it.")
            table.require_whole(real)
            path = selection.base + real.removeprefix(real_selection.base)
            kept[path] = info_of(path) | {"partitions": table.partitions[real]}
    if met and not kept:
        path = "/".join([selection.base, *selection.steps])
        raise InputError(
            f"{path} is not in its Delta table's latest version. Give the table's folder or, if these rows "
            "are not the table's, move them out of it."
        )
    return kept
