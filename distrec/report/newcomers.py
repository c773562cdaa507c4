"""The section on really new users and items, against known ones."""

from typing import Any

from distrec.report.panels import Row, Section, Table
from distrec.report.run import METRIC_NAMES, PART_NAMES, Run, shown

_SLICE_NAMES = {"known": "Known", "new_user": "New user", "new_item": "New item"}


def slices(run: Run) -> dict[str, dict[str, Any]]:
    """The leading part's figures, with those of the known ones."""
    report = run.metrics[run.part or ""]
    if not run.ranks:
        return report
    everyone, new = report["as_is"], report["new_user"]
    known = {key: everyone[key] - new[key] for key in ("rows", "users")}
    for key in everyone.keys() - known.keys():  # Means over users, so the known ones' follow from the others.
        total = (everyone[key] or 0) * everyone["users"] - (new[key] or 0) * new["users"]
        known[key] = max(total, 0.0) / known["users"] if known["users"] else None
    return report | {"known": known}


def new_and_known(run: Run) -> Section | None:
    if not (run.part and run.id_sides):
        return None
    report = slices(run)
    keys = {"click": ["auc", "logloss"], "rating": ["rmse", "mae"], "ranking": ["ndcg@100", "recall@100"]}
    columns = [*keys[run.config.task], run.unit]
    rows, chance = [], 0.5 * (run.metric == "auc")
    for name in ("known", *(f"new_{side}" for side in run.id_sides)):
        label = _SLICE_NAMES[name]
        figure, cells = report[name][run.metric], [shown(report[name][key]) for key in columns]
        if run.ranks and name == "new_item":  # An easier task, so a bar would mislead.
            rows.append(Row(label, cells, tag="among new ones alone"))
        else:
            rows.append(Row(label, cells, None if figure is None else figure - chance))
    bar = run.metric_name + " above chance" * bool(chance)
    headings = ["", bar, *(METRIC_NAMES.get(key, key.capitalize()) for key in columns)]
    tables = [Table(f"All {PART_NAMES[run.part]} {run.unit}", headings, rows, wide=True)]
    method = "These are different rows, so a gap also reflects who is new, and not only what the model knows."
    if "by_activity" in run.insights:
        tables += [
            _groups("By the user's activity", run.insights["by_activity"], "NDCG@100", "Users"),
            _groups("By the item's popularity", run.insights["by_popularity"], "In top 100", "Choices"),
        ]
        size = run.insights["missing"]
        method += f" The smaller tables rank {size['items']:,} items for {run.sample(size['rows'])}."
        method += " Whiskers are two standard errors."
    whom = " and ".join(f"{side}s" for side in run.id_sides)
    lead = f"{whom.capitalize()} that have no training rows at all, against those that do."
    return Section("new", f"New {whom}", lead, tables, method)


def _groups(title: str, groups: list[dict[str, Any]], metric: str, unit: str) -> Table:
    rows = []
    for it in groups:
        label = " to ".join(f"{end:,}" for end in sorted({it["fewest"], it["most"]})) if it["most"] else "New"
        rows.append(Row(label, [shown(it["mean"]), shown(it["rows"])], it["mean"], 2 * (it["error"] or 0)))
    return Table(title, ["Training pairs", "", metric, unit], rows)
