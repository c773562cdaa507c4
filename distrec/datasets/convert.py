"""Turning a downloaded public set into Parquet and a config."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import groupby
from typing import Any, NamedTuple

import pyarrow as pa

from distrec import storage
from distrec.datasets import avazu, criteo, ebnerd, kuairand, mind, movielens, zhihurec
from distrec.datasets.download import Converted, open_download
from distrec.datasets.parts import open_parts
from distrec.datasets.writing import CONFIG, ITEMS, USERS, replacing_set, write_config, write_parquet
from distrec.errors import InputError, did_you_mean

LOG = "log.parquet"
ROWS_PER_FILE = 1 << 26
"""A longer log goes on in more files, because each task reads the whole of a file's footer."""
MARK = "# Written by `distrec dataset`, from:\n"


class PublicSet(NamedTuple):
    convert: Callable[..., Converted]
    files: tuple[str, ...]
    credit: str
    in_parts: bool = False
    """Whether each of the publisher's splits has the files. `convert` is then given them all."""


SETS = {
    "ml-100k": PublicSet(movielens.ml_100k, movielens.FILES_100K, movielens.CREDIT),
    "ml-1m": PublicSet(movielens.ml_1m, movielens.FILES_1M, movielens.CREDIT),
    "ml-10m": PublicSet(movielens.ml_10m, movielens.FILES_10M, movielens.CREDIT),
    "kuairand": PublicSet(kuairand.kuairand, kuairand.FILES, kuairand.CREDIT),
    "zhihurec": PublicSet(zhihurec.zhihurec, zhihurec.FILES, zhihurec.CREDIT),
    "criteo": PublicSet(criteo.criteo, criteo.FILES, criteo.CREDIT),
    "avazu": PublicSet(avazu.avazu, avazu.FILES, avazu.CREDIT),
    "ebnerd": PublicSet(ebnerd.ebnerd, ebnerd.FILES, ebnerd.CREDIT, in_parts=True),
    "mind": PublicSet(mind.mind, mind.FILES, mind.CREDIT, in_parts=True),
}


def dataset(name: str, source: storage.PathLike, out: storage.PathLike) -> str:
    """Write a download's log, any user and item tables and a config into `out`. Returns the config's path."""
    folder = storage.absolute(out)
    with read_set(name, source) as data:
        sides = {file: tables for file, tables in {USERS: data.users, ITEMS: data.items}.items() if tables}
        with replacing_set(folder, [CONFIG, LOG, *sides]) as staging:
            for file, tables in sides.items():
                write_parquet(f"{staging}/{file}", tables)
            log = _write_log(staging, data.log)
            write_config(staging, folder, log, f"{MARK}# {SETS[name].credit}\n", data.settings)
    return f"{folder}/{CONFIG}"


@contextmanager
def read_set(name: str, source: storage.PathLike, **options: Any) -> Iterator[Converted]:
    if name not in SETS:
        raise InputError(
            f"There is no set named {name!r}.{did_you_mean(name, SETS)} Known: {', '.join(SETS)}."
        )
    public_set = SETS[name]
    if public_set.in_parts:
        with open_parts(source, public_set.files) as parts:
            yield public_set.convert(*parts, **options)
    else:
        with open_download(source, public_set.files) as download:
            yield public_set.convert(download, **options)


def _write_log(folder: str, tables: Iterable[pa.Table]) -> list[str]:
    """Returns the names of its files."""
    names, rows = [], 0

    def part_of(table: pa.Table) -> int:
        nonlocal rows
        part, rows = rows // ROWS_PER_FILE, rows + table.num_rows
        return part

    for part, group in groupby(tables, part_of):
        names.append(f"log{part + 1}.parquet" if part else LOG)
        write_parquet(f"{folder}/{names[-1]}", group)
    return names
