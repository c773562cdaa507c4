"""The top of the page: what the run found, in plain words."""

from dataclasses import dataclass
from statistics import fmean
from typing import Any

from distrec.report.features import judged_fields
from distrec.report.newcomers import slices
from distrec.report.run import PART_NAMES, Run, counted, shown

# Under this many rows, or users or their choices, a figure comes with a warning.
FEW_ROWS, FEW_USERS = 1000, 100


@dataclass(frozen=True)
class Finding:
    topic: str
    figure: str
    words: str


def subtitle(run: Run) -> str:
    config, train, sweep = run.config, run.metrics["train"], run.metrics.get("tune")
    rows = counted(train["rows"], "pair" if run.ranks else "row")
    work = f"trained for {counted(train['epochs'], 'epoch')} on {rows}"
    work = work if train["epochs"] else "carried over with no new steps"
    won = f" It is the best of {counted(sweep['trials'], 'trial')} in a sweep." if sweep else ""
    refit = ""
    if "refit" in run.metrics:
        cut = counted(run.metrics["refit"]["rows"], "pair" if run.ranks else "row")
        refit = f" This page describes it before its refit: the saved model has also learnt the {cut} that were cut."
    return f"A {config.task} model, {config.model.name}, {work}.{won}{refit}"


def findings(run: Run) -> list[Finding]:
    if not run.part:
        words = "This run has no validation or test rows, so nothing here says how good the model is."
        return [Finding("Accuracy", "Not measured", words)]
    found = (
        _accuracy(run),
        *(_newcomers(run, side) for side in run.id_sides),
        _missing(run),
        _costliest(run),
    )
    return [it for it in (*found, _calibration(run)) if it]


def _accuracy(run: Run) -> Finding:
    figures = slices(run)["as_is"]
    words = f"{run.metric_name} on all {figures[run.unit]:,} {PART_NAMES[run.part or '']} {run.unit}"
    ending = ", which leave it undefined." if figures[run.metric] is None else ", as they are."
    return Finding("Accuracy", shown(figures[run.metric]), words + ending)


def _newcomers(run: Run, side: str) -> Finding | None:
    report, topic = slices(run), f"A new {side}"
    new, known = report[f"new_{side}"], report["known"][run.metric]
    if not (count := new[run.unit]):
        return Finding(topic, "None met", f"No {PART_NAMES[run.part or '']} row has a new {side}.")
    if run.ranks and side == "item":
        return _new_items_found(run.insights.get("by_popularity", []))
    against = "" if known is None else f", against {known:.4f} for known ones"
    where = f"for {counted(count, 'new user')}" if run.ranks else f"on {counted(count, 'row')} of new {side}s"
    doubt = _doubt(count, FEW_USERS if run.ranks else FEW_ROWS)
    return Finding(topic, shown(new[run.metric]), f"{run.metric_name} {where}{against}.{doubt}")


def _new_items_found(groups: list[dict[str, Any]]) -> Finding | None:
    """`new_item` ranks them among themselves. Only here do they compete with the known ones."""
    if len(groups) < 2 or groups[0]["most"]:
        return None
    new, *known = groups
    rate = fmean([it["mean"] for it in known], [it["rows"] for it in known])
    words = f"Of {counted(new['rows'], 'choice')} of new items, the share that was in the user's top 100"
    words += f", against {rate:.1%} for known items.{_doubt(new['rows'], FEW_USERS)}"
    return Finding("A new item", f"{new['mean']:.1%}", words)


def _doubt(count: int, few: int) -> str:
    return " So few give a rough figure." * (count < few)


def _missing(run: Run) -> Finding | None:
    missing = run.insights.get("missing", {"curves": {}})
    name, curve = next(iter(missing["curves"].items()), ("", []))
    if len(curve) < 2 or None in curve:
        return None
    whose = f"a new {name}'s" if run.ranks else run.content
    words = f"The change in {run.metric_name} when {missing['shares'][-1]:.0%} of {whose} values go missing"
    words += f", with a standard error of {shown(missing['error'])}."
    return Finding("Missing values", f"{curve[-1] - curve[0]:+z.4f}", words)


def _costliest(run: Run) -> Finding | None:
    if not (features := [it for it in judged_fields(run) if it["kind"] != "id"]):
        return None
    topic = "The costliest feature to lose"
    if not (clear := [it for it in features if it["clear"] and it["cost"] > 0]):
        return Finding(topic, "None stands out", "No single feature's loss can be told from noise.")
    top = clear[0]
    effect = f"of a new {top['side']} falls" if run.ranks else "grows"
    among = f"The cost is clear of noise for {len(clear)} of {counted(len(features), 'feature')}."
    cost = f"{top['cost']:.1%}" if top["cost"] >= 0.001 else "less than 0.1%"
    words = f"Without it, {run.loss_name} {effect} by {cost}."
    return Finding(topic, top["name"], f"{words} {among}")


def _calibration(run: Run) -> Finding | None:
    if (ratio := slices(run)["as_is"].get("calibration")) is None:
        return None
    words = f"The model predicts {100 * ratio:,.0f} clicks for every 100 real ones."
    return Finding("Calibration", f"{ratio:.3f}", words)
