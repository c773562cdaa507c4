"""Figures as tables on the terminal."""

from collections.abc import Mapping
from typing import Any

from rich import box
from rich.table import Table

from distrec.progress import plain_console


def print_run(metrics: Mapping[str, Any]) -> None:
    parts = [part for part in ("valid", "test") if part in metrics]
    by_part = {part: metrics[part] for part in parts} | {
        "earlier model, test": metrics.get("warm_start", {}).get("earlier_test") or {}
    }
    print_metrics(
        {f"{part} {name}": figures for part, own in by_part.items() for name, figures in own.items()}
    )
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
    if not any(figures["rows"] for figures in by_name.values()):
        return
    table = Table("", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for metric in next(iter(by_name.values())):
        table.add_column(metric, justify="right")
    for name, figures in by_name.items():
        cells = (
            "-" if it is None else f"{it:,}" if isinstance(it, int) else f"{it:.4f}"
            for it in figures.values()
        )
        if figures["rows"]:
            table.add_row(name, *cells)
    plain_console().print(table)


def print_comparison(report: Mapping[str, Any]) -> None:
    table = Table("", "", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in ("rows", "run", "other", "diff", "95% interval", ""):
        table.add_column(heading, justify="right", overflow="fold")
    for name, figures in report["slices"].items():
        for metric, it in figures.items():
            if figures["rows"] and metric != "rows":
                table.add_row(
                    name,
                    metric,
                    f"{figures['rows']:,}",
                    *("-" if it[key] is None else f"{it[key]:.4f}" for key in ("run", "other")),
                    "-" if it["difference"] is None else f"{it['difference']:+.4f}",
                    "{:+.4f} {:+.4f}".format(*it["interval"]) if it["interval"] else "-",
                    "worse" * it["worse"],
                )
    plain_console().print(table)
    plain_console().print(
        f"The run is worse: {', '.join(report['reasons'])}."
        if report["worse"]
        else f"The run is not shown to be worse, at a tolerance of {report['tolerance']:g}."
    )
