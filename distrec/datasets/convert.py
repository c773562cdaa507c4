"""Turning a downloaded public set into Parquet and a config."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

from distrec import storage
from distrec.datasets import kuairand, movielens, zhihurec
from distrec.datasets.download import Converted, open_download
from distrec.datasets.writing import ITEMS, USERS, check_replaceable, write_config, write_parquet
from distrec.errors import InputError, did_you_mean

LOG = "log.parquet"
MARK = "# Written by `distrec dataset`, from:\n"


class PublicSet(NamedTuple):
    convert: Callable[..., Converted]
    files: tuple[str, ...]
    credit: str


SETS = {
    "ml-100k": PublicSet(movielens.ml_100k, movielens.FILES_100K, movielens.CREDIT),
    "ml-1m": PublicSet(movielens.ml_1m, movielens.FILES_1M, movielens.CREDIT),
    "ml-10m": PublicSet(movielens.ml_10m, movielens.FILES_10M, movielens.CREDIT),
    "kuairand": PublicSet(kuairand.kuairand, kuairand.FILES, kuairand.CREDIT),
    "zhihurec": PublicSet(zhihurec.zhihurec, zhihurec.FILES, zhihurec.CREDIT),
}


def dataset(name: str, source: storage.PathLike, out: storage.PathLike) -> str:
    """Write a download's log, user and item tables and a config into `out`. Returns the config's path."""
    folder = storage.absolute(out)
    check_replaceable(folder, LOG, MARK)
    # No file appears until all are written, so a bad download leaves no part of a set to train on.
    with read_set(name, source) as found, ExitStack() as files:
        for file, tables in {USERS: found.users, ITEMS: found.items, LOG: found.log}.items():
            write_parquet(files.enter_context(storage.write_whole(f"{folder}/{file}")), tables)
        return write_config(folder, LOG, f"{MARK}# {SETS[name].credit}\n", found.settings)


@contextmanager
def read_set(name: str, source: storage.PathLike, **options: Any) -> Iterator[Converted]:
    if name not in SETS:
        raise InputError(
            f"There is no set named {name!r}.{did_you_mean(name, SETS)} Known: {', '.join(SETS)}."
        )
    with open_download(source, SETS[name].files) as download:
        yield SETS[name].convert(download, **options)
