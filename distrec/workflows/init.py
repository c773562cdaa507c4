"""From unknown files to the text of a config."""

from distrec.config import load_config
from distrec.data.dialect import Dialect
from distrec.inspection.drafting import Drafter
from distrec.storage import PathLike


def init(
    data: PathLike,
    *,
    user: str,
    item: str,
    label: str | None = None,
    user_table: PathLike | None = None,
    item_table: PathLike | None = None,
    separator: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    quoted: bool | str | None = None,
) -> str:
    """A commented YAML config for a file, folder or glob. With no label, the task is ranking."""
    known = {
        "task": "click" if label else "ranking",
        "data": {"train": data, "label": label},
        "user": {"id": user, "table": user_table},
        "item": {"id": item, "table": item_table},
        "output": "unused",
    }
    config = load_config(known)
    dialect = Dialect.to_score(config, separator=separator, encoding=encoding, decimal=decimal, quoted=quoted)
    return str(Drafter(config, dialect).draft())
