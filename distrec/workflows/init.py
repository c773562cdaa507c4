"""From unknown files to the text of a config."""

from distrec.config import load_config
from distrec.errors import InputError
from distrec.inspection.init.drafting import Drafter
from distrec.readers.formats import Dialect
from distrec.workflows.frames import Rows, taking_rows


@taking_rows("data", "user_table", "item_table")
def init(
    data: Rows,
    *,
    user: str | None = None,
    item: str | None = None,
    label: str | None = None,
    user_table: Rows | None = None,
    item_table: Rows | None = None,
    separator: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    quoted: bool | str | None = None,
) -> str:
    """A commented YAML config for a file, folder, glob or data frame. With no label, the task is ranking.

    Ranking needs both IDs. Clicks and ratings can do with one or none. The draft names a data frame after its
    argument, as in `data.parquet`: save it as that, or put it in that place of the loaded config.
    """
    if not (label or (user and item)):
        raise InputError("Give --label for clicks or ratings, or both --user and --item for ranking.")
    for side, name, table in (("user", user, user_table), ("item", item, item_table)):
        if table is not None and not name:
            raise InputError(f"--{side}-table is joined to the log by an ID, so it needs --{side}.")
    if twice := [name for name in (user, item) if name and [user, item, label].count(name) > 1]:
        raise InputError(f"--label, --user and --item must be different columns, but two are {twice[0]!r}.")
    known = {
        "task": "click" if label else "ranking",
        "data": {"train": data, "label": label},
        "user": {"id": user or "", "table": user_table},
        "item": {"id": item or "", "table": item_table},
        # A config needs some input, and which columns are features is yet to be found.
        "context": {} if user or item else {"features": {f"not {label}": "category"}},
        "output": "unused",
    }
    config = load_config(known)
    dialect = Dialect.to_score(config, separator=separator, encoding=encoding, decimal=decimal, quoted=quoted)
    return str(Drafter(config, dialect).draft())
