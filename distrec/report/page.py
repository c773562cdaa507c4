"""The page: what the run found in plain words, and then the sections in their order."""

from dataclasses import dataclass
from statistics import fmean
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from distrec.report import accuracy, features, training
from distrec.report.features import fields_by_cost
from distrec.report.run import PART_NAMES, RunView, counted, shown

_SECTIONS = (
    accuracy.history_age,
    accuracy.missing_values,
    accuracy.new_and_known,
    features.costs,
    accuracy.calibration,
    training.curves,
    training.sampling,
    training.warm_start,
    training.time_spent,
    accuracy.all_metrics,
)
_TEMPLATES = Environment(
    loader=PackageLoader("distrec.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render_report(run: RunView) -> bytes:
    page = _TEMPLATES.get_template("page.html").render(
        name=run.config.output.rsplit("/", 1)[-1],
        subtitle=_subtitle(run),
        findings=_findings(run),
        sections=[section for build in _SECTIONS if (section := build(run))],
    )
    return page.encode(errors="replace")  # A path can hold bytes that are no text.


@dataclass(frozen=True)
class Finding:
    topic: str
    headline: str
    words: str


def _subtitle(run: RunView) -> str:
    config, train, sweep = run.config, run.metrics["train"], run.metrics.get("tune")
    rows = counted(train["rows"], run.example)
    work = f"trained for {counted(train['epochs'], 'epoch')} on {rows}"
    work = work if train["epochs"] else "carried over with no new steps"
    won = f" It is the best of {counted(sweep['trials'], 'trial')} in a sweep." if sweep else ""
    refit = ""
    if "refit" in run.metrics:
        cut = counted(run.metrics["refit"]["rows"], run.example)
        refit = f" The figures are from before its refit, in which the saved model learnt {cut} more."
    return f"A {config.task} model, {config.model.name}, {work}.{won}{refit}"


def _findings(run: RunView) -> list[Finding]:
    if not run.part:
        words = "This run has no validation or test rows, so nothing here says how good the model is."
        return [Finding("Accuracy", "Not measured", words)]
    cold = [_cold_start(run, side) for side in run.id_sides]
    return list(
        filter(None, [_accuracy(run), _live(run), *cold, _missing(run), _costliest(run), _calibration(run)])
    )


def _accuracy(run: RunView) -> Finding:
    metrics = run.slices["as_is"]
    words = f"{run.metric_name} on all {metrics[run.unit]:,} {PART_NAMES[run.part or '']} {run.unit}"
    ending = ", which leave it undefined." if metrics[run.metric] is None else ", as they are."
    return Finding("Accuracy", shown(metrics[run.metric]), words + ending)


def _live(run: RunView) -> Finding | None:
    if not (live := run.slices.get("live")):
        return None
    words = f"{run.metric_name} on the same rows, if each is counted after {run.config.counters.delay:g} s."
    for key in run.within_requests:
        words += f" Within requests it is {shown(live[key])}, against {shown(run.slices['as_is'][key])}."
    return Finding("With live counters", shown(live[run.metric]), words)


def _cold_start(run: RunView, side: str) -> Finding | None:
    report, topic = run.slices, f"A new {side}"
    new, known = report[f"new_{side}"], report["known"][run.metric]
    if not (count := new[run.unit]):
        return Finding(topic, "None met", f"No {PART_NAMES[run.part or '']} row has a new {side}.")
    if f"new_{side}" in run.ranked_apart:
        return _new_items_found(run.insights.get("by_popularity", []), run.few)
    against = "" if known is None else f", against {known:.4f} for known ones"
    where = run.count_of_new(count, side)
    doubt = _doubt(count, run.few)
    return Finding(topic, shown(new[run.metric]), f"{run.metric_name} {where}{against}.{doubt}")


def _new_items_found(groups: list[dict[str, Any]], few: int) -> Finding | None:
    """`new_item` ranks them among themselves. Only here do they compete with the known ones."""
    if len(groups) < 2 or groups[0]["most"]:
        return None
    new, *known = groups
    rate = fmean([group["mean"] for group in known], [group["rows"] for group in known])
    words = f"Of {counted(new['rows'], 'choice')} of new items, the share that was in the user's top 100"
    words += f", against {rate:.1%} for known items.{_doubt(new['rows'], few)}"
    return Finding("A new item", f"{new['mean']:.1%}", words)


def _doubt(count: int, few: int) -> str:
    return " So few give a rough figure." if count < few else ""


def _missing(run: RunView) -> Finding | None:
    missing = run.insights.get("missing", {"curves": {}})
    name, curve = next(iter(missing["curves"].items()), ("", []))
    if len(curve) < 2 or None in curve:
        return None
    whose = run.missing_whose.format(name=name, content=run.content)
    words = f"The change in {run.metric_name} when {missing['shares'][-1]:.0%} of {whose} values go missing"
    words += f", with a standard error of {shown(missing['error'])}."
    return Finding("Missing values", f"{curve[-1] - curve[0]:+z.4f}", words)


def _costliest(run: RunView) -> Finding | None:
    if not (features := [field for field in fields_by_cost(run) if field["kind"] != "id"]):
        return None
    topic = "The costliest feature to lose"
    if not (clear := [field for field in features if field["clear"] and field["cost"] > 0]):
        return Finding(topic, "None stands out", "No single feature's loss can be told from noise.")
    top = clear[0]
    effect = run.cost_effect.format(top["side"])
    among = f"The cost is clear of noise for {len(clear)} of {counted(len(features), 'feature')}."
    cost = f"{top['cost']:.1%}" if top["cost"] >= 0.001 else "less than 0.1%"
    words = f"Without it, {run.loss_name} {effect} by {cost}."
    return Finding(topic, top["name"], f"{words} {among}")


def _calibration(run: RunView) -> Finding | None:
    if (ratio := run.slices["as_is"].get("calibration")) is None:
        return None
    words = f"The model predicts {100 * ratio:,.0f} clicks for every 100 real ones."
    return Finding("Calibration", f"{ratio:.3f}", words)
