"""Metrics and comparisons as tables on the terminal."""

from collections.abc import Mapping
from typing import Any

from rich import box
from rich.table import Table

from distrec.progress import plain_console


def print_run(metrics: Mapping[str, Any]) -> None:
    parts = {part: metrics.get(part, {}) for part in ("valid", "test")}
    parts["earlier model, test"] = metrics.get("warm_start", {}).get("earlier_test") or {}
    print_metrics({f"{part} {name}": parts[part][name] for part in parts for name in parts[part]})
    size, speed = metrics["train"], metrics["speed"]
    plain_console().print(
        f"Epochs: {size['epochs']}, of {size['rows']:,} rows, at {speed['train_rows_per_s']:,.0f} rows/s."
    )
    if "refit" in metrics:
        plain_console().print(
            "These figures are of the model before its refit. The saved model has since learnt the "
            f"{metrics['refit']['rows']:,} rows that were cut from data.train."
        )


def print_metrics(by_name: Mapping[str, Mapping[str, Any]]) -> None:
    if not any(metrics["rows"] for metrics in by_name.values()):
        return
    table = Table("", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for metric in next(iter(by_name.values())):
        table.add_column(metric, justify="right")
    for name, metrics in by_name.items():
        if metrics["rows"]:
            table.add_row(name, *map(_cell, metrics.values()))
    console = plain_console()
    console.width = 1000  # A line that the terminal wraps is better than a name or a number cut short.
    console.print(table)


def print_comparison(report: Mapping[str, Any]) -> None:
    table = Table("", "", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in ("rows", "run", "other", "diff", "95% interval", ""):
        table.add_column(heading, justify="right", overflow="fold")
    for name, metrics in report["slices"].items():
        for metric, result in metrics.items():
            if metrics["rows"] and metric != "rows":
                table.add_row(
                    name,
                    metric,
                    f"{metrics['rows']:,}",
                    *("-" if result[key] is None else f"{result[key]:.4f}" for key in ("run", "other")),
                    "-" if result["difference"] is None else f"{result['difference']:+.4f}",
                    "{:+.4f} {:+.4f}".format(*result["interval"]) if result["interval"] else "-",
                    "worse" if result["worse"] else "",
                )
    plain_console().print(table)
    plain_console().print(
        f"The run is worse: {', '.join(report['reasons'])}."
        if report["worse"]
        else f"The run is not shown to be worse, at a tolerance of {report['tolerance']:g}."
    )


def _cell(value: float | None) -> str:
    return "-" if value is None else f"{value:,}" if isinstance(value, int) else f"{value:.4f}"
