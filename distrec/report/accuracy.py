"""The sections on accuracy: missing values, cold start, calibration, and every held-out metric."""

from typing import Any

from distrec.evaluation.scenarios import SCENARIOS
from distrec.report.charts import LineChart, PageSection, Point, Row, Table
from distrec.report.run import METRIC_NAMES, PART_NAMES, RunView, duration, shown

CURVE_NAMES = {
    "as_is": "IDs as they are",
    "cold": f"{SCENARIOS['cold'][0]:.0%} of IDs cold",
    "user": "Users placed by features",
    "item": "Items placed by features",
}
_SLICE_NAMES = {"known": "Known", "new_user": "New user", "new_item": "New item"}


def missing_values(run: RunView) -> PageSection | None:
    missing = run.insights.get("missing")
    if not missing or not missing["curves"] or len(shares := missing["shares"]) == 1:
        return None
    names = CURVE_NAMES if run.id_sides else {"as_is": run.metric_name}
    curves = missing["curves"]
    series = {names[name]: list(zip(shares, curve, strict=True)) for name, curve in curves.items()}
    title = f"{run.metric_name} ({run.better} is better)"
    chart = LineChart(title, "Feature values missing", run.metric_name, series, "x")
    if not chart:  # The rows leave the metric undefined, as a day without clicks does.
        return None
    by_share = zip(shares, *curves.values(), strict=True)
    rows = [Row(f"{share:.0%}", list(map(shown, values))) for share, *values in by_share]
    lead = run.missing_lead.format(run.content.capitalize())
    method = run.missing_method.format(items=missing.get("items"), sample=run.sample(missing["rows"]))
    if "trained" in missing:
        chart.reference = ("As trained", [(shares[0], missing["trained"]), (shares[-1], missing["trained"])])
    method += " So trust the slope more than the level, which can differ from that of the whole part."
    table = Table("The same, in figures", ["Missing", *map(names.__getitem__, curves)], rows)
    return PageSection("missing", "When values go missing", lead, [chart, table], method)


def history_age(run: RunView) -> PageSection | None:
    if not (by_age := run.insights.get("history")):
        return None
    keys, chance = [run.metric, *run.within_requests, run.plotted[1]], 0.5 * (run.metric == "auc")
    rows = [
        Row(
            "None since training" if metrics["age"] is None else duration(metrics["age"]),
            [shown(metrics[key]) for key in keys],
            None if metrics[run.metric] is None else metrics[run.metric] - chance,
        )
        for metrics in by_age
    ]
    bar = f"{run.metric_name} above chance" if chance else run.metric_name
    table = Table(
        "By the age of the newest row", ["History", bar, *map(METRIC_NAMES.__getitem__, keys)], rows, True
    )
    lead = "What the model gains from hearing of rows soon. Its counters see only rows of at least this age."
    method = f"Every line scores the same rows, a sample of {by_age[0]['rows']:,} held-out rows."
    return PageSection("history", "When history grows old", lead, [table], method)


def calibration(run: RunView) -> PageSection | None:
    if not (bins := run.insights.get("calibration")):
        return None
    noun, form, percentages = run.predicted
    diagonal: list[Point] = [(end["predicted"], end["predicted"]) for end in (bins[0], bins[-1])]
    chart = LineChart(
        "Observed against predicted",
        f"Predicted {noun}",
        f"Observed {noun}",
        {"This model": [(bin_["predicted"], bin_["observed"]) for bin_ in bins]},
        percentages,
        ("Perfect", diagonal),
        [2 * (bin_["error"] or 0) for bin_ in bins],
    )
    rows = [
        Row(str(number), [shown(bin_[key], form) for key in ("rows", "predicted", "observed")])
        for number, bin_ in enumerate(bins, 1)
    ]
    return PageSection(
        "calibration",
        "Calibration",
        "Whether scores can be taken at face value. Points under the line are predicted too high.",
        [chart, Table("From the lowest scores up", ["Bin", "Rows", "Predicted", "Observed"], rows)],
        f"Equal bins of {run.sample(sum(bin_['rows'] for bin_ in bins))}. Whiskers are two standard errors.",
    )


def all_metrics(run: RunView) -> PageSection | None:
    tables, same_as_all = [], () if run.id_sides else ("cold", "known")
    for part in (part for part in ("test", "valid") if part in run.metrics):
        report = run.metrics[part]
        keys = [key for key in report["as_is"] if key != "gauc" or "user" in run.id_sides]
        names = [name for name, metrics in report.items() if metrics["rows"] and name not in same_as_all]
        headings = ["", *(METRIC_NAMES.get(key, key.capitalize()) for key in keys)]
        rows = [Row(name, [shown(report[name][key]) for key in keys]) for name in names]
        tables.append(Table(PART_NAMES[part].capitalize(), headings, rows, wide=True))
    lead = "The whole of each held-out part, by its key in metrics.json."
    return PageSection("figures", "All figures", lead, tables) if tables else None


def new_and_known(run: RunView) -> PageSection | None:
    if not (run.part and run.id_sides):
        return None
    report = run.slices
    columns = [*run.plotted, run.unit]
    rows, chance = [], 0.5 * (run.metric == "auc")
    for name in ("known", *(f"new_{side}" for side in run.id_sides)):
        label = _SLICE_NAMES[name]
        value, cells = report[name][run.metric], [shown(report[name][key]) for key in columns]
        if name in run.ranked_apart:  # A bar would mislead.
            rows.append(Row(label, cells, tag="among new ones alone"))
        else:
            rows.append(Row(label, cells, None if value is None else value - chance))
    bar = f"{run.metric_name} above chance" if chance else run.metric_name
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
    return PageSection("new", f"New {whom}", lead, tables, method)


def _groups(title: str, groups: list[dict[str, Any]], metric: str, unit: str) -> Table:
    rows = []
    for group in groups:
        ends, mean = sorted({group["fewest"], group["most"]}), group["mean"]
        label = " to ".join(f"{end:,}" for end in ends) if group["most"] else "New"
        rows.append(Row(label, [shown(mean), shown(group["rows"])], mean, 2 * (group["error"] or 0)))
    return Table(title, ["Training pairs", "", metric, unit], rows)
