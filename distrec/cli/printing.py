"""Figures as tables on the terminal."""

from collections.abc import Mapping
from typing import Any

from rich import box
from rich.table import Table

from distrec.progress import plain_console


def print_run(metrics: Mapping[str, Any]) -> None:
    parts = [part for part in ("valid", "test") if part in metrics]
    print_figures({f"{part} {name}": figures for part in parts for name, figures in metrics[part].items()})
    size, speed = metrics["train"], metrics["speed"]
    plain_console().print(
        f"Epochs: {size['epochs']}, of {size['rows']:,} rows, at {speed['train_rows_per_s']:,.0f} rows/s."
    )


def print_figures(by_name: Mapping[str, Mapping[str, Any]]) -> None:
    if not by_name:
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
