"""From unknown files to the text of a config."""

from distrec.config import load_config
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
        "data": {
            "train": data,
            "label": label,
            "separator": separator,
            "encoding": encoding,
            "decimal": decimal,
            "quoted": quoted,
        },
        "user": {"id": user, "table": user_table},
        "item": {"id": item, "table": item_table},
        "output": "unused",
    }
    return str(Drafter(load_config(known)).draft())
