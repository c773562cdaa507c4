"""The sections on accuracy: as values go missing, calibration, and every held-out figure."""

from distrec.evaluation.scenarios import SCENARIOS
from distrec.report.panels import Lines, Point, Row, Section, Table
from distrec.report.run import METRIC_NAMES, PART_NAMES, Run, shown

CURVE_NAMES = {
    "as_is": "IDs as they are",
    "cold": f"{SCENARIOS['cold'][0]:.0%} of IDs cold",
    "user": "Users placed by features",
    "item": "Items placed by features",
}


def missing_values(run: Run) -> Section | None:
    missing = run.insights.get("missing")
    if not missing or not missing["curves"] or len(shares := missing["shares"]) == 1:
        return None
    names = CURVE_NAMES if run.id_sides else {"as_is": run.metric_name}
    series = {names[name]: list(zip(shares, it, strict=True)) for name, it in missing["curves"].items()}
    better = "lower" if run.config.task == "rating" else "higher"
    chart = Lines(
        f"{run.metric_name} ({better} is better)", "Feature values missing", run.metric_name, series, "x"
    )
    if not chart:  # The rows leave the metric undefined, as a day without clicks does.
        return None
    rows = [
        Row(f"{share:.0%}", [shown(curve[place]) for curve in missing["curves"].values()])
        for place, share in enumerate(shares)
    ]
    whose = run.content.capitalize()
    lead = f"{whose} feature values are hidden at random, as when a feature store fails in part."
    method = f"Every point scores the same rows, {run.sample(missing['rows'])}."
    if run.ranks:
        chart.reference = ("As trained", [(shares[0], missing["trained"]), (shares[-1], missing["trained"])])
        lead = "One side at a time is treated as new, and so placed by its features. Then those go missing."
        method = f"Every point ranks {missing['items']:,} items for {run.sample(missing['rows'])}."
    method += " So trust the slope more than the level, which can differ from that of the whole part."
    table = Table("The same, in figures", ["Missing", *map(names.__getitem__, missing["curves"])], rows)
    return Section("missing", "When values go missing", lead, [chart, table], method)


def calibration(run: Run) -> Section | None:
    if not (bins := run.insights.get("calibration")):
        return None
    clicks = run.config.task == "click"
    noun, form = ("click rate", ".2%") if clicks else ("rating", ".3f")
    diagonal: list[Point] = [(it["predicted"], it["predicted"]) for it in (bins[0], bins[-1])]
    chart = Lines(
        "Observed against predicted",
        f"Predicted {noun}",
        f"Observed {noun}",
        {"This model": [(it["predicted"], it["observed"]) for it in bins]},
        "xy" * clicks,
        ("Perfect", diagonal),
        [2 * (it["error"] or 0) for it in bins],
    )
    rows = [
        Row(str(number), [shown(it[key], form) for key in ("rows", "predicted", "observed")])
        for number, it in enumerate(bins, 1)
    ]
    return Section(
        "calibration",
        "Calibration",
        "Whether scores can be taken at face value. Points under the line are predicted too high.",
        [chart, Table("From the lowest scores up", ["Bin", "Rows", "Predicted", "Observed"], rows)],
        f"Equal bins of {run.sample(sum(it['rows'] for it in bins))}. Whiskers are two standard errors.",
    )


def all_figures(run: Run) -> Section | None:
    tables, same_as_all = [], () if run.id_sides else ("cold", "known")
    for part in (part for part in ("test", "valid") if part in run.metrics):
        report = run.metrics[part]
        keys = [key for key in report["as_is"] if key != "gauc" or "user" in run.id_sides]
        names = [name for name, it in report.items() if it["rows"] and name not in same_as_all]
        headings = ["", *(METRIC_NAMES.get(key, key.capitalize()) for key in keys)]
        rows = [Row(name, [shown(report[name][key]) for key in keys]) for name in names]
        tables.append(Table(PART_NAMES[part].capitalize(), headings, rows, wide=True))
    lead = "The whole of each held-out part, by its key in metrics.json."
    return Section("figures", "All figures", lead, tables) if tables else None
