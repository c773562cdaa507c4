"""A downloaded public set as data frames, by distrec's own readers."""

from pathlib import Path

import pandas as pd
import pyarrow as pa

from distrec.datasets.convert import read_set


def frames_of(
    name: str, source: Path, **options: bool
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame, dict]:
    """The log, the users, the items, and a config without its paths."""
    with read_set(name, source, **options) as found:
        log, users, items = (pa.concat_tables(it).to_pandas() for it in (found.log, found.users, found.items))
        return log, users, items, found.settings
