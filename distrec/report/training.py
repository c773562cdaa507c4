"""The sections on how training went: its curves, its sampling, where it started, and its time."""

from statistics import fmean

from distrec.evaluation.scenarios import SCENARIOS
from distrec.report.charts import LineChart, PageSection, Point, Row, Table
from distrec.report.run import METRIC_NAMES, RunView, counted, duration, shown

_CURVES = {
    "as_is": "Validation",
    "live": "With live counters",
    "cold_missing": "With {:.0%} cold, {:.0%} missing".format(*SCENARIOS["cold_missing"]),
}
_CURVES_WITHOUT_IDS = _CURVES | {"cold_missing": f"With {SCENARIOS['cold_missing'][1]:.0%} missing"}
_ACTIVITIES = {
    "starting": "Starting workers",
    "trials": "The rest of the sweep",
    "steps": "Training steps",
    "waiting": "Waiting for data",
    "validation": "Validation",
    "scoring": "Final scoring",
    "report": "Measuring for this report",
    "refit": "Refitting",
    "other": "Checkpoints and the rest",
}
_DRIFTS = {"null": ("missing", ".1%"), "unknown": ("new to the model", ".1%"), "mean": ("mean", ".4g")}


def curves(run: RunView) -> PageSection | None:
    history, kept = run.metrics["train"]["history"], run.metrics["train"]["best_epoch"]
    if not history:
        return None
    if len(history) == 1:
        mean = "" if history[0]["loss"] is None else f" Its mean training loss was {history[0]['loss']:.4f}."
        return PageSection("curves", "Learning curves", f"One epoch makes no curve.{mean}")
    charts, loss = [], [(entry["epoch"], entry["loss"]) for entry in history]
    for key in (*run.within_requests, *run.plotted):
        series: dict[str, list[Point]] = {
            label: [(entry["epoch"], entry.get("valid", {}).get(name, {}).get(key)) for entry in history]
            for name, label in (_CURVES if run.id_sides else _CURVES_WITHOUT_IDS).items()
            if name in history[0].get("valid", {})
        }
        if key in ("logloss", "rmse") and len(series) < 3:  # A chart has three kinds of line.
            series["Training"] = loss
        charts.append(LineChart(METRIC_NAMES[key], "Epoch", METRIC_NAMES[key], series, kept=kept))
    if not any(charts):
        charts = [LineChart("Training loss", "Epoch", "Loss", {"Training": loss}, kept=kept)]
    lead = f"Epoch {kept} of {len(history)} was kept."
    return PageSection("curves", "Learning curves", lead, charts, run.curves_method)


def sampling(run: RunView) -> PageSection | None:
    settings, schedules = run.config.sampling, run.insights["sampling"]
    if not (run.metrics["train"]["history"] and schedules):
        return None
    ids = run.hidden_ids.format(settings.cold_ratio)
    lead = f"Training hid {ids}, and " if run.id_sides else "Training hid "
    if not (staged := [schedule for schedule in schedules if schedule["stages"]]):
        has_values = any(schedule["hidden"] for schedule in schedules)
        hid = settings.strategy != "none" and settings.max_ratio and has_values
        values = f"{settings.max_ratio:.0%} of feature values, all alike." if hid else "no feature values."
        return PageSection("sampling", "Sampling", lead + values)
    stages, ratios = staged[0]["stages"], staged[0]["ratios"]
    points: list[Point] = list(zip(stages, ratios, strict=True))
    hidden = [pair for schedule in staged for pair in schedule["hidden"].items()]
    most = max(max(shares) for _, shares in hidden) or 1
    rows = [
        Row(name, [f"{fmean(shares):.0%}"], shades=[round(share / most, 2) for share in shares])
        for name, shares in sorted(hidden, key=lambda pair: -fmean(pair[1]))
    ]
    share = " rising to ".join(dict.fromkeys(f"{ratio:.1%}" for ratio in (ratios[0], ratios[-1])))
    return PageSection(
        "sampling",
        "Sampling",
        f"{lead}{share} of feature values, so that the model learnt to do without them.",
        [
            LineChart("Ratio by stage", "Stage", "Values hidden", {"Ratio": points}, "y"),
            Table("Hidden most", ["Field", f"Stages {stages[0]} to {stages[-1]}", "Mean"], rows, open_rows=8),
        ],
        f"The stages up to the kept epoch. In a cell of full colour, {most:.0%} of the values were hidden.",
    )


def warm_start(run: RunView) -> PageSection | None:
    if not (warm := run.metrics.get("warm_start")):
        return None
    lead = (
        f"This run went on from {warm['from']}, with {counted(warm['runs'], 'run')} and "
        f"{counted(warm['earlier_rows'], 'row')} behind it. It carried over "
        f"{counted(warm['carried_rows'], 'row')}, and skipped {counted(warm['skipped_files'], 'file')}."
    )
    changes = [
        Row(name, [shown(warm[change].get(name, 0)) for change in ("added", "dropped")])
        for name in warm["added"] | warm["dropped"]
    ]
    drifts = []
    for drift in warm["drift"]:
        tag, form = _DRIFTS[drift["share"]]
        cells = [format(drift["before"], form), format(drift["now"], form)]
        drifts.append(Row(drift["feature"], cells, tag=tag))
    tests = {"This run": run.metrics.get("test"), "The earlier one": warm.get("earlier_test")}
    models = [
        Row(name, [shown(metrics["as_is"][run.metric]), shown(metrics["cold_missing"][run.metric])])
        for name, metrics in tests.items()
        if metrics and "earlier_test" in warm
    ]
    tables = [
        Table(f"{run.metric_name} on this run's test rows", ["Model", "As they are", "With gaps"], models),
        Table("IDs and values", ["Field", "Added", "Dropped"], changes),
        Table("Drift", ["Column", "Before", "Now"], drifts),
    ]
    return PageSection("warm-start", "Warm start", lead, tables)


def time_spent(run: RunView) -> PageSection:
    spent, rate = run.metrics["time"], run.metrics["speed"]["train_rows_per_s"]
    whole = {"Preparing": sum(spent["preparing"].values())}
    whole |= {label: spent[name] for name, label in _ACTIVITIES.items() if spent.get(name)}
    total, tables = sum(whole.values()), []
    for title, seconds in (("The run", whole), ("Preparing, by stage", spent["preparing"])):
        rows = [Row(name, [duration(span), f"{span / total:.0%}"], span) for name, span in seconds.items()]
        tables.append(Table(title, ["", "", "Time", "Share"], rows))
    speed = f" Training went at {rate:,.0f} {run.example}s a second." if rate else ""
    method = "If the run was resumed, steps and waiting count all its starts, and the rest only the last."
    return PageSection("time", "Where the time went", f"{duration(total)} in all.{speed}", tables, method)
