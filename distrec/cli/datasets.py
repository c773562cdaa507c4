"""The commands that write a data set with its config."""

from typing import Annotated

import typer

import distrec
from distrec.progress import plain_console

app = typer.Typer()


@app.command()
def dataset(
    name: Annotated[str, typer.Argument(help="ml-100k, ml-1m, ml-10m, kuairand, zhihurec, criteo or avazu.")],
    source: Annotated[str, typer.Argument(help="The download: a folder, a .zip, a .tar.gz or its one file.")],
    out: Annotated[str, typer.Argument(help="The folder to write.")],
) -> None:
    """Convert a downloaded public set to Parquet, with a config that trains on it."""
    config = distrec.dataset(name, source, out)
    plain_console().print(f"Converted {name}. Train on it with: distrec train {config}")


@app.command()
def generate(
    out: Annotated[str, typer.Argument(help="The folder to write.")],
    rows: Annotated[int, typer.Option(help="Rows in the log.")] = 200_000,
    seed: Annotated[int, typer.Option(help="The same seed gives the same log.")] = 0,
) -> None:
    """Write a made-up click log, and a config that trains on it."""
    config = distrec.generate(out, rows, seed)
    plain_console().print(f"Wrote {rows:,} made-up rows. Train on them with: distrec train {config}")
