"""The section on what each feature is worth."""

from statistics import NormalDist
from typing import Any

from distrec.report.panels import Row, Section, Table
from distrec.report.run import PART_NAMES, Run, shown

# The chance that noise alone makes a finding of any of the features.
FALSE_ALARMS = 0.05


def judged_fields(run: Run) -> list[dict[str, Any]]:
    """Each with its margin, and whether its cost is `clear` of noise. Those come first, costliest on top."""
    fields, judged = [it for it in run.insights.get("features", []) if it["rows"]], []
    for it in fields:
        margin = _errors_needed(len(fields)) * (it["error"] or 0)
        judged.append(it | {"margin": margin, "clear": 0 < margin < abs(it["cost"] or 0)})
    return sorted(judged, key=lambda it: (not it["clear"], -(it["cost"] or 0), -it["relevance"]))


def costs(run: Run) -> Section | None:
    if not (fields := judged_fields(run)):
        return None
    lead = f"How much {run.loss_name} grows when one field is missing from every row, with no retraining."
    relevance = "Relevance is a field's share of what moves the score."
    groups = {"": fields}
    if run.ranks:
        lead = f"How much {run.loss_name} falls when users or items that are placed by features lose one."
        relevance = "Relevance is a feature's share of what moves the placing."
        groups = {side: [it for it in fields if it["side"] == side] for side in ("user", "item")}
    headings = ["Field", "", "Cost", "Standard error", "Relevance", "Sample"]
    tables = [
        Table(side and f"New {side}s", headings, list(map(_row, own)), wide=True)
        for side, own in groups.items()
    ]
    method = (
        f"Each cost is paired: the same sample of {PART_NAMES[run.insights['part']]} {run.unit} is scored "
        f"with and without the field. Whiskers are {_errors_needed(len(fields)):.1f} standard errors, "
        f"which allows for looking at {len(fields)} at once. A grey cost cannot be told from noise. "
        f"{relevance} Fields that say the same cover for each other, so one can be relevant and cost little."
    )
    if untried := len(run.insights["features"]) - len(fields):
        method += f" The {untried:,} fields of least relevance were not tried."
    return Section("features", "The cost of losing each feature", lead, tables, method)


def _row(field: dict[str, Any]) -> Row:
    cells = [shown(field["cost"], "+z.2%"), shown(field["error"], ".2%"), shown(field["relevance"], ".1%")]
    cells.append(shown(field["rows"]))
    tag = field["side"] + " ID" * (field["kind"] == "id")
    return Row(field["name"], cells, field["cost"], field["margin"], tag, faint=not field["clear"])


def _errors_needed(fields: int) -> float:
    return NormalDist().inv_cdf(1 - FALSE_ALARMS / 2 / fields)
