"""The section on what each feature is worth."""

from statistics import NormalDist
from typing import Any

from distrec.report.charts import PageSection, Row, Table
from distrec.report.run import PART_NAMES, RunView, shown

# The chance that noise alone makes a finding of any of the features.
FALSE_ALARMS = 0.05


def fields_by_cost(run: RunView) -> list[dict[str, Any]]:
    """Each with its margin, and whether its cost is `clear` of noise. Those come first, costliest on top."""
    fields, costed = [field for field in run.insights.get("features", []) if field["rows"]], []
    for field in fields:
        margin = _errors_needed(len(fields)) * (field["error"] or 0)
        costed.append(field | {"margin": margin, "clear": 0 < margin < abs(field["cost"] or 0)})
    return sorted(costed, key=lambda field: (not field["clear"], -(field["cost"] or 0), -field["relevance"]))


def costs(run: RunView) -> PageSection | None:
    if not (fields := fields_by_cost(run)):
        return None
    lead = run.cost_lead.format(run.loss_name)
    groups = {side: [field for field in fields if side in ("", field["side"])] for side in run.cost_groups}
    headings = ["Field", "", "Cost", "Standard error", "Relevance", "Sample"]
    tables = [
        Table(side and f"New {side}s", headings, list(map(_row, group)), wide=True)
        for side, group in groups.items()
    ]
    method = (
        f"Each cost is paired: the same sample of {PART_NAMES[run.insights['part']]} {run.unit} is scored "
        f"with and without the field. Whiskers are {_errors_needed(len(fields)):.1f} standard errors, "
        f"which allows for looking at {len(fields)} at once. A grey cost cannot be told from noise. "
        f"{run.relevance} Fields that say the same cover for each other, "
        "so one can be relevant and cost little."
    )
    if untried := len(run.insights["features"]) - len(fields):
        method += f" The {untried:,} fields of least relevance were not tried."
    return PageSection("features", "The cost of losing each feature", lead, tables, method)


def _row(field: dict[str, Any]) -> Row:
    cells = [shown(field["cost"], "+z.2%"), shown(field["error"], ".2%"), shown(field["relevance"], ".1%")]
    cells.append(shown(field["rows"]))
    tag = f"{field['side']} ID" if field["kind"] == "id" else field["side"]
    return Row(field["name"], cells, field["cost"], field["margin"], tag, faint=not field["clear"])


def _errors_needed(fields: int) -> float:
    return NormalDist().inv_cdf(1 - FALSE_ALARMS / 2 / fields)
